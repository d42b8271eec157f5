"""Commands that ask for a bounded four times their limits are stopped, and other work goes on."""

import pytest

from tests.support.cli import tasks
from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.tester import TESTED, team

LIMITS = {"memory": "256MB", "processes": 64, "disk": "100MB"}
# Each would wait for longer than a command may, so only its limit can end it in time.
GREEDY = {
    "256 MB (`sandbox.memory`)": "python3 -Ic 'import time; x = b\"x\" * 2**30; time.sleep(60)'",
    "64 (`sandbox.processes`)": "for n in $(seq 256); do sleep 60 & done; wait",
    "100 MB (`sandbox.disk`)": "head -c 400M /dev/zero > large; sleep 60",
}
WRITE = bash("echo new > new.txt")


def test_each_greedy_command_is_stopped_and_a_second_task_finishes(scenario, repo, model):
    greedy, modest = plays(*map(bash, GREEDY.values()), WRITE, SUBMIT), plays(WRITE, SUBMIT)
    model.respond = lambda request: (greedy if "greedy" in request.brief else modest)(request)

    scenario.run(tasks=tasks("greedy", "modest"), sandbox=LIMITS, timeouts={"command": "20s"})

    told = model.of("coder", "greedy")[-1].results
    for limit, result in zip(GREEDY, told, strict=False):
        assert f"over the limit of {limit}" in result
    assert "A command was stopped at the limit on disk." in " ".join(scenario.report().split())
    assert "large" not in repo.files(scenario.branch("greedy"))
    assert scenario.delivered("new.txt", "modest") == "new\n"


@pytest.mark.slow
@pytest.mark.parametrize("key", ["test", "check"])
def test_a_test_run_or_check_that_is_stopped_fails_with_that_cause(scenario, model, key):
    command = "! test -e greedy || fallocate -l 400M $TMPDIR/large"
    mend = bash("mv greedy modest")
    model.respond = plays(
        bash("echo 1 > greedy"),
        call("run_tests"),
        mend,
        bash("mv modest greedy"),
        SUBMIT,
        mend,
        SUBMIT,
    )

    scenario.run(sandbox=LIMITS, **{key: [command] if key == "check" else command})

    first, last = (event["result"] for event in scenario.events("change.tested"))
    assert (first["outcome"], last["outcome"]) == ("failed", "passed")
    assert "`sandbox.disk`" in first["ending"]
    assert "`sandbox.disk`" in model.of("coder")[-1].results[1]
    assert "flaky" not in scenario.report()


@pytest.mark.slow
def test_a_run_that_is_stopped_does_not_show_that_new_tests_fail_on_the_base(scenario, model):
    command = "! test -e test_new.py || test -e new.txt || fallocate -l 400M $TMPDIR/large"
    model.respond = plays(WRITE, bash("echo 'def test_a(): assert 1' > test_new.py"), SUBMIT)

    scenario.run(sandbox=LIMITS, test=command)

    assert scenario.events("change.tested")[-1]["scrutiny"].get("without") is None


@pytest.mark.slow
def test_a_testers_tests_do_not_count_as_failing_because_they_were_stopped(scenario, model):
    greedy = bash("echo 'fallocate -l 400M $TMPDIR/large' > test_new.sh")
    proper = bash("echo 'test -e new.txt' > test_new.sh")
    team(scenario, {"job": ([WRITE, SUBMIT], [greedy, TESTED, proper, TESTED])})

    scenario.run(sandbox=LIMITS)

    assert "`sandbox.disk`" in scenario.told("tester")
    assert scenario.delivered("test_new.sh") == "test -e new.txt\n"
