"""What the scheduler knows of a request."""

from dataclasses import dataclass

from pd_attach import Lease
from pd_engine.scheduling.timing import Timing


class Sequence:
    """A prompt and the tokens generated after it. With `max_tokens` 0 it is only computed."""

    def __init__(
        self,
        prompt: list[int],
        max_tokens: int,
        lease: Lease | None = None,
        request_id: str | None = None,
    ) -> None:
        self.request_id = request_id
        self.timing = Timing()
        self.token_ids = list(prompt)
        self.prompt_length = len(prompt)
        self.max_tokens = max_tokens
        self.lease = lease  # Where the prompt's KV waits, until it is pulled or given up.
        self.blocks: list[int] = []
        self.cached = 0  # How many leading tokens have their KV in `blocks`.

    @property
    def generated(self) -> int:
        return len(self.token_ids) - self.prompt_length

    @property
    def max_cached(self) -> int:
        """The last token generated is never fed back, so it needs no slot."""
        return self.prompt_length + max(self.max_tokens - 1, 0)


@dataclass(frozen=True)
class Chunk:
    """The tokens `start:end` of a sequence, computed in one step."""

    sequence: Sequence
    start: int
    end: int
    samples: bool
