"""Where a sequence's time goes until its first token."""

import time
from dataclasses import dataclass, field


@dataclass
class Timing:
    arrived: float = field(default_factory=time.monotonic)
    # In steps that computed part of its prompt.
    prefill: float = 0
    # In its pull, if it made one.
    transfer: float | None = None
    last_token: float | None = None

    def stages(self, now: float) -> dict[str, float]:
        """Whatever was neither computing nor pulling was waiting."""
        spent = {"prefill": self.prefill}
        if self.transfer is not None:
            spent["transfer"] = self.transfer
        return spent | {"queue": max(now - self.arrived - sum(spent.values()), 0)}
