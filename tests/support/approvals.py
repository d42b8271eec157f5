"""Tasks that reach the gate, and a repository that counts what is pushed to it."""

import time
from datetime import datetime

from tests.support.model_server import SUBMIT, bash, plays


def coders(**commands):
    """Each task runs the next of its commands and submits. By default it writes `BRIEF.txt`."""

    def respond(request):
        own = commands.get(request.brief, [f"echo {request.brief} > {request.brief}.txt"])
        return plays(*(reply for command in own for reply in (bash(command), SUBMIT)))(request)

    return respond


def scripts(**replies):
    """Each task's coder plays its own replies."""
    return lambda request: plays(*replies[request.brief])(request)


def asked(status):
    """The id of each task's open request."""
    return {request["task"]: request["id"] for request in status["requests"]}


def statuses(status):
    return {task["id"]: task["status"] for task in status["tasks"]}


def card(scenario, request):
    return " ".join(scenario.cli("inbox", request).stdout.split())


def hook(git_dir, name, script):
    """A hook that runs `script` for each ref, with $old, $new and $ref set."""
    path = git_dir / "hooks" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\nwhile read old new ref; do\n{script}\ndone\n")
    path.chmod(0o755)
    return path


class Pushes:
    """What the repository itself saw arrive. `then` runs after each push is noted."""

    def __init__(self, git_dir, then=""):
        self._log = git_dir / "pushes.log"
        self._log.touch()
        forward = 'echo "$old" | grep -q "^0*$" || git merge-base --is-ancestor $old $new'
        note = f'{forward} && how=forward || how=forced; echo "$ref $how" >> "{self._log}"'
        hook(git_dir, "post-receive", f"{note}\n{then}")

    def to(self, branch):
        pushes = [line.split() for line in self._log.read_text().splitlines()]
        assert all(how == "forward" for _, how in pushes)
        return sum(ref == f"refs/heads/{branch}" for ref, _ in pushes)


def faults(scenario):
    return [event["fault"] for event in scenario.events("step.failed")]


def set_curfew_soon(scenario):
    """A curfew that passes before it is recorded means tomorrow's, so allow more and go again."""
    for seconds in (4, 15, 60):
        soon = datetime.fromtimestamp(time.time() + seconds).strftime("%H:%M:%S")
        scenario.configure(timeouts={"curfew": soon})
        scenario.cli("resume", scenario.id, "--reload-config")
        if scenario.state().paused or scenario.state().curfew < time.time() + seconds:
            return
