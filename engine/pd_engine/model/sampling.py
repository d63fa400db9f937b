"""Pick the next token from a row of logits."""

import random
from collections.abc import Collection

import torch
from torch import Tensor


class Sampler:
    """One choice's random stream, so that a seeded answer does not depend on the batch."""

    def __init__(self, temperature: float, top_p: float, seed: int | None, choice: int) -> None:
        self._temperature = temperature
        self._top_p = top_p
        seeds = random.Random(None if seed is None else f"{seed}/{choice}")
        self._generator = torch.Generator().manual_seed(seeds.getrandbits(63))

    def sample(self, logits: Tensor, banned: Collection[int] = ()) -> int:
        logits = logits.to(torch.float64, copy=True)
        if banned:
            logits[list(banned)] = -torch.inf
        if self._temperature == 0:
            return int(logits.argmax())
        # With the largest logit at zero, no temperature is small enough to overflow.
        probabilities = ((logits - logits.max()) / self._temperature).softmax(0)
        if self._top_p < 1:
            ranked, tokens = probabilities.sort(descending=True, stable=True)
            probabilities[tokens[1:][ranked.cumsum(0)[:-1] >= self._top_p]] = 0
        # A race of exponentials. Unlike a walk along the cumulative sum, its winner almost never
        # changes with the rounding that differs between batches.
        arrivals = torch.empty_like(probabilities).exponential_(generator=self._generator)
        return int((probabilities / arrivals).argmax())
