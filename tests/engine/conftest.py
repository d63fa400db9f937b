import pytest
from transformers import AutoTokenizer

from tests.support.engines import EngineProcess
from tests.support.models import make_tiny_llama


@pytest.fixture(scope="package")
def tiny(tmp_path_factory):
    return make_tiny_llama(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="package")
def tokenizer(tiny):
    return AutoTokenizer.from_pretrained(tiny)


@pytest.fixture(scope="package")
def shared_engine(tiny, tmp_path_factory):
    log = tmp_path_factory.mktemp("engine") / "log"
    with EngineProcess(tiny, log, env={"POD_UID": "this-pod"}) as engine:
        yield engine


@pytest.fixture
def engine(shared_engine):
    """An engine with no agent. Every test must leave all of its blocks free."""
    yield shared_engine
    shared_engine.wait_until_empty()
    assert "Traceback" not in shared_engine.log.read_text()
