"""Parking merges at the gate, and holding their pushes."""

import pytest

from tests.support.approvals import Pushes, asked, hook
from tests.support.cli import tasks
from tests.support.processes import Gate


@pytest.fixture
def holds(repo, tmp_path):
    """Where a push to main can be held: before the ref moves, and after. Both start open."""
    gates = [Gate(tmp_path / "gates", name) for name in ("before", "after")]
    before, after = (f"[ $ref != refs/heads/main ] || sh -c '{gate.command}'" for gate in gates)
    hook(repo.path / ".git", "pre-receive", before)
    for gate in gates:
        gate.open()
    yield *gates, Pushes(repo.path / ".git", then=after)
    for gate in gates:
        gate.open()


def park(scenario, *ids, **settings):
    """The request of each task, in the order of `ids`."""
    requests = asked(scenario.run(code=3, deliver="merge", tasks=tasks(*ids), **settings))
    return {id: requests[id] for id in ids if id in requests}


def approve_at_once(scenario, requests):
    """The queue is whole before its first step."""
    scenario.cli("stop", scenario.id)
    scenario.cli("approve", *requests.values())
    scenario.cli("resume", scenario.id)


def merged_tasks(repo):
    return repo.git("log", "--reverse", "--format=%(trailers:key=Nightcrew-Task,valueonly)").split()


def batches(scenario):
    return [[c["task"] for c in e["batch"]["changes"]] for e in scenario.events("batch.made")]
