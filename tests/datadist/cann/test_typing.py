"""What a user's type checker makes of the package."""

import os
import re
import subprocess
import sys
from pathlib import Path

import datadist

# Each line that ends in a comment must get that error, and no other line any.
PROGRAM = """
from typing import assert_type

import numpy as np

from datadist import v2, wrapper
from datadist.v2.llm_types import BlocksCacheKey, Cache, CacheDesc, DataType

class Ready(v2.LayerSynchronizer):
    def synchronize_layer(self, layer_index: int, timeout_in_millis: int | None) -> bool:
        return True

config = v2.LLMConfig()
config.enable_cache_manager = True
config.device_id = 0
config.sync_kv_timeout = "5000"
config.ge_options = {"datadist.LinkKey": "key"}
engine = v2.LLMDataDist(v2.LLMRole.DECODER, 2)
engine.init(config.generate_options())
info = v2.LLMClusterInfo()
info.remote_cluster_id = 1
assert_type(engine.link_clusters([info])[0], v2.LLMStatusCode)
manager, key = engine.cache_manager, BlocksCacheKey(prompt_cluster_id=1, model_id=0)
cache = manager.register_blocks_cache(CacheDesc(2, (4, 8), DataType.DT_BF16), [8, 16])
assert_type(cache, Cache)
manager.pull_blocks(key, cache, [0], np.arange(1), src_layer_range=range(1))
by_address = v2.TransferConfig(1, (8, 16))
by_address.dst_addrs = (24, 32)
task = manager.transfer_cache_async(cache, Ready(), [by_address], [0], [0])
assert_type(task.get_results(), list[v2.LLMStatusCode | None])
status, (cache_id, _) = wrapper.allocate_cache_v2((2, 1, -1, [4, 8], 1, False), [])
assert_type(wrapper.unregister_cache(cache_id) == wrapper.kSuccess, bool)
assert_type(wrapper.link_clusters_v2([(1, 0, [], [(1, 2)])], 3000), tuple[int, list[int]])

manager.pull_blocks(cache, cache, [0], [0])  # arg-type
manager.push_cache(key, cache)  # arg-type
manager.pull_block(key, cache)  # attr-defined
config.enable_cache_manager = "yes"  # assignment
info.remote_cluster_id = "1"  # assignment
engine.link("comm", {1: 0, 2: 1})  # call-arg
wrapper.unlink("1")  # arg-type
wrapper.allocate_cache_v2((2, 1, -1, [4, 8]), [])  # arg-type
"""


def test_a_program_passes_mypy_strict_but_for_its_wrong_calls(tmp_path):
    package = Path(datadist.__file__).parent
    assert (package / "py.typed").exists()
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--config-file=", "program.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(package.parent)},
        capture_output=True,
        text=True,
    )
    found = re.findall(r"^(.*?):(\d+): error: .*\[([a-z-]+)\]$", done.stdout, re.MULTILINE)
    wanted = [
        ("program.py", str(number), line.rpartition("# ")[2])
        for number, line in enumerate(PROGRAM.splitlines(), 1)
        if "#" in line
    ]
    assert found == wanted, done.stdout + done.stderr
