"""Freeze a journal in this folder: `python -m tests.journals.record COMMIT`.

Its runs are real, and the code of that commit works them. The replies below are model-written.
Once a format is released, its folder is never recorded again.
"""

import getpass
import json
import re
import shutil
import socket
import sqlite3
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.cli import Repo, write_toml
from tests.support.installs import Release

FOLDER = Path(__file__).parent
STAGE = Path("/tmp/nightcrew-frozen")
"""Paths are pinned, so this one is the same wherever a recording is made."""


def _reply(tool, **arguments):
    return {"calls": [{"tool": tool, **arguments}]}


REPLIES = {
    "coder": [
        _reply("bash", command="echo first > notes.txt"),
        _reply("submit", summary="Add notes"),
        _reply("bash", command="echo second >> notes.txt"),
        _reply("submit", summary="Add more notes"),
    ],
    "reviewer": [_reply("verdict", accept=True, findings=[])] * 2,
}
SETTINGS = {
    "repo": "repo",
    "test": "test -f notes.txt",
    "model": {"name": "scripted:replies.toml", "price": {"input": 3, "output": 15}},
    "tasks": [{"id": "notes", "brief": "Add notes.txt."}],
}
GATED = {"deliver": "merge", "effects": [{"name": "announce", "run": "cat notes.txt"}]}


@contextmanager
def stage(commit):
    STAGE.mkdir()
    cli = Release(STAGE / "home", STAGE / "install", commit)
    cli.env["LOGNAME"] = "maintainer"
    write_toml(STAGE / "replies.toml", REPLIES)
    try:
        yield cli, Repo(STAGE / "repo")
    finally:
        cli("down")
        shutil.rmtree(STAGE)


def run(cli, id, code, **settings):
    config = write_toml(STAGE / "nightcrew.toml", SETTINGS | settings)
    return cli.json("run", "--config", config, "--id", id, code=code)


def schedule(cli):
    cli("schedule", "create", "nightly", "--at", "22:00", "--time-zone", "UTC")
    cli("schedule", "now", "nightly")
    cli("schedule", "pause", "nightly")


def check_anonymous(text):
    for own in (socket.gethostname(), str(Path.home()), str(FOLDER.parents[1])):
        assert not re.search(rf"(?<![\w+]){re.escape(own)}\b", text), (
            f"The recording holds `{own}`."
        )
    assert f'"{getpass.getuser()}"' not in text, "The recording holds your login."


def record(cli, repo):
    run(cli, "finished", 0)
    cli("steer", "finished", "notes", "Add a second line.")
    cli("wait", "finished")
    cli("fork", "finished", "notes@1", "--id", "forked")
    cli("wait", "forked")
    run(cli, "parked", 3, **GATED)
    schedule(cli)
    cli("down")
    seen = {
        "schedules": ["nightly"],
        "status": {id: cli.status(id) for id in ("finished", "forked", "parked")},
        "request": cli("context", "finished", "notes@3", "--raw").stdout,
    }
    with closing(sqlite3.connect(cli.home / "journal.db")) as database, cli.journal() as journal:
        [[format]] = database.execute("SELECT version_num FROM alembic_version")
        dump = "\n".join(database.iterdump()) + "\n"
        blobs = [journal.text(id) for [id] in database.execute("SELECT id FROM blobs")]
    files = {
        "journal.sql": dump,
        "repository.export": repo.git("fast-export", "--all"),
        "seen.json": json.dumps(seen, indent=1) + "\n",
    }
    check_anonymous("".join([*blobs, *files.values()]))
    (FOLDER / format).mkdir(exist_ok=True)
    for name, text in files.items():
        (FOLDER / format / name).write_text(text)


if __name__ == "__main__":
    with stage(sys.argv[1]) as staged:
        record(*staged)
