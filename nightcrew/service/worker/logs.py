"""The worker's log: one JSON object a line, or text for a person. Temporal's own lines join it."""

import json
import logging
import os
import re
import sys
from datetime import UTC, datetime

from temporalio import activity

from nightcrew.core.redaction import Secrets, in_variables
from nightcrew.core.text import printable

_FIELDS = ("run", "task", "step", "seconds")
"""What a line may be given in `extra`."""
_SECRET_NAME = re.compile(r"(?i)(KEY|KEY_DATA|TOKEN|SECRET|PASSWORD)$")


class _Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        names = filter(_SECRET_NAME.search, os.environ)
        self._secrets = Secrets(in_variables(os.environ, names))

    def format(self, record: logging.LogRecord) -> str:
        return printable(self._secrets.redact(super().format(record)))


class _Json(_Text):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._secrets.redact(record.getMessage()),
        }
        if activity.in_activity():
            info = activity.info()
            line |= {"workflow": info.workflow_id, "activity": info.activity_type}
        line |= {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        if record.exc_info:
            line["error"] = self._secrets.redact(str(record.exc_info[1]))
            line["exception"] = self._secrets.redact(self.formatException(record.exc_info))
        return json.dumps(line)


def log_to_stderr(*, as_json: bool) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if as_json else _Text())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    activity.logger.activity_info_on_message = not as_json
    for chatty in ("alembic", "apprise", "httpx2", "temporalio"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
