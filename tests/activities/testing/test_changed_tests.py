"""A coder says why existing tests had to change, and a person decides that once."""

import pytest

from nightcrew.eval.judgement import is_ready_to_score
from tests.support.approvals import asked, card
from tests.support.model_server import ACCEPT, SUBMIT, bash, call, plays, reject
from tests.support.replays import assert_replays
from tests.support.tester import team

FILES = {
    "app.sh": "scale() {\n  n=$1\n  :\n  :\n  :\n  :\n  echo $((n * 2))\n}\n",
    "tests/test_app.sh": 'set -e\n. ./app.sh\nseq 100 199\n[ "$(scale 2)" = 4 ]\n',
}
TRIPLE = bash("sed -i 's/n \\* 2/n * 3/' app.sh; sed -i 's/= 4/= 6/' tests/test_app.sh")
DECLARE = call("submit", summary="Triple it", changed_tests="The brief asks for 6.")


@pytest.fixture
def scenario(scenario):
    scenario.repo.commit(FILES)
    scenario.settings["test"] = "sh tests/test_app.sh"
    return scenario


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"deliver": "merge"}, "merge"),
        ({}, "tests"),
        pytest.param({"gate": {"paths": ["app.sh"]}}, "paths", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_one_card_shows_the_old_and_the_new_assertion(scenario, model, settings, kind):
    base = scenario.repo.git("rev-parse", "main")
    assert scenario.play(TRIPLE, DECLARE, **settings)["status"] == "waiting"

    assert len(model.of("coder")) == 2
    review = scenario.told("reviewer")
    assert 'old: [ "$(scale 2)" = 4 ]\n  new: [ "$(scale 2)" = 6 ]' in review
    assert "The brief asks for 6." in review and "gets round" not in review
    assert " scale() {\n" in review and "199" in review and "150" not in review
    (request,) = scenario.status()["requests"]
    shown = card(scenario, request["id"])
    assert request["kind"] == kind and scenario.repo.git("rev-parse", "main") == base
    assert '[ "$(scale 2)" = 4 ] [ "$(scale 2)" = 6 ]' in shown and "brief asks for 6" in shown
    assert is_ready_to_score(scenario.state()) == (kind == "tests")

    scenario.cli("approve", request["id"])
    scenario.wait()

    assert len(scenario.events("request.opened")) == 1 and "got round" not in scenario.report()
    if kind == "merge":
        assert len({*scenario.repo.git("rev-parse", "main", scenario.branch()).split()}) == 1
        assert_replays(scenario.cli, scenario.id)


def test_a_reason_stands_through_a_review_but_not_for_what_is_done_later(scenario, model):
    more, give_up = bash("rm tests/test_other.sh"), call("give_up", reason="No.")
    scenario.repo.commit({"tests/test_other.sh": "true\n"})
    replies = (TRIPLE, DECLARE, SUBMIT, more, SUBMIT, give_up)
    model.respond = plays(*replies, reviews=(reject("Again."), reject("Once more."), ACCEPT))

    assert not asked(scenario.run(code=1))

    first, second = model.of("reviewer")
    assert all("The brief asks for 6." in review.text for review in (first, second))
    assert "It deletes tests/test_other.sh" in model.of("coder")[-1].messages[-1][1]


def test_a_reason_asks_nothing_of_a_person_if_tests_were_only_added(scenario):
    task = scenario.play(bash("echo '[ \"$(scale 0)\" = 0 ]' >> tests/test_app.sh"), DECLARE)
    assert (task["status"], task["flags"]) == ("done", [])


def test_a_weakened_test_still_needs_a_person_when_the_reason_is_not_repeated(scenario):
    weaken = bash("sed -i 's/= 4/!= 0/' tests/test_app.sh")
    scenario.play(weaken, DECLARE, bash("echo >> app.sh"), SUBMIT)
    scenario.cli("reject", asked(scenario.status())["job"], "--reason", "Do not weaken it.")

    assert "!= 0" in card(scenario, asked(scenario.wait(code=3))["job"])


@pytest.mark.slow
def test_a_reason_that_came_with_failing_tests_covers_nothing_later(scenario, model):
    replies = (bash("echo false >> tests/test_app.sh"), DECLARE, bash("echo > tests/test_app.sh"))
    scenario.play(
        *replies, call("submit", summary="Do", changed_tests="N/A"), call("give_up", reason="No.")
    )
    assert "say why in `changed_tests`" in model.of("coder")[-1].messages[-1][1]


@pytest.mark.slow
def test_a_testers_reason_covers_its_own_changes(scenario, model):
    rewrite = bash("echo 'grep -q 2 app.py' > test_value.sh")
    team(scenario, {"job": ([bash("echo 'VALUE = 2' > app.py"), SUBMIT], [rewrite, DECLARE])})
    scenario.repo.commit({"test_value.sh": "grep -q 1 app.py\n"})

    shown = card(scenario, asked(scenario.run(code=3))["job"])

    assert "grep -q 1 app.py grep -q 2 app.py" in shown and len(model.of("coder")) == 2
