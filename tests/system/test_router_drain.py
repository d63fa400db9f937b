"""A router that is told to end sends its clients elsewhere, and finishes what it has."""

import os
import signal
import socket
from contextlib import closing
from http.client import HTTPConnection

from pd_api.names import SERVING_PORT
from tests.cli.harness import is_gone, pid_of
from tests.system.cluster import eventually
from tests.system.traffic import PROMPTS, client_of, complete, expected_tokens, tokens_of

STREAM_TOKENS = 500


def connection_header(pod):
    with closing(HTTPConnection(pod["status"]["podIP"], SERVING_PORT)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().getheader("Connection")


def is_refused(pod):
    with socket.socket() as probe:
        return probe.connect_ex((pod["status"]["podIP"], SERVING_PORT)) != 0


def test_a_stream_outlasts_its_routers_deletion(served):
    ((name, router),), url = served.pods("router").items(), served.status["url"]
    (decode,) = (pid_of(served.pods()[engine]) for engine in served.in_role("decode"))
    expected = expected_tokens(served.model, PROMPTS[0], STREAM_TOKENS)

    with client_of(url) as client:
        stream = complete(client, served.model, PROMPTS[0], STREAM_TOKENS, stream=True).parse()
        # Paused, so that the stream is still open on a machine of any speed.
        os.kill(decode, signal.SIGSTOP)
        try:
            assert connection_header(router) != "close"
            served.kubectl("delete", "pod", name, "--wait=false")
            eventually(lambda: connection_header(router) == "close")
            eventually(lambda: is_refused(router))
        finally:
            os.kill(decode, signal.SIGCONT)
        assert tokens_of(stream) == expected
    eventually(lambda: is_gone(pid_of(router)) and name not in served.pods("router"))
    eventually(lambda: served.status.get("url") not in (None, url))
