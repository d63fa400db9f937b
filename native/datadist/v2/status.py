"""Status codes and the exception, as LLM-DataDist names them."""

from enum import IntEnum
from types import TracebackType

from datadist.status import DataDistError
from datadist.status import Status as _Core


class LLMStatusCode(IntEnum):
    LLM_SUCCESS = _Core.LLM_SUCCESS.value
    LLM_FAILED = _Core.LLM_FAILED.value
    LLM_WAIT_PROCESS_TIMEOUT = _Core.LLM_WAIT_PROCESS_TIMEOUT.value
    LLM_KV_CACHE_NOT_EXIST = _Core.LLM_KV_CACHE_NOT_EXIST.value
    LLM_REPEAT_REQUEST = _Core.LLM_REPEAT_REQUEST.value
    LLM_REQUEST_ALREADY_COMPLETED = _Core.LLM_REQUEST_ALREADY_COMPLETED.value
    LLM_PARAM_INVALID = _Core.LLM_PARAM_INVALID.value
    LLM_ENGINE_FINALIZED = _Core.LLM_ENGINE_FINALIZED.value
    LLM_NOT_YET_LINK = _Core.LLM_NOT_YET_LINK.value
    LLM_ALREADY_LINK = _Core.LLM_ALREADY_LINK.value
    LLM_LINK_FAILED = _Core.LLM_LINK_FAILED.value
    LLM_UNLINK_FAILED = _Core.LLM_UNLINK_FAILED.value
    LLM_NOTIFY_PROMPT_UNLINK_FAILED = _Core.LLM_NOTIFY_PROMPT_UNLINK_FAILED.value
    LLM_CLUSTER_NUM_EXCEED_LIMIT = _Core.LLM_CLUSTER_NUM_EXCEED_LIMIT.value
    LLM_PROCESSING_LINK = _Core.LLM_PROCESSING_LINK.value
    LLM_DEVICE_OUT_OF_MEMORY = _Core.LLM_DEVICE_OUT_OF_MEMORY.value
    LLM_PREFIX_ALREADY_EXIST = _Core.LLM_PREFIX_ALREADY_EXIST.value
    LLM_PREFIX_NOT_EXIST = _Core.LLM_PREFIX_NOT_EXIST.value
    LLM_SEQ_LENOVERLIMIT = _Core.LLM_SEQ_LENOVERLIMIT.value
    LLM_NO_FREE_BLOCK = _Core.LLM_NO_FREE_BLOCK.value
    LLM_BLOCKS_OUT_OF_MEMORY = _Core.LLM_BLOCKS_OUT_OF_MEMORY.value
    LLM_EXIST_LINK = _Core.LLM_EXIST_LINK.value
    LLM_FEATURE_NOT_ENABLED = _Core.LLM_FEATURE_NOT_ENABLED.value
    LLM_TIMEOUT = _Core.LLM_TIMEOUT.value
    LLM_LINK_BUSY = _Core.LLM_LINK_BUSY.value
    LLM_OUT_OF_MEMORY = _Core.LLM_OUT_OF_MEMORY.value
    LLM_DEVICE_MEM_ERROR = _Core.LLM_DEVICE_MEM_ERROR.value
    LLM_SUSPECT_REMOTE_ERROR = _Core.LLM_SUSPECT_REMOTE_ERROR.value
    LLM_UNKNOWN_ERROR = -1

    def __str__(self) -> str:
        return f"LLMStatusCode.{self.name}"


def code_2_status(code: int) -> LLMStatusCode:
    try:
        return LLMStatusCode(code)
    except ValueError:
        return LLMStatusCode.LLM_FAILED


class LLMException(RuntimeError):
    def __init__(
        self, *args: object, status_code: LLMStatusCode = LLMStatusCode.LLM_SUCCESS
    ) -> None:
        super().__init__(*args)
        self.status_code = status_code


class Status:
    def __init__(self, status_code: int) -> None:
        self.status_code = code_2_status(status_code)

    def is_ok(self) -> bool:
        return self.status_code is LLMStatusCode.LLM_SUCCESS


def as_llm_exception(error: DataDistError) -> LLMException:
    return LLMException(str(error), status_code=LLMStatusCode(error.status))


def invalid(message: str) -> LLMException:
    return as_llm_exception(DataDistError(_Core.LLM_PARAM_INVALID, message))


class _Translation:
    def __enter__(self) -> None:
        return None

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, DataDistError):
            raise as_llm_exception(error) from None


# `with translated:` turns the engine's errors into LLMException.
translated = _Translation()
