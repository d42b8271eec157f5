"""The command that the report names for a shelved task is typed as printed, and finishes it."""

import shlex

import pytest

from tests.support.approvals import asked
from tests.support.model_server import ACCEPT, SUBMIT, bash, call, plays, reject
from tests.support.site import served_here

WRITE = bash("echo new > new.txt")
pytestmark = pytest.mark.slow


def follow_advice(scenario, says, code=0, **mended):
    command = scenario.status()["tasks"][0]["next"]
    with served_here(scenario.cli.home) as site:
        shelf = site.get("/shelf").text
    for shown in (scenario.report(), scenario.cli("status", scenario.id).stdout, shelf):
        assert command in shown
        assert says in shown
    scenario.configure(**mended)
    for part in command.replace('"..."', '"Go on."').split(" && "):
        scenario.cli(*shlex.split(part)[1:])
    scenario.wait(code=code)
    return command.replace(scenario.id, "RUN")


@pytest.mark.parametrize("stuck", [call("give_up", reason="No."), bash("true")])
def test_a_coder_that_gave_up_or_stalled_is_steered(scenario, model, stuck):
    def respond(request):
        if request.role == "reviewer":
            return ACCEPT
        if "Go on." not in request.text:
            return stuck
        return WRITE if request.messages[-1][0] == "user" else SUBMIT

    model.respond = respond
    scenario.run(code=1)

    assert follow_advice(scenario, "the coder") == 'nightcrew steer RUN job "..."'


def test_a_change_that_was_rejected_for_good_is_steered(scenario, model):
    model.respond = plays(WRITE, SUBMIT, bash("echo other > new.txt"), SUBMIT)
    request = asked(scenario.run(code=3, deliver="merge"))["job"]
    scenario.cli("reject", request, "--reason", "No.", "--final")
    scenario.wait(code=1)

    assert "steer" in follow_advice(scenario, "what you want instead", code=3)
    assert asked(scenario.status())["job"] != request


def test_spent_rounds_need_only_a_retry(scenario, model):
    model.respond = plays(
        WRITE, SUBMIT, bash("echo 2 > 2"), SUBMIT, reviews=[reject("No."), ACCEPT]
    )
    scenario.run(code=1, limits={"review_rounds": 1})

    assert follow_advice(scenario, "as many rounds again") == "nightcrew retry RUN job"


@pytest.mark.parametrize(
    ("settings", "says", "mended"),
    [
        *(
            (
                {key: "fallocate -l 80M x", "sandbox": {"disk": "20MB"}},
                "raise sandbox.disk",
                {key: "true", "sandbox": {}},
            )
            for key in ("setup", "test")
        ),
        ({"setup": "false"}, "mend `setup`", {"setup": "true"}),
        ({"limits": {"tokens_per_minute": 10}}, "raise limits.tokens_per_minute", {"limits": {}}),
        (
            {"test": "sleep 1", "timeouts": {"test": "0.2s"}},
            "raise timeouts.test",
            {"timeouts": {}},
        ),
    ],
)
def test_a_setting_is_named_and_reloaded(scenario, settings, says, mended):
    scenario.run(code=1, **settings)

    assert follow_advice(scenario, says, **mended) == "nightcrew retry RUN job --reload-config"


@pytest.mark.parametrize(
    ("budget", "says", "mended"),
    [
        ({"turns": 2}, "with 2 turns more", {}),
        ({"task": {"turns": 2}}, "raise budget.task.turns", {"budget": {}}),
    ],
)
def test_a_declined_budget_is_raised(scenario, budget, says, mended):
    [request] = scenario.run(code=3, budget=budget)["requests"]
    scenario.cli("reject", request["id"], "--reason", "Too dear.")
    scenario.wait(code=1)

    follow_advice(scenario, says, **mended)
