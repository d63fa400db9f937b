"""The calls that vllm-ascend and omni-infer make, in their order."""

import json

import numpy as np
import pytest

import datadist.v2 as llm_datadist
from datadist.v2.llm_types import BlocksCacheKey, CacheDesc, DataType, RegisterMemStatus
from tests.datadist.cann.hosts import cluster_info, loopback, noise, rank_table, settled

PROMPT, DECODER = llm_datadist.LLMRole.PROMPT, llm_datadist.LLMRole.DECODER
WIDTHS = {"DT_FLOAT16": 2, "DT_BF16": 2, "DT_FLOAT": 4, "DT_INT8": 1, "DT_INT32": 4, "DT_INT64": 8}
BLOCKS, LAYERS = 12, 3
THEIRS, OURS = [7, 8, 2, 11], [0, 5, 6, 3]
BOTH_SWITCHES = {
    "enable_switch_role": True,
    "enable_cache_manager": True,
    "enable_remote_cache_accessible": True,
}


class Worker:
    """One rank of an inference engine. It has a blocks cache for each of `heads`."""

    def __init__(self, role, cluster_id, seed, heads, keyed, settings, dtype="DT_BF16"):
        self.engine, config = llm_datadist.LLMDataDist(role, cluster_id), llm_datadist.LLMConfig()
        for name, value in settings.items():
            setattr(config, name, value)
        self.engine.init(config.generate_options())
        self.tensors, self.caches = [], []
        for model, (count, width) in enumerate(heads):
            shape = (BLOCKS, 16, 2, width)
            data = noise((count, BLOCKS, 32 * width * WIDTHS[dtype]), [seed, model])
            desc, key = CacheDesc(count, shape, DataType[dtype]), None
            if keyed:
                key = BlocksCacheKey(cluster_id=cluster_id, model_id=model)
            addresses = self.hold(data, shape)
            self.caches.append(
                self.engine.cache_manager.register_blocks_cache(desc, addresses, key)
            )

    def hold(self, data, shape):
        self.tensors.append(data)
        return [tensor.ctypes.data for tensor in data]

    def memory(self):
        return self.tensors

    def link(self, *args):
        return self.engine.link(*args)

    def poll(self, comm_id):
        return settled(self.engine.query_register_mem_status, comm_id)

    def pull(self, cluster_id):
        for model, cache in enumerate(self.caches):
            key = BlocksCacheKey(prompt_cluster_id=cluster_id, model_id=model)
            self.engine.cache_manager.pull_blocks(key, cache, THEIRS, OURS)


class TorchWorker(Worker):
    """Each tensor is a bfloat16 allocation of torch's own."""

    def hold(self, data, shape):
        import torch  # Slow, and most of these tests' processes do without.

        layers = [torch.from_numpy(each).view(torch.bfloat16).view(shape).clone() for each in data]
        self.tensors.append(layers)
        return [layer.data_ptr() for layer in layers]

    def memory(self):
        import torch

        return [torch.stack(each).view(torch.uint8).flatten(2).numpy() for each in self.tensors]


def check_request(decoder, prefill, cluster_id, run=lambda pull, *args: pull(*args)):
    wanted = [each.copy() for each in decoder.memory()]
    run(decoder.pull, cluster_id)
    for cache, got, source in zip(wanted, decoder.memory(), prefill.memory(), strict=True):
        cache[:, OURS] = source[:, THEIRS]
        np.testing.assert_array_equal(got, cache)


@pytest.mark.parametrize(
    ("worker", "heads", "dtype"),
    [(Worker, [(2 * LAYERS, 64)], dtype) for dtype in WIDTHS]
    + [
        (TorchWorker, [(LAYERS, 64), (LAYERS, 8)], "DT_BF16"),
        (Worker, [(LAYERS, 64), (LAYERS, 8), (LAYERS, 16)], "DT_BF16"),
    ],
)
def test_vllm_ascend(remote, background, worker, heads, dtype):
    settings = BOTH_SWITCHES | {"device_id": 0, "sync_kv_timeout": 33064}
    prefill = remote(worker, PROMPT, 1, 1, heads, True, settings, dtype)
    decoder = worker(DECODER, 17, 2, heads, True, settings, dtype)
    table = json.loads(rank_table((loopback(0), 0), (loopback(1), 0)))
    pods = [{"server_id": server["server_id"]} for server in table["server_list"]]
    table |= {"version": "1.2", "super_pod_list": [{"super_pod_id": "0", "server_list": pods}]}
    arguments = (f"pd_comm_{loopback(0)}_{loopback(1)}", {1: 0, 17: 1}, json.dumps(table))
    comms = [(each, each.link(*arguments)) for each in (decoder, prefill)]
    assert [each.poll(comm) for each, comm in comms] == [RegisterMemStatus.OK] * 2
    check_request(decoder, prefill, 1, lambda *call: background(*call).result())


def test_omni_infer_with_rank_tables(remote):
    """Two prefill ranks share cluster id 0, and each serves two decoders."""
    heads, workers, links = [(LAYERS, 64), (LAYERS, 8)], {}, []

    def start(role, cluster_id, device):
        settings = BOTH_SWITCHES | {"device_id": device, "sync_kv_timeout": 20000}
        return remote(Worker, role, cluster_id, len(workers), heads, role is PROMPT, settings)

    for rank in range(2):
        workers[0, rank] = start(PROMPT, 0, rank)
    for cluster in range(1, 5):
        workers[cluster] = start(DECODER, cluster, cluster)
        table = rank_table((loopback(0), cluster % 2), (loopback(1), cluster))
        for worker in (workers[0, cluster % 2], workers[cluster]):
            links.append((worker, worker.link(f"0-{cluster}", {0: 0, cluster: 1}, table)))
    assert [worker.poll(comm) for worker, comm in links] == [RegisterMemStatus.OK] * 8
    for cluster in range(1, 5):
        check_request(workers[cluster], workers[0, cluster % 2], 0)


def test_omni_infer_with_link_clusters(remote, free_port):
    port, heads = free_port(), [(LAYERS, 64), (LAYERS, 8)]
    settings = {"device_id": 0, "local_comm_res": "", "sync_kv_timeout": 5000}
    cluster_id = 0xFF00007F << 32 | port << 16 | 8
    decoder = Worker(DECODER, cluster_id + 1, 0, heads, False, settings)
    clusters, success = [cluster_info(cluster_id, port)], llm_datadist.LLMStatusCode.LLM_SUCCESS
    for life in (1, 2):
        listens = settings | {"listen_ip_info": f"127.0.0.1:{port}"}
        prefill = remote(Worker, PROMPT, cluster_id, life, heads, True, listens)
        prefill.memory()
        assert decoder.engine.link_clusters(clusters, timeout=5000)[0] == success
        check_request(decoder, prefill, cluster_id)
        prefill.kill()
        with pytest.raises(llm_datadist.LLMException):
            decoder.pull(cluster_id)
        assert decoder.engine.unlink_clusters(clusters, timeout=5000, force=True)[0] == success
