"""Logging as JSON Lines."""

import logging
from datetime import UTC, datetime

from orchestrator.core.config.credentials import mask_process_secrets
from orchestrator.core.types.json_codec import encode_json

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class JsonLinesFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES and value != ""},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return encode_json(mask_process_secrets(line)).decode()


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLinesFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    package_logger = logging.getLogger("orchestrator")
    package_logger.handlers, package_logger.propagate = [], True
    package_logger.setLevel(logging.INFO)
