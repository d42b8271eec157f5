"""Agents act on whole replies, and on what is true now."""

import pytest

from tests.support.approvals import coders
from tests.support.model_server import SUBMIT, Say, bash, call
from tests.support.soak import first_in_ci

TWICE = {"attempts": 2, "backoff": "0.01s"}


@pytest.mark.parametrize(
    ("provider", "reason"),
    [("openai-chat", "server_timeout"), ("anthropic", "overloaded"), ("openai", "max_messages")],
)
def test_no_call_runs_of_a_reply_that_stopped_for_an_unknown_reason(scenario, provider, reason):
    half = Say(bash("rm app.py").calls, finish=reason)
    scenario.settings["model"] = scenario.model.settings(provider)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANTHROPIC_API_KEY", "key")
        task = scenario.play(half, retry=TWICE)
    assert task["status"] == "shelved" and task["spent"]["tokens"]
    assert not scenario.events("tool.finished")
    assert reason in task["reason"] or provider == "openai"


def test_a_local_servers_finish_reason_for_a_whole_reply_is_taken(scenario):
    assert scenario.play(Say(bash("date > a").calls, finish="eos"), SUBMIT)["status"] == "done"


@pytest.mark.parametrize(
    ("summary", "said"),
    [
        (Say(text="I", finish="length"), "was cut off"),
        (Say(text=" "), "was empty"),
    ],
)
def test_a_summary_that_is_not_whole_is_a_failed_call(scenario, model, summary, said):
    model.respond = lambda r: summary if r.role == "summary" else bash(f"seq {3000 + r.turn}")
    (task,) = scenario.run(code=1, limits={"context_tokens": 6_000}, retry=TWICE)["tasks"]
    assert task["status"] == "shelved" and said in task["reason"]
    assert (
        len(model.of("summary")) == 2 and not scenario.state().tasks["job"].agents.conversations > 1
    )


def test_the_reviewer_sees_the_question_that_a_steer_answers_and_the_summary(scenario):
    done = call("submit", summary="Sort by name")
    scenario.play(call("give_up", reason="By name (A) or by date (B)?"), bash("date > a"), done)
    scenario.cli("steer", scenario.id, "job", "A")
    scenario.wait()
    told = scenario.told("reviewer")
    assert told.index("By name (A) or by date (B)?") < told.index("<maintainer>\nA\n")
    assert "<coder_summary>\nSort by name\n" in told


@pytest.mark.parametrize(
    ("change", "news"),
    [
        ({"sandbox": {"allow_hosts": ["packages.test"]}}, "only these hosts"),
        ({"timeouts": {"command": "7m"}}, "killed after 7m"),
        ({"limits": {"review_rounds": 3}}, None),
    ],
)
def test_the_coder_is_told_of_settings_that_were_reloaded(scenario, change, news):
    scenario.play(call("give_up", reason="I have no network."))
    scenario.configure(**change)
    scenario.cli("retry", scenario.id, "job", "--reload-config")
    scenario.wait(code=1)
    _, changed, now = scenario.told().partition("has changed the settings")
    assert news in now if news else not changed


@pytest.mark.parametrize("deliver", first_in_ci(["branch", "merge"]))
def test_a_task_that_is_added_starts_from_the_base_as_it_is_now(scenario, repo, model, deliver):
    model.respond = coders()
    code = 3 if deliver == "merge" else 0
    scenario.run(code=code, deliver=deliver)
    repo.commit({"later.py": "LATER = 1\n"})
    scenario.cli("add", scenario.id, "more")
    scenario.wait(code=code)
    assert repo.git("rev-parse", f"{scenario.branch('more')}^") == repo.git("rev-parse", "main")
