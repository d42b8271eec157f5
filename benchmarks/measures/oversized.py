"""What a reply or an error body of 50 MB adds to the worker's peak memory."""

import json
from contextlib import closing, suppress
from pathlib import Path

from benchmarks.bench import Bench, Figure, Findings
from benchmarks.installation import Installation, open_installation
from benchmarks.model import Json, Stalled
from benchmarks.workload import Workload
from tests.support.floods import WORD, json_body, many_events, one_line
from tests.support.model_server import ModelServer, Say, refuse

_AT_MOST = 50


def _floods() -> dict[str, tuple[Say, str]]:
    """Each with what the shelved task must give as its reason."""
    error = json_body('{"error": {"message": "No such parameter: ')
    return {
        "in one line": (Say(text=WORD * 2, flood=one_line()), "limit of 8 MB"),
        "compressed": (Say(text=WORD * 2, flood=one_line(gzip=True)), "limit of 8 MB"),
        "in 50,000 events": (
            Say(text=WORD * 2, flood=many_events(50_000, "x" * 1_000)),
            "limit of 8 MB",
        ),
        "error": (Say(status=400, flood=error), "HTTP 400: No such parameter"),
    }


def _growth(bench: Bench, say: Say, reason: str) -> float:
    """In a new worker, which has loaded the provider's code for a small failure first."""
    with closing(ModelServer()) as server, open_installation(bench) as installation:
        settings = installation.settings(bench.model.script(Workload(1)))
        settings["model"] = server.settings("anthropic")
        server.respond = lambda _: refuse(400, "Small.")
        _shelve(installation, "small", settings, "Small.")
        process = Path(f"/proc/{installation.worker.pid}")
        (process / "clear_refs").write_text("5")  # The peak starts again from here.
        before = _peak(process)
        server.respond = lambda _: say
        _shelve(installation, "large", settings, reason)
        return _peak(process) - before


def _shelve(installation: Installation, run: str, settings: Json, reason: str) -> None:
    installation.submit(run, settings)
    with suppress(Stalled):  # A run with a shelved task exits 1.
        installation.finish()
    [task] = json.loads(installation.nightcrew("status", run, "--json"))["tasks"]
    if reason not in (task["reason"] or ""):
        raise Stalled(f"the task is {task['status']}, and not for `{reason}`: {task['reason']}")


def _peak(process: Path) -> float:
    return int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def oversized(bench: Bench) -> Findings:
    grew = {shape: _growth(bench, *case) for shape, case in _floods().items()}
    error = grew.pop("error")
    reply, shapes = max(grew.values()), ", ".join(f"{mb:.0f} {shape}" for shape, mb in grew.items())
    rows = [("a reply", reply, f" ({shapes})"), ("an error body", error, "")]
    figures = [
        Figure(
            measure=f"Growth in the worker's peak memory, for {what} of 50 MB",
            measured=f"**{megabytes:.0f} MB**{detail}",
            target=f"under {_AT_MOST} MB",
            met=megabytes < _AT_MOST,
        )
        for what, megabytes, detail in rows
    ]
    return Findings(figures=figures)
