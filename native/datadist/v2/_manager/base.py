"""What every part of the manager needs: the engine, and the id behind a handle."""

from datadist._cann.engine import Engine
from datadist.status import DataDistError, Status
from datadist.v2 import _checks
from datadist.v2.caches import Cache
from datadist.v2.status import as_llm_exception, invalid


class Base:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._direct = engine, engine.options.direct

    def _id(self, name: str, cache: Cache, is_blocks: bool | None = None) -> int:
        _checks.instance(name, cache, Cache)
        if is_blocks is not None and cache.is_blocks_cache is not is_blocks:
            raise invalid(f"{name} must {'' if is_blocks else 'not '}be a blocks cache")
        if cache._manager is not self and cache.cache_id != -1:
            # Ids start from 1 again after finalize, so this one may be another cache's by now.
            message = f"{name} is from before the last finalize"
            raise as_llm_exception(DataDistError(Status.LLM_KV_CACHE_NOT_EXIST, message))
        return cache.cache_id
