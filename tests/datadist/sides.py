"""An endpoint with a pool, in terms that also work across processes."""

from contextlib import contextmanager

import numpy as np
import pytest

from datadist import DataDistError, Layout, LeaseEnded, Node, Role

HOST = "127.0.0.1"
KEY = b"link key"
TAG = b"prompt"
PATIENCE = 30.0
SMALL = Layout(num_blocks=16, block_bytes=4096, plane_offsets=(0, 16 * 4096))
LARGE = Layout(num_blocks=64, block_bytes=1 << 20)


def noise(layout, seed):
    stride = layout.block_stride or layout.block_bytes
    size = max(layout.plane_offsets) + layout.num_blocks * stride
    return np.random.PCG64(seed).random_raw(size // 8 + 1).view(np.uint8)[:size]


def block_bytes(pool, layout, blocks):
    stride = layout.block_stride or layout.block_bytes
    starts = [plane + block * stride for plane in layout.plane_offsets for block in blocks]
    return b"".join(pool[start : start + layout.block_bytes].tobytes() for start in starts)


@contextmanager
def refused(status, match=None):
    with pytest.raises(DataDistError, match=match) as caught:
        yield
    assert caught.value.status == status, caught.value


class Side:
    def __init__(self, name, layout=SMALL, seed=0, node=None, key=KEY, fingerprint=(), **options):
        self.node = node or Node(options.pop("host", HOST), events=True, **options)
        self.name, self.layout = name, layout
        self.endpoint = self.node.create_endpoint(
            name, key=key, fingerprint=dict(fingerprint), role=Role.MIX
        )
        self.pool = noise(layout, seed)
        self.region = self.endpoint.register(self.pool, layout)
        self._events = []

    def port(self):
        return self.node.port

    def link(self, peer, port, timeout=PATIENCE):
        return self.endpoint.link(peer, HOST, port, timeout)

    def peers(self):
        return [link.peer for link in self.endpoint.links()]

    def publish(self, blocks, reader="reader", seconds=PATIENCE):
        return self.endpoint.publish(self.region, blocks, tag=TAG, reader=reader, seconds=seconds)

    def pull(self, lease, blocks, tag=TAG, timeout=PATIENCE):
        return self.endpoint.pull(lease, self.region, blocks, tag=tag, timeout=timeout)

    def read(self, blocks):
        return block_bytes(self.pool, self.layout, blocks)

    def fill(self, value):
        self.pool[:] = value

    def leases(self):
        return self.endpoint.lease_count

    def events(self):
        self._events += self.node.take_events()
        return self._events

    def lease_ends(self):
        return [event.cause for event in self.events() if isinstance(event, LeaseEnded)]

    def close(self):
        self.node.close()
