"""Waiting for a subscription's usage limit to reset, and the other answers to it."""

import os
import time
from datetime import datetime, timedelta

import pytest

from tests.support.cli import Scenario, tasks, wait_for
from tests.support.subscriptions import limited


@pytest.fixture
def scenario(own_scenario, chatgpt, model):
    """A limit is shared by the runs of a home, so each test has its own."""
    os.environ.update(chatgpt.env)
    chatgpt.sign_in(own_scenario.cli.home)
    own_scenario.configure(model=model.settings("openai-codex"))
    return own_scenario


@pytest.fixture
def resets(model):
    """Move `resets[0]` to lift the limit."""
    resets = [int(time.time()) // 60 * 60 + 3 * 3600]
    limited(model, lambda: resets[0])
    return resets


def held(scenario):
    return [t for t in scenario.status()["tasks"] if "usage limit" in (t["reason"] or "")]


def test_every_task_on_the_login_waits_and_none_falls_back_unasked(scenario, model, resets):
    with_fallback = model.settings("openai-codex", fallback=model.settings())
    scenario.start(model=with_fallback, notify={"urls_env": "URLS"}, env={"URLS": "syslog://"})
    wait_for(lambda: held(scenario))
    other = Scenario(scenario.cli, scenario.repo, model)
    other.start(model=with_fallback, tasks=tasks("one", "two"))
    wait_for(lambda: len(held(other)) == 2)

    told = f"ChatGPT usage limit: resumes at {datetime.fromtimestamp(resets[0]):%H:%M}."
    status = other.status()
    assert (status["status"], status["reason"], len(model.requests)) == ("running", told, 1)
    assert abs(datetime.fromisoformat(status["resumes_at"]).timestamp() - resets[0]) < 5
    assert told in scenario.cli("status", scenario.id).stdout and told in scenario.report()
    wait_for(lambda: scenario.events("run.notified"))

    resets[0] = 0
    scenario.cli("resume", scenario.id)
    assert scenario.wait()["reason"] is None
    other.cli("steer", other.id, "one", "Look again, without waiting five minutes for that.")
    other.wait()
    assert not [step for step in scenario.events("step.started") if step.get("fallback")]


def test_fallback_goes_on_with_the_other_model_and_bills_only_that(scenario, model, resets):
    paid = model.settings(price={"input": 1, "output": 1})
    settings = model.settings("openai-codex", fallback=paid, on_usage_limit="fallback")

    spent = scenario.run(model=settings, roles={"reviewer": {"model": paid}})["spent"]

    assert [request.answer.status for request in model.requests] == [429, 200, 200, 200]
    assert spent["usd"] > 0 and spent["equivalent_usd"] == 0


@pytest.mark.slow
def test_a_limit_on_one_model_holds_up_no_other(scenario, model):
    limited(
        model, lambda: int(time.time()) + 3600, when=lambda request: b"gpt-6.1-sol" in request.body
    )
    smaller = {"name": "openai-codex:gpt-5.6-luna"}
    settings = model.settings("openai-codex", fallback=smaller, on_usage_limit="fallback")

    scenario.run(model=settings, roles={"reviewer": {"model": smaller}})

    assert [request.answer.status for request in model.requests] == [429, 200, 200, 200]


@pytest.mark.slow
def test_pause_waits_for_a_person_and_resume_tries_again(scenario, model, resets):
    resets[0] += 3 * 86_400
    day = datetime.fromtimestamp(resets[0])

    status = scenario.run(code=3, model=model.settings("openai-codex", on_usage_limit="pause"))

    assert status["status"] == "paused" and f"resets at {day:%H:%M on %a}" in status["reason"]
    scenario.cli("resume", scenario.id)
    wait_for(lambda: len(scenario.events("run.paused")) == 2)
    resets[0] = 0
    scenario.cli("resume", scenario.id)
    scenario.wait()
    scenario.cli.settle()
    assert scenario.cli.json("replay", scenario.id)["same"]


@pytest.mark.slow
def test_the_wait_ends_at_the_curfew(scenario, resets):
    curfew = datetime.now() + timedelta(seconds=20)

    status = scenario.run(code=3, timeouts={"curfew": f"{curfew:%H:%M:%S}"})

    assert "curfew" in status["reason"] and status["tasks"][0]["status"] == "working"
    assert "will pause at its curfew" in scenario.events("task.held")[0]["detail"]


CODEX, KEYED = {"name": "openai-codex:gpt-6.1-sol"}, {"name": "openai:gpt-6.1-sol"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": KEYED | {"on_usage_limit": "wait"}}, "is for a `claude-agent:`"),
        ({"model": CODEX | {"on_usage_limit": "fallback"}}, "needs a model to fall back on"),
        (
            {"model": CODEX, "roles": {"reviewer": {"model": KEYED | {"on_usage_limit": "pause"}}}},
            "`roles.reviewer.model.on_usage_limit` is for",
        ),
        ({"model": CODEX | {"max_output_tokens": 9_000}}, "takes no `max_output_tokens`"),
        ({"model": CODEX | {"context_window": 10**6}}, "of at most 272,000"),
        ({"model": CODEX | {"base_url": "https://example.invalid"}}, "takes no `base_url`"),
        ({"model": {"name": "claude-agent:opus", "api_key_env": "K"}}, "takes no `api_key_env`"),
    ],
)
def test_a_setting_that_could_only_be_ignored_is_refused(own_scenario, settings, cause):
    config = own_scenario.configure(**settings)

    assert cause in own_scenario.cli("run", "--config", config, code=2).stderr
