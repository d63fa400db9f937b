"""Logs as JSON lines, shaped like those of `pd_api.logs`, which an engine may not import."""

import logging
import os

from pythonjsonlogger.json import JsonFormatter


def configure() -> None:
    handler = logging.StreamHandler()
    names = {"levelname": "level", "name": "logger"}
    fields = ["levelname", "name", "message"]
    handler.setFormatter(JsonFormatter(fields, rename_fields=names, timestamp="time"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    level = logging.getLevelNamesMapping().get(os.environ.get("PD_LOG_LEVEL", "").upper(), 0)
    for package in ("pd_engine", "pd_attach"):
        logging.getLogger(package).setLevel(max(level, logging.INFO))


def adopt_library_loggers() -> None:
    """These install plain-text handlers of their own when they are imported."""
    for name in ("transformers", "huggingface_hub", "torch"):
        logger = logging.getLogger(name)
        logger.handlers.clear()
        logger.propagate = True
