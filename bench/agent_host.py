"""A real agent in a process of its own, given its instances here instead of by Kubernetes."""

import asyncio
import multiprocessing
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import uvloop
from prometheus_client import CollectorRegistry

import datadist
from bench.workload import HOST, PATIENCE_SECONDS
from pd_agent.agent import Agent
from pd_agent.attach import serve_engine
from pd_agent.identity import Caller
from pd_agent.listener import accept_forever, listen
from pd_agent.metrics import Metrics
from pd_api.base import Metadata, Role
from pd_api.cluster import TransferTimes
from pd_api.instance import Address, InstanceSpec, Member, PDInstance, Peer
from pd_attach import AgentConfig

NAMESPACE = "bench"


class AgentHost:
    """`instances` maps each name to the prefill instances it links to, or for prefill, to none.

    Those are on this agent, or on the one at `peers_port`.
    """

    def __init__(self, instances: Mapping[str, Sequence[str]], peers_port: int = 0) -> None:
        self.directory = Path(tempfile.mkdtemp())
        ours, theirs = multiprocessing.Pipe()
        arguments = (self.directory, instances, peers_port, theirs)
        self.process = multiprocessing.get_context("spawn").Process(
            target=_main, args=arguments, daemon=True
        )
        self.process.start()
        theirs.close()
        self.port: int = ours.recv()


def credentials(directory: Path, name: str) -> AgentConfig:
    config = AgentConfig(
        directory / "agent.sock", directory / f"{name}.token", directory / f"{name}.key"
    )
    config.token_file.write_text(name)
    config.link_key_file.write_bytes(b"k" * 32)
    return config


def _instance(name: str, peers: Sequence[str], peers_port: int) -> PDInstance:
    patience = int(PATIENCE_SECONDS)
    spec = InstanceSpec(
        cluster="bench",
        revision="1",
        role=Role.DECODE if peers else Role.PREFILL,
        epoch=1,
        pods=[Member(name=name, uid=name, node="node")],
        peers=[Peer(name=peer, addresses=[Address(host=HOST, port=peers_port)]) for peer in peers],
        transfer=TransferTimes(lease_seconds=patience, timeout_seconds=patience),
    )
    return PDInstance(metadata=Metadata(name=name, namespace=NAMESPACE), spec=spec)


async def _authenticate(token: str) -> Caller:
    return Caller(NAMESPACE, token, token, "node")


def _main(
    directory: Path, instances: Mapping[str, Sequence[str]], peers_port: int, parent: Connection
) -> None:
    async def run() -> None:
        with datadist.Node(HOST, events=True) as core, listen(directory / "agent.sock") as door:
            agent = Agent(core, "node", HOST, Metrics(CollectorRegistry()), lambda key: None)
            for name, peers in instances.items():
                agent.assign(_instance(name, peers, peers_port or core.port))
            parent.send(core.port)
            serve = partial(serve_engine, agent, _authenticate)
            await asyncio.gather(agent.pass_on_events(), accept_forever(door, serve))

    uvloop.run(run())
