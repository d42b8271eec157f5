"""What pull requests cost while they are followed and nothing happens to them."""

import asyncio
import time
from contextlib import closing, suppress

import psutil

from benchmarks.bench import Bench, Figure, Findings
from benchmarks.installation import Installation
from benchmarks.measures.many import AT_ONCE, until_all
from benchmarks.model import Stalled
from benchmarks.workload import Workload
from nightcrew.core.planning.following import SLOWEST
from nightcrew.core.settings import FollowSettings
from nightcrew.service.client import connect_embedded
from nightcrew.workspace.git.command import Git
from tests.support.github_server import GitHubServer

_PULLS, _ALLOWANCE = 100, 5_000
_EVERY = 4
"""Seconds. The default would take over an hour to slow down, so the figures are scaled to it."""
_POLLS = 4
_SETTLE, _WATCH = 45 * _EVERY, _POLLS * SLOWEST * _EVERY


def following(bench: Bench) -> Findings:
    """Each has a run to itself, as under `watch`, which is the dearest way to have them."""
    with bench.scratch() as folder, closing(GitHubServer(folder)) as github:
        installation = Installation(folder)
        installation.env |= github.env
        Git(installation.repo)("remote", "add", "origin", str(github.git_dir))
        Git(installation.repo)("push", "-q", "origin", "HEAD")
        try:
            installation.nightcrew("up")
            asyncio.run(_open_pulls(bench, installation, github))
            time.sleep(_SETTLE)
            before = (len(github.calls), github.charged, _cpu_seconds(installation))
            time.sleep(_WATCH)
            after = (len(github.calls), github.charged, _cpu_seconds(installation))
        finally:
            installation.nightcrew("down")
    # By the polls that were made, so that a worker which falls behind does not look cheap.
    polls = sum(call.path.endswith("/reviews") for call in github.calls[before[0] : after[0]])
    if not 0 < polls <= _PULLS * (_POLLS + 1):
        raise Stalled(f"{polls} polls were made, which is not the slowest pace")
    hours = polls / _PULLS * SLOWEST * FollowSettings().every / 3_600
    sent, charged, cpu = ((now - then) / hours for now, then in zip(after, before, strict=True))
    requests = Figure(
        measure=f"Requests an hour that GitHub counts, for {_PULLS} idle pull requests",
        measured=f"**{charged:,.0f}**, of {sent:,.0f} sent",
        target=f"under {_ALLOWANCE // 10}",
        met=charged < _ALLOWANCE / 10,
    )
    core = Figure(
        measure="What their polls cost the worker and Temporal together",
        measured=f"**{cpu / 3_600:.2%}** of a core",
        target="under 1%",
        met=cpu / 3_600 < 0.01,
    )
    return Findings(figures=[requests, core])


async def _open_pulls(bench: Bench, installation: Installation, github: GitHubServer) -> None:
    client = await connect_embedded(installation.service.address)
    script = bench.model.script(Workload(1))
    settings = installation.settings(script) | {
        "deliver": "pull-request",
        "forge": github.settings(),
        "gate": {"pull_requests": False},
        "follow": {"every": _EVERY},
    }
    for n in range(_PULLS):
        script.wait(lambda n=n: len(github.pulls) > n - AT_ONCE, installation.alive)  # type: ignore[misc]
        await client.start_workflow(
            "Run", settings, id=f"r{n}", task_queue=installation.service.queue
        )
    until_all(installation, _PULLS, "following")
    for number in github.pulls:
        github.run_job(github.tip(github.pulls[number]["head"]["ref"]), "tests", "passed")
        github.review(number, "Looks good.", "approval")


def _cpu_seconds(installation: Installation) -> float:
    assert installation.service.supervisor
    supervisor, total = psutil.Process(installation.service.supervisor.pid), 0.0
    for process in (supervisor, *supervisor.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
