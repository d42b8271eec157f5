"""A tester works beside the coder, and their work merges in the same way whoever ends first."""

import pytest

from tests.support.approvals import asked, card, statuses
from tests.support.cli import wait_for
from tests.support.model_server import SUBMIT, bash, call
from tests.support.replays import assert_replays, replay
from tests.support.tester import TESTED, team

TWO = bash("echo 'VALUE = 2' > app.py")
WANTS_TWO = bash("echo 'grep -q 2 app.py' > test_two.sh")
SCRIPTS = {
    "coder-first": ([TWO, SUBMIT], [WANTS_TWO, TESTED]),
    "tester-first": ([TWO, SUBMIT], [WANTS_TWO, TESTED]),
    "clash": (
        [
            bash("echo 'VALUE = 2' > app.py; echo 'test -s app.py' > test_two.sh"),
            SUBMIT,
            SUBMIT,
            bash("sed -i '/^[<=>]/d' test_two.sh"),
            SUBMIT,
        ],
        [
            bash("echo true > test_two.sh; echo 'VALUE = 2' > app.py"),
            TESTED,
            bash("git checkout app.py"),
            TESTED,
            WANTS_TWO,
            TESTED,
        ],
    ),
    "disagree": (
        [bash("echo 'VALUE = 3' > app.py"), SUBMIT, bash("sed -i s/2/3/ test_two.sh"), SUBMIT],
        [WANTS_TWO, TESTED],
    ),
    "hole": ([TWO, SUBMIT], [call("give_up", reason="Nothing to test.")]),
}


def tree(scenario, task):
    return scenario.repo.git("rev-parse", f"{scenario.branch(task)}^{{tree}}")


@pytest.mark.slow
def test_a_run_with_a_tester(scenario, model):
    def in_order(request):
        first = {
            ("coder-first", "tester"): "coder-first",
            ("tester-first", "coder"): "tester-first+tester",
        }
        if other := first.get((request.brief, request.role)):
            wait_for(lambda: any(s["task"] == other for s in scenario.events("change.submitted")))

    team(scenario, SCRIPTS, in_order)
    status = scenario.run(code=3, limits={"concurrency": 1})

    views = {task["id"]: task for task in status["tasks"]}
    assert statuses(status) == dict.fromkeys(SCRIPTS, "done") | {"disagree": "waiting"}
    assert sum(task["spent"]["tokens"] for task in views.values()) == status["spent"]["tokens"]
    assert tree(scenario, "coder-first") == tree(scenario, "tester-first")
    assert scenario.delivered("test_two.sh", "coder-first") == "grep -q 2 app.py\n"
    assert not any("VALUE = 2" in request.text for request in model.of("tester", "coder-first"))
    assert "rebuilt" not in model.of("tester", "coder-first")[-1].text
    assert "VALUE must be 2." in model.of("reviewer", "coder-first")[0].text

    told = model.of("tester", "clash")[-1].text
    assert "these are not: app.py" in told and "Your tests pass although" in told
    assert "Conflict markers remain" in model.of("coder", "clash")[-1].text
    assert scenario.delivered("test_two.sh", "clash") == "test -s app.py\ngrep -q 2 app.py\n"
    assert "wrote the same lines of test_two.sh" in views["clash"]["flags"][0]

    assert "a tester wrote tests" in model.of("coder", "disagree")[2].text
    assert "The tests as it wrote them fail" in card(scenario, asked(status)["disagree"])
    assert scenario.branch("disagree") not in scenario.repo.git("branch")

    assert (views["hole"]["tester"], scenario.repo.files(scenario.branch("hole"))) == (
        "shelved",
        ["app.py", "test_old.sh"],
    )
    assert "The tester left no tests. The tester gave up: Nothing" in views["hole"]["flags"][0]
    assert "4 of 5 tasks done" in scenario.report()
    assert "is a tester" in scenario.cli("retry", scenario.id, "hole+tester", code=2).stderr
    assert_replays(scenario.cli, scenario.id)
    scenario.cli("bottle", scenario.id, "clash", bottle := scenario.config.with_suffix(".bottle"))
    assert replay(bottle).same
    scenario.cli("bottle", scenario.id, "clash+tester", bottle := bottle.with_stem("tester"))
    assert replay(bottle).same
