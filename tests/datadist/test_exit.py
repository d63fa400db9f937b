"""A program may end while its daemon threads are inside the core."""

import subprocess
import sys

import pytest

PROGRAM = """
import threading, time
from datadist import *
from datadist import tiers

node = Node("127.0.0.1")
a, b = (node.create_endpoint(name, key=b"k", fingerprint={{}}, role=Role.MIX) for name in "ab")
layout, stream = Layout(2, 1 << 20), tiers.Stream()
source, target = a.register(bytearray(2 << 20), layout), b.register(bytearray(2 << 20), layout)
b.link("a", "127.0.0.1", node.port, 30)

def repeat():
    while True:
        try:
            {call}
        except DataDistError:
            pass

for _ in range(3):
    threading.Thread(target=repeat, daemon=True).start()
time.sleep(0.1)
"""


@pytest.mark.parametrize(
    "call",
    [
        "a.copy(source, Selection([0]), source, Selection([1]))",
        "b.pull(a.publish(source, [0], tag=b'', reader='b', seconds=9), "
        "target, [0], tag=b'', timeout=9)",
        "b.find('a', 'nothing', timeout=9)",
        "a.unregister(a.register(bytearray(2 << 20), layout))",
        "stream.synchronize(9)",
    ],
)
def test_the_exit_is_clean(call):
    program = PROGRAM.format(call=call)

    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    )

    assert (run.returncode, run.stderr) == (0, "")
