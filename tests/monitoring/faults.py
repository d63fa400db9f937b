"""Real faults in a served cluster."""

import json
import os
import signal
import urllib.request
from contextlib import contextmanager

from pd_api.names import endpoint_name
from tests.cli.harness import pid_of
from tests.monitoring.prometheus import DIRECT
from tests.system.cluster import PATIENCE_SECONDS, eventually, pod_url
from tests.system.served import sized
from tests.system.traffic import PROMPTS


def post(url, body, headers=None):
    request = urllib.request.Request(url, json.dumps(body).encode(), headers or {})
    with DIRECT.open(request, timeout=PATIENCE_SECONDS) as answer:
        return json.loads(answer.read() or "null")


def engine_url(served, instance):
    return pod_url(served.pods()[instance], "metrics")


def hop(served, instance, transfer):
    body = {"model": served.model, "prompt": PROMPTS[-1], "kv_transfer_params": transfer}
    return post(f"{engine_url(served, instance)}/v1/completions", body)


def unclaimed_lease(served, prefill, decode):
    """What a router that dies between the hops leaves behind."""
    ask = {"do_remote_decode": True, "reader": endpoint_name(served.namespace, decode)}
    return eventually(lambda: hop(served, prefill, ask)["kv_transfer_params"])


@contextmanager
def stuck_flip(served):
    """From 2 prefill + 1 decode to 1 + 2, while a lease holds up each prefill instance."""
    (decode,) = served.in_role("decode")
    held = {name: unclaimed_lease(served, name, decode) for name in served.in_role("prefill")}
    served.patch(**sized(1, 2))
    yield
    for name, transfer in held.items():
        post(f"{engine_url(served, name)}/pd/release", {"lease": transfer["lease"]})
    served.until_ready()


def pull_an_expired_lease(served):
    def expired():
        return served.cluster.agents_metric("datadist_lease_ends_total", cause="expired")

    prefill, decode = served.in_role("prefill")[0], served.in_role("decode")[0]
    before = expired()
    transfer = unclaimed_lease(served, prefill, decode)
    eventually(lambda: expired() > before)
    assert hop(served, decode, transfer)["choices"]


@contextmanager
def frozen_agent(cluster, node):
    pid = pid_of(cluster.agent(node))
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
