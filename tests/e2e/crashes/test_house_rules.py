"""kill -9 after a formatter has run, and after a signed commit was pushed."""

import shutil

import pytest

from tests.support.approvals import Pushes, coders, statuses
from tests.support.processes import Gate
from tests.support.signing import signers, with_ssh_key

pytestmark = pytest.mark.slow


def test_a_rewrite_that_was_cut_off_is_made_once(own_scenario, workers, model, tmp_path):
    scenario, gate = own_scenario, Gate(tmp_path / "gates", "tests")
    model.respond = coders()
    workers.start()
    scenario.start(
        check="[ ! -e job.txt ] || sed -i s/job/JOB/ job.txt",
        test=f"[ ! -e job.txt ] || sh -c '{gate.command}'",
        sandbox={"read": [str(gate.folder)]},
    )

    gate.reached()
    workers.crash()
    gate.open()
    scenario.wait()

    assert scenario.delivered("job.txt") == "JOB\n" and len(scenario.events("change.tested")) == 1


def test_a_signed_commit_is_found_again_by_a_worker_that_must_sign_anew(
    own_scenario, workers, model, repo, tmp_path
):
    scenario, gate = own_scenario, Gate(tmp_path / "gates", "pushed")
    with_ssh_key(repo)
    pushes, model.respond = Pushes(repo.path / ".git", then=f"sh -c '{gate.command}'"), coders()

    def crash_after_the_push():
        gate.reached()
        (kept,) = scenario.cli.home.glob("mirrors/*/signed")
        shutil.rmtree(kept)
        workers.crash()
        gate.open()

    workers.start()
    scenario.start(deliver="merge", commit={"sign": True})
    crash_after_the_push()
    (request,) = scenario.wait(code=3)["requests"]
    gate.close()
    scenario.cli("approve", request["id"])
    crash_after_the_push()

    assert statuses(scenario.wait()) == {"job": "done"}
    assert pushes.to(scenario.branch()) == pushes.to("main") == 1
    assert scenario.events("change.merged")[0]["commit"] == repo.git("rev-parse", "main").strip()
    assert signers(repo, "main~..main") == ["G"] and not scenario.events("change.outdated")
