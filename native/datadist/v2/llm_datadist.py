"""The entry point: one cluster's engine, and its links."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NoReturn

from datadist._cann import clusters as _clusters
from datadist._cann import engine
from datadist.v2 import _checks
from datadist.v2.cache_manager import CacheManager
from datadist.v2.configs import LLMClusterInfo, LLMRole
from datadist.v2.status import LLMStatusCode, invalid, translated

MAX_NAME_LENGTH = 127
MAX_CLUSTERS_PER_LINK = 4
_ROLE_NAMES = {LLMRole.PROMPT: "Prompt", LLMRole.DECODER: "Decoder", LLMRole.MIX: "Mix"}

Codes = tuple[LLMStatusCode, list[LLMStatusCode]]


class RegisterMemStatus(IntEnum):
    OK = 0
    PREPARING = 1
    FAILED = 2


class LLMDataDist:
    """One instance per process may be initialised at a time."""

    def __init__(self, role: LLMRole, cluster_id: int) -> None:
        self._role = _checks.instance("role", role, LLMRole)
        self._cluster_id = _checks.u64("cluster_id", cluster_id)
        self._manager: CacheManager | None = None

    @property
    def cluster_id(self) -> int:
        return self._cluster_id

    @property
    def cache_manager(self) -> CacheManager:
        if self._manager is None or self._manager._engine is not engine.running:
            raise RuntimeError("LLMDataDist is not initialised: call init first")
        return self._manager

    @property
    def kv_cache_manager(self) -> NoReturn:
        raise invalid("kv_cache_manager belongs to the first interface: use cache_manager")

    def check_link_status(self, remote_cluster_id: int) -> NoReturn:
        raise invalid("check_link_status belongs to the first interface")

    def init(self, options: dict[str, str]) -> None:
        if self._is_running():
            return
        given = _checks.text_options("options", options)
        enabled = given.get("llm.EnableCacheManager", "1" if "llm.LocalCommRes" in given else "0")
        _checks.rule(enabled == "1", "set enable_cache_manager: datadist has only that interface")
        graph_memory = given.get("ge.flowGraphMemMaxSize", "0")
        _checks.rule(
            graph_memory.isdecimal(), f"ge.flowGraphMemMaxSize must be digits, not {graph_memory!r}"
        )
        _checks.rule(
            ";" not in given.get("ge.exec.deviceId", ""), "one process takes one device_id"
        )
        with translated:
            started = engine.start(self._cluster_id, given | {"llm.Role": _ROLE_NAMES[self._role]})
        self._manager = CacheManager(started)

    def finalize(self) -> None:
        if self._is_running():
            engine.stop()
        self._manager = None

    def link(self, comm_name: str, cluster_rank_info: dict[int, int], rank_table: str) -> int:
        """Every member calls it, and then polls `query_register_mem_status`. It does not wait."""
        running = self._engine
        length = len(_checks.instance("comm_name", comm_name, str))
        _checks.rule(
            1 <= length <= MAX_NAME_LENGTH,
            f"comm_name needs 1 to {MAX_NAME_LENGTH} characters, not {length}",
        )
        ranks = {
            _checks.u64("a cluster id", cluster): _checks.u32("a rank", rank)
            for cluster, rank in _checks.instance(
                "cluster_rank_info", cluster_rank_info, dict
            ).items()
        }
        _checks.rule(
            2 <= len(ranks) <= MAX_CLUSTERS_PER_LINK,
            f"a link needs 2 to {MAX_CLUSTERS_PER_LINK} clusters, not {len(ranks)}",
        )
        _checks.rule(
            list(ranks.values()) == sorted(ranks.values()), f"the ranks of {ranks} must ascend"
        )
        with translated:
            return running.comms.link(ranks, _checks.instance("rank_table", rank_table, str))

    def query_register_mem_status(self, comm_id: int) -> RegisterMemStatus:
        """The cause of FAILED is logged, and is in the error of a transfer over the link."""
        with translated:
            return RegisterMemStatus(self._engine.comms.state(_checks.u64("comm_id", comm_id)))

    def unlink(self, comm_id: int) -> None:
        with translated:
            self._engine.comms.unlink(_checks.u64("comm_id", comm_id))

    def link_clusters(self, clusters: Sequence[LLMClusterInfo], timeout: int = 3000) -> Codes:
        """Only the client calls it. Returns the last failure and each code, and logs the causes."""
        running, listed = self._engine, _listed(clusters)
        if not running.options.local_comm_res:
            _checks.rule(
                all(each.local for each in listed), "each cluster needs append_local_ip_info"
            )
        with translated:
            return _codes(running.link_clusters(listed, _checks.i32("timeout", timeout)))

    def unlink_clusters(
        self, clusters: Sequence[LLMClusterInfo], timeout: int = 3000, force: bool = False
    ) -> Codes:
        """Without `force`, a peer that does not confirm gives LLM_UNLINK_FAILED."""
        endpoint, listed = self._engine.endpoint, _listed(clusters)
        _checks.instance("force", force, bool)
        with translated:
            return _codes(
                _clusters.unlink(endpoint, listed, _checks.i32("timeout", timeout), force)
            )

    def switch_role(self, role: LLMRole, switch_options: dict[str, str] | None = None) -> None:
        """Needs zero links. `llm.listenIpInfo` starts or moves the listener, and none stops it."""
        running, name = self._engine, _ROLE_NAMES[_checks.instance("role", role, LLMRole)]
        options = (
            {} if switch_options is None else _checks.text_options("switch_options", switch_options)
        )
        with translated:
            running.switch_role(name, options)
        self._role = role

    @property
    def _engine(self) -> engine.Engine:
        return self.cache_manager._engine

    def _is_running(self) -> bool:
        return self._manager is not None and self._manager._engine is engine.running


def _listed(clusters: Sequence[LLMClusterInfo]) -> list[_clusters.Cluster]:
    return [
        _clusters.Cluster(
            _checks.u64("remote_cluster_id", each.remote_cluster_id),
            0,
            each.local_ip_info_list,
            each.remote_ip_info_list,
        )
        for each in _checks.instances("clusters", clusters, LLMClusterInfo)
    ]


def _codes(outcome: _clusters.Outcome) -> Codes:
    return LLMStatusCode(outcome[0]), [LLMStatusCode(code) for code in outcome[1]]
