"""Watch a short example run. It uses a scripted model, so it needs no API key.

It works in a temporary home, kills its own worker once, and approves its own merge request.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from nightcrew.cli.begin_run import begin_run
from nightcrew.cli.live_progress import follow
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import exit_on_signals, say, show, warn
from nightcrew.core.settings import SandboxSettings
from nightcrew.core.state.run import Run
from nightcrew.core.validation import validate
from nightcrew.demo import EXPECTED, create_project
from nightcrew.host.programs import find_program
from nightcrew.intake.settings_file import from_file
from nightcrew.service.embedded import control
from nightcrew.service.embedded.open_server import signing_address
from nightcrew.views.report.report import report
from nightcrew.workspace.sandbox.registry import default_or_none


def command(
    kind: Annotated[
        str | None,
        Option("--sandbox", metavar="KIND", help="Such as srt. Default: this platform's."),
    ] = None,
) -> None:
    named = validate(SandboxSettings, {"kind": kind}, "--sandbox") if kind else None
    scratch = Path(tempfile.mkdtemp(prefix="nightcrew-demo-")).resolve()
    on_path = shutil.which("nightcrew")
    _isolate(scratch)
    if not (sandbox := named or default_or_none()).isolated and not named:
        say("No sandbox is available here, so the demo's scripted commands run without one.")
    session = Session()
    killed: list[int] = []

    def kill_the_worker_once(run: Run) -> None:
        task = run.tasks["slugs"]
        attempt = task.attempts.current
        busy = attempt and attempt.does == "tool" and "sleep" in task.agents.coder.calls[-1]
        if busy and not killed and (worker := control.up(session.home).worker):
            say(f"kill -9 {worker.pid}: the worker dies in the middle of a command.", "bold red")
            worker.kill()
            killed.append(worker.pid)

    exit_on_signals(1)
    try:
        begin_run(session, "demo", from_file(create_project(scratch / "textkit", sandbox.kind)))
        temporal = session.wake("demo")
        say(f"Temporal's web UI, while the demo lasts: {temporal.ui}", "dim")
        while (run := follow(session, "demo", temporal, kill_the_worker_once)).open_requests:
            _approve_by_signal(session, run)
    finally:
        control.down(session.home)
    show(report(session.journal, run, session.home))
    _suggest_commands(session, bool(on_path))
    if not killed or {task.id: task.status for task in run.tasks.values()} != EXPECTED:
        say("The demo did not end as expected. Its logs are in that NIGHTCREW_HOME.", "red")
        raise Exit(1)


def _suggest_commands(session: Session, on_path: bool) -> None:
    path = "" if on_path else f' PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"'
    say(
        "\nThe script has no more replies, so `steer`, `retry` and `fork` would be shelved. "
        "To look around:"
    )
    say(f"  export NIGHTCREW_HOME={shlex.quote(str(session.home.path))}{path}", "bold")
    for command in ("trace demo", "diff demo slugs", "web"):
        say(f"  nightcrew {command}", "bold")


def _approve_by_signal(session: Session, run: Run) -> None:
    request = run.open_requests[0]
    warn(
        f"Parked: {request.summary}. A real run would wait for `nightcrew approve {request.id}`. "
        "The demo answers for you, with a Temporal signal:"
    )
    payload = json.dumps({"request": request.id, "by": "the demo"})
    signal = ["workflow", "signal", "-w", run.id, "--name", "approve", "--input", payload]
    say(f"  temporal {shlex.join(signal)}", "bold")
    service = control.up(session.home)
    address = ["--address", signing_address(session.home) or service.address]
    subprocess.run([find_program("temporal"), *signal, *address], check=True, capture_output=True)
    while not session.journal.run(run.id).requests[request.id].closed:
        time.sleep(0.1)


def _isolate(scratch: Path) -> None:
    """The demo uses only its own server and journal, whatever the environment says."""
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "NIGHTCREW_"))]:
        del os.environ[name]
    os.environ["NIGHTCREW_HOME"] = str(scratch / "home")
    os.environ["TEMPORAL_CONFIG_FILE"] = str(scratch / "no-profiles.toml")
    # The project's tests need a Python, and this one is known to work.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
