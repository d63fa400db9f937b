"""Two engines and their node's agent: three processes, and pools in sealed memfds."""

import time
from pathlib import Path

from bench.agent_host import NAMESPACE, AgentHost, credentials
from bench.contenders.sides import BaseOwner, BaseReader
from bench.workload import PATIENCE_SECONDS, PULL_BYTES, Ids, Pool
from pd_api.names import endpoint_name
from pd_attach import AgentClient, AgentError, HostPool, Lease, PoolLayout, prompt_tag

TAG = prompt_tag([])


def publish_once_linked(client: AgentClient, blocks: list[int], reader: str) -> Lease:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return client.publish(blocks, TAG, endpoint_name(NAMESPACE, reader)).outcome.result()
        except AgentError as error:
            if error.code != "LLM_NOT_YET_LINK" or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


class _Side:
    def __init__(self, pool_bytes: int, variant: str) -> None:
        self.host_pool = HostPool(pool_bytes)
        self.pool = Pool(self.host_pool.memory)

    def attach(self, directory: Path, prefix: str) -> None:
        """An instance has one block size, so the pool is attached once for each."""
        self.clients = {
            size: AgentClient(
                credentials(directory, f"{prefix}{size}"),
                self.host_pool.fd,
                PoolLayout(self.pool.size // size, size, size),
                {},
            )
            for size in PULL_BYTES
        }


class Owner(_Side, BaseOwner):
    def card(self) -> Path:
        decode = {f"d{size}": [f"p{size}"] for size in PULL_BYTES}
        self.agent = AgentHost(decode | {f"p{size}": [] for size in PULL_BYTES})
        self.attach(self.agent.directory, "p")
        return self.agent.directory

    def offer(self, block_bytes: int, blocks: Ids) -> Lease:
        return publish_once_linked(self.clients[block_bytes], blocks.tolist(), f"d{block_bytes}")


class Reader(_Side, BaseReader):
    def connect(self, card: Path) -> None:
        self.attach(card, "d")

    def pull(self, block_bytes: int, blocks: Ids, slots: Ids, offer: Lease) -> None:
        self.clients[block_bytes].pull(offer, slots.tolist(), TAG).outcome.result()
