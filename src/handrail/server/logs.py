"""The server's log: one JSON object per line, without arguments, messages or secrets."""

import logging
import traceback
from datetime import UTC, datetime
from typing import Any

from handrail.errors import LedgerError
from handrail.escaping import dump_escaped_json

_logger = logging.getLogger("handrail.server")
# Other libraries log URLs and bodies, so only the source location of their messages is kept.
_SAFE_LOGGERS = ("handrail", "uvicorn.error")


def log_event(message: str, level: int = logging.INFO, **fields: Any) -> None:
    """Log `message` at `level`, with `fields` as JSON members."""
    _logger.log(level, message, extra={"fields": fields})


def log_failure(message: str, error: BaseException, **fields: Any) -> None:
    """Log `message` and `fields`, with the type and location of `error`."""
    log_event(message, logging.ERROR, **fields, **_describe_error(error))


def _describe_error(error: BaseException) -> dict[str, Any]:
    if isinstance(error, LedgerError):
        return {"error": str(error)}
    frames = traceback.walk_tb(error.__traceback__)
    locations = [f"{frame.f_globals.get('__name__')}:{line}" for frame, line in frames]
    return {"error": type(error).__name__, "at": locations[-8:]}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        is_safe = record.name.startswith(_SAFE_LOGGERS)
        error = record.exc_info[1] if record.exc_info else None
        return dump_escaped_json(
            {
                "time": datetime.fromtimestamp(record.created, UTC),
                "level": record.levelname.lower(),
                "message": record.getMessage() if is_safe else f"{record.name}:{record.lineno}",
                **getattr(record, "fields", {}),
                **(_describe_error(error) if error else {}),
            }
        )


def configure_logging() -> None:
    """Log JSON lines to stderr, unless the program has configured logging itself."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler])
    if _logger.level == logging.NOTSET:
        _logger.setLevel(logging.INFO)
