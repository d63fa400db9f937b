"""Roles, peers' addresses, and the builder of `init`'s options."""

import ipaddress
from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeVar

from datadist.v2 import _checks
from datadist.v2._fields import Checked, checked, optional

_T = TypeVar("_T")


class LLMRole(IntEnum):
    PROMPT = 1
    DECODER = 2
    MIX = 3


def _ip_and_port(ip: str | int, port: int) -> tuple[int | str, int]:
    """IPv4 becomes an int with its first octet lowest. IPv6 stays text."""
    _checks.one_of("ip", ip, str, int)
    port = _checks.u16("port", port)
    if isinstance(ip, int):
        return _checks.u32("ip", ip), port
    try:
        address = ipaddress.ip_address(ip)
    except ValueError:
        raise RuntimeError(f"{ip!r} is not an IP address") from None
    return int.from_bytes(address.packed, "little") if address.version == 4 else ip, port


class LLMClusterInfo:
    remote_cluster_id = checked(optional(_checks.u64))
    remote_role_type = checked(optional(_checks.i32))

    def __init__(self) -> None:
        self.remote_cluster_id = None
        self.remote_role_type = None
        self.local_ip_info_list: list[tuple[int | str, int]] = []
        self.remote_ip_info_list: list[tuple[int | str, int]] = []

    def append_local_ip_info(self, ip: str | int, port: int) -> None:
        self.local_ip_info_list.append(_ip_and_port(ip, port))

    def append_remote_ip_info(self, ip: str | int, port: int) -> None:
        self.remote_ip_info_list.append(_ip_and_port(ip, port))


def _text(name: str, value: object) -> str:
    return _checks.instance(name, value, str)


def _flag(name: str, value: object) -> bool:
    return _checks.instance(name, value, bool)


def _device_ids(name: str, value: Any) -> int | list[int] | tuple[int, ...]:
    many = isinstance(value, list | tuple)
    ids = _checks.each(name, value if many else [value], _checks.i32)
    _checks.rule(ids and min(ids) >= 0, f"{name} must be 0 or above, not {value}")
    return ids if many else ids[0]


def _timeout(name: str, value: Any) -> int | str:
    _checks.one_of(name, value, int, str)
    _checks.rule(
        not isinstance(value, str) or value.isdecimal(), f"{name} must be digits, not {value!r}"
    )
    _checks.rule(_checks.i32(name, int(value)) > 0, f"{name} must be above 0 ms, not {value}")
    return value if isinstance(value, str) else int(value)


def _between(low: int, high: int) -> Callable[[str, int], int]:
    def check(name: str, value: int) -> int:
        within = low <= _checks.instance(name, value, int) <= high
        _checks.rule(within, f"{name} must be between {low} and {high}, not {value}")
        return value

    return check


def _share(name: str, value: float) -> float:
    _checks.rule(
        0 <= _checks.instance(name, value, float) <= 1,
        f"{name} must be between 0 and 1, not {value}",
    )
    return value


class _Option(Checked[_T]):
    def __init__(self, check: Callable[[str, Any], _T], *keys: str) -> None:
        super().__init__(check)
        self.keys = keys

    def __get__(self, instance: object, owner: type) -> _T | None:
        return None if instance is None else instance.__dict__.get(self.name)


class LLMConfig:
    """Set properties, then call `generate_options`. Those left unset give no option."""

    device_id = _Option(_device_ids, "ge.exec.deviceId", "ge.session_device_id")
    enable_cache_manager = _Option(_flag, "llm.EnableCacheManager")
    enable_remote_cache_accessible = _Option(_flag, "llm.EnableRemoteCacheAccessible")
    enable_switch_role = _Option(_flag, "llm.EnableSwitchRole")
    listen_ip_info = _Option(_text, "llm.listenIpInfo")
    sync_kv_timeout = _Option(_timeout, "llm.SyncKvCacheWaitTime")
    mem_pool_cfg = _Option(_text, "llm.MemPoolConfig")
    host_mem_pool_cfg = _Option(_text, "llm.HostMemPoolConfig")
    local_comm_res = _Option(_text, "llm.LocalCommRes")
    transfer_backend = _Option(_text, "llm.TransferBackend")
    global_resource_config = _Option(_text, "llm.GlobalResourceConfig")
    link_total_time = _Option(_between(0, (1 << 32) - 1), "llm.LinkTotalTime")
    link_retry_count = _Option(_between(1, 100), "llm.LinkRetryCount")
    rdma_traffic_class = _Option(_checks.u32, "llm.RdmaTrafficClass")
    rdma_service_level = _Option(_checks.u32, "llm.RdmaServiceLevel")
    mem_utilization = _Option(_share, "llm.MemoryUtilization")
    buf_pool_cfg = _Option(_text, "llm.BufPoolCfg")
    deploy_res_path = _Option(_text, "llm.deployResPath")
    cluster_info = _Option(_text, "llm.ClusterInfo")
    output_max_size = _Option(_checks.i64, "llm.OutputMaxSize")
    ge_options = checked(_checks.text_options)

    def __init__(self) -> None:
        self.mem_utilization = 0.95
        self.ge_options = {}

    def generate_options(self) -> dict[str, str]:
        options = dict(self.ge_options)
        for name, option in vars(LLMConfig).items():
            value = getattr(self, name) if isinstance(option, _Option) else None
            if value is None or (name == "enable_switch_role" and not value):
                continue
            values = value if isinstance(value, list) else [value]
            text = ";".join(str(int(each) if isinstance(each, bool) else each) for each in values)
            options |= dict.fromkeys(option.keys, text)
        return options

    gen_options = generate_options


LlmConfig = LLMConfig
