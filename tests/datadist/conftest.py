from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.datadist.relay import Relay
from tests.datadist.remote import Remote
from tests.datadist.sides import SMALL, Side


@pytest.fixture(autouse=True)
def cleanup(monkeypatch):
    monkeypatch.delenv("DATADIST_TRANSPORT", raising=False)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def side(cleanup):
    def make(*args, **kwargs):
        made = Side(*args, **kwargs)
        cleanup.callback(made.close)
        return made

    return make


@pytest.fixture
def remote(cleanup):
    def make(*args, **kwargs):
        made = Remote(*args, **kwargs)
        cleanup.callback(made.kill)
        return made

    return make


@pytest.fixture
def relay(cleanup):
    def make(port):
        made = Relay(port)
        cleanup.callback(made.close)
        return made

    return make


@pytest.fixture
def background(cleanup):
    return cleanup.enter_context(ThreadPoolExecutor(8)).submit


@pytest.fixture(params=["local", "tcp"])
def path(request):
    return request.param


@pytest.fixture
def pair(side, path):
    """Makes a linked owner and reader, once for every transport."""

    def make(layout=SMALL, reader_layout=None):
        owner = side("owner", layout, seed=1)
        node = owner.node if path == "local" else None
        reader = side("reader", reader_layout or layout, seed=2, node=node)
        assert reader.link("owner", owner.port()).path == path
        return owner, reader

    return make
