"""Logs: readable on a terminal, and one JSON object a line anywhere else."""

import sys

import orjson
import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from listener.masking import printable


def configure(form: str) -> None:
    processors: list[Processor] = [structlog.processors.add_log_level]
    if form == "text" or (form == "auto" and sys.stderr.isatty()):
        processors += [
            _no_control_characters,
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(), sort_keys=False, pad_event_to=14
            ),
        ]
        structlog.configure(processors, logger_factory=structlog.WriteLoggerFactory(sys.stderr))
    else:
        processors += [
            structlog.processors.TimeStamper("iso"),
            structlog.processors.JSONRenderer(orjson.dumps),
        ]
        structlog.configure(
            processors, logger_factory=structlog.BytesLoggerFactory(sys.stderr.buffer)
        )


def _no_control_characters(_logger: WrappedLogger, _level: str, event: EventDict) -> EventDict:
    return {k: printable(v) if isinstance(v, str) else v for k, v in event.items()}
