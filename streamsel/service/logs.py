"""Logging configuration: plain text or JSON Lines."""

import json
import logging
from datetime import UTC, datetime


def start_logging(*, as_json: bool) -> None:
    """Log to standard error: streamsel from level INFO, and libraries from level WARNING."""
    handler = logging.StreamHandler()
    text_formatter = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_JsonFormatter() if as_json else text_formatter)
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("streamsel").setLevel(logging.INFO)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)
