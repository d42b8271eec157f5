"""Record a release's workflow histories in this folder: `python -m tests.histories.record COMMIT`.

The code of that commit works the scenarios, and the file is named for its version. Keep the file of
every release whose runs may still be open.
"""

import base64
import gzip
import json
import re
import signal
import socket
import sys
from pathlib import Path

from tests.histories.scenarios import SCENARIOS
from tests.histories.stage import staged
from tests.journals.record import check_anonymous

FOLDER = Path(__file__).parent


def shape(history):
    return tuple(
        (event.event_type, event.activity_task_scheduled_event_attributes.activity_type.name)
        for event in history.events
    )


def anonymous(value, key=None):
    """Workers and clients name themselves after their host, and stack traces hold paths."""
    if isinstance(value, dict):
        return {key: anonymous(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [anonymous(item) for item in value]
    if not isinstance(value, str):
        return value
    if key == "data":
        text = anonymous(base64.b64decode(value).decode("latin-1"))
        return base64.b64encode(text.encode("latin-1")).decode()
    value = re.sub(rf"\b{re.escape(socket.gethostname())}\b", "host", value)
    value = value.replace(sys.prefix, "/venv").replace(sys.base_prefix + "/lib/", "/python/lib/")
    check_anonymous(value)
    return value


def record(commit):
    # A shell's background job ignores Ctrl-C, and so would the doctor that a scenario interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with staged(commit) as stage:
        for scenario in SCENARIOS:
            print(scenario.__name__, flush=True)
            scenario(stage)
        one_of_each_shape = {shape(history): history for history in stage.histories()}
    histories = [
        {"id": history.workflow_id, "history": history.to_json_dict()}
        for history in sorted(one_of_each_shape.values(), key=lambda found: found.workflow_id)
    ]
    text = json.dumps(anonymous(histories))
    (FOLDER / f"{stage.cli.version}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    record(sys.argv[1])
