"""Record today's workflow histories in this folder: `python -m tests.histories.record [NAME]`.

NAME is the package's version unless it is given. Keep the file of every release whose runs may
still be open.
"""

import asyncio
import base64
import gzip
import json
import re
import socket
import sys
from importlib.metadata import version
from pathlib import Path

from nightcrew.service.client import connect_embedded
from tests.journals.record import GATED, check_anonymous, run, schedule, stage
from tests.support.cli import wait_for

FOLDER = Path(__file__).parent


def work(cli):
    """A signal, an update, a bad signal, a cancellation, an effect, and a run that stays parked."""

    def answer(status, *how):
        word = json.dumps({"request": status["requests"][0]["id"], "by": "maintainer"})
        done = cli.temporal("workflow", *how, "-w", "gated", "--name", "approve", "--input", word)
        assert done.returncode == 0, done.stderr
        wait_for(lambda: cli.status("gated")["requests"] != status["requests"])
        return cli.json("wait", "gated", code=None)

    run(cli, "parked", 3, **GATED)
    status = run(cli, "gated", 3, **GATED)
    cli.temporal("workflow", "signal", "-w", "gated", "--name", "misspelt")
    cli.temporal("workflow", "cancel", "-w", "gated")
    wait_for(lambda: cli.status("gated")["status"] == "stopped")
    cli("resume", "gated")
    status = answer(answer(cli.json("wait", "gated", code=3), "signal"), "update", "execute")
    assert status["status"] == "finished"
    cli("doctor")
    schedule(cli)


async def histories(address):
    """One of each shape."""
    client, shapes = await connect_embedded(address), {}
    async for history in client.list_workflows().map_histories():
        shape = tuple(event.event_type for event in history.events)
        shapes[shape] = {"id": history.workflow_id, "history": history.to_json_dict()}
    return sorted(shapes.values(), key=lambda found: found["id"])


def anonymous(text):
    """Workers and clients name themselves after their host, and the doctor reports it."""

    def payload(found):
        data = re.sub(rf"\b{host}\b", "host", base64.b64decode(found[1]).decode("latin-1"))
        check_anonymous(data)
        return f'"data": "{base64.b64encode(data.encode("latin-1")).decode()}"'

    host = re.escape(socket.gethostname())
    text = re.sub(r'"identity": "[^"]*"', '"identity": "someone"', text)
    return re.sub(r'"data": "([^"]*)"', payload, re.sub(rf"@{host}\b", "@host", text))


if __name__ == "__main__":
    with stage() as (cli, _):
        work(cli)
        text = json.dumps(asyncio.run(histories(cli.json("up")["address"])))
    check_anonymous(text := anonymous(text))
    name = sys.argv[1] if sys.argv[1:] else version("nightcrew")
    (FOLDER / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
