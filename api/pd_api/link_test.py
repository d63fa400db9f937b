"""A test of one link: the CLI asks in an annotation, and the agent answers in its status."""

from pydantic import Field

from pd_api.base import Model

MIN_TEST_BYTES = 64 << 10
MAX_TEST_BYTES = 32 << 20


class LinkTestRequest(Model):
    id: str = Field(pattern="^[0-9a-z]{1,32}$")
    bytes: int = Field(ge=MIN_TEST_BYTES, le=MAX_TEST_BYTES)
    source: str | None = Field(None, pattern="^[-0-9a-z]{1,63}$")
    """The instance whose offer to read. Without it, make the offer."""

    def encode(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_none=True)


class LinkTestStatus(Model):
    id: str
    """The request that this answers."""
    code: str
    """The datadist status code of the offer or of the reads."""
    message: str | None = None
    """Why it failed."""
    path: str | None = None
    """How the bytes came: `local` or `tcp`."""
    verified_bytes: int | None = None
    """Bytes that were read and found equal to the owner's."""
    bytes_per_second: int | None = None
    """The median over the reads of the whole offer."""
    latency_microseconds: float | None = None
    """The median time of a read of 4 KiB."""
