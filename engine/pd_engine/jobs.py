"""The two kinds of work that the engine takes, and what it reports about them."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from pd_attach import Lease
from pd_engine.model.sampling import Sampler
from pd_engine.scheduling.sequence import Sequence
from pd_engine.text import Detokenizer, StopFilter

FinishReason = Literal["stop", "length"]


class EngineError(Exception):
    """The engine could not compute a job."""


@dataclass(frozen=True)
class Token:
    choice: int
    id: int
    text: str
    finish_reason: FinishReason | None


@dataclass
class Generation:
    """Produce one choice of an answer. `report` is called on the step thread."""

    sequence: Sequence
    choice: int
    sampler: Sampler
    detokenizer: Detokenizer
    stop_filter: StopFilter
    end_token_ids: frozenset[int]
    min_tokens: int
    report: Callable[[Token | EngineError], object]

    def advance(self, logits: Tensor) -> Token:
        sequence = self.sequence
        may_stop = sequence.generated >= self.min_tokens
        token_id = self.sampler.sample(logits, banned=() if may_stop else self.end_token_ids)
        sequence.token_ids.append(token_id)

        ended = token_id in self.end_token_ids
        last = ended or sequence.generated == sequence.max_tokens
        text = "" if ended else self.detokenizer.add(token_id)
        text = self.stop_filter.add(text + self.detokenizer.rest() if last else text, may_stop)
        if ended or self.stop_filter.stopped:
            return Token(self.choice, token_id, text + self.stop_filter.rest(), "stop")
        if last:
            return Token(self.choice, token_id, text + self.stop_filter.rest(), "length")
        return Token(self.choice, token_id, text, None)


@dataclass
class Prefill:
    """Compute a prompt and publish it for `reader`. Reports None if it could not be published."""

    sequence: Sequence
    reader: str
    report: Callable[[Lease | EngineError | None], object]
    publication: Future[Lease] | None = None


Job = Generation | Prefill
