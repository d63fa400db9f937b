from collections import Counter

import pytest
import torch

from pd_engine.model.sampling import Sampler

DRAWS = 4000


@pytest.mark.parametrize(
    ("temperature", "top_p", "banned", "weights"),
    [
        (1, 1, (), [2, 5, 3]),
        (0.5, 1, (), [4, 25, 9]),
        (1, 0.7, (), [0, 5, 3]),
        (1, 1, (1,), [2, 0, 3]),
    ],
)
def test_distribution(temperature, top_p, banned, weights):
    sampler = Sampler(temperature, top_p, seed=0, choice=0)
    logits = torch.tensor([0.2, 0.5, 0.3]).log()
    counts = Counter(sampler.sample(logits, banned) for _ in range(DRAWS))
    expected = [weight / sum(weights) for weight in weights]
    assert [counts[token] / DRAWS for token in range(3)] == pytest.approx(expected, rel=0.12)
