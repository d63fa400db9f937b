"""An engine whose 64 blocks hold less than its requests need together."""

import pytest

from tests.support.engines import EngineProcess, random_prompt
from tests.support.models import reference_greedy


@pytest.fixture(scope="module")
def engine(tiny, tmp_path_factory):
    with EngineProcess(tiny, tmp_path_factory.mktemp("small") / "log", blocks=64) as engine:
        yield engine


def test_preempted_requests_are_right(engine, tiny):
    prompts = [random_prompt(20, seed) for seed in range(3)]
    _, answer = engine.call("/v1/completions", engine.body(prompts, 400))
    outputs = [choice["token_ids"] for choice in answer["choices"]]
    assert outputs == [reference_greedy(tiny, prompt, 400) for prompt in prompts]
    assert engine.metric("preemptions_total") > 0
    engine.wait_until_empty()


def test_one_request_may_fill_the_pool_and_no_more(engine, tiny):
    prompt = random_prompt(1014)
    assert engine.tokens(prompt, 10) == reference_greedy(tiny, prompt, 10)
    status, answer = engine.call("/v1/completions", engine.body(prompt, 11))
    assert status == 400
    assert "KV cache holds 1024 tokens" in answer["error"]["message"]
