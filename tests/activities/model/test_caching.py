"""What a provider's prompt cache saves, by the rules that it documents."""

import json

import pytest

from nightcrew.core.fold import agents
from tests.support.cli import tasks
from tests.support.direct import Talk
from tests.support.model_server import SUBMIT, Say, bash, plays
from tests.support.prompt_cache import PromptCache
from tests.support.replays import assert_replays

each_with_breakpoints = pytest.mark.parametrize("provider", ["anthropic", "openai", "openrouter"])


def read_by_a_turn(cache, talk):
    talk.turn(bash("ls"), result=f"Result {len(talk.transcript.messages) // 2}.")
    return cache.use(talk.request)[0]


@each_with_breakpoints
def test_a_task_reads_the_prefix_that_another_wrote_and_then_its_own_conversation(model, provider):
    cache, one, other = PromptCache(), Talk(model, provider, "One."), Talk(model, provider, "Two.")

    assert read_by_a_turn(cache, one) == ""
    shared = read_by_a_turn(cache, other)
    assert "read_file" in shared and "You are the coder." in shared and "Two." not in shared
    assert "Two." in read_by_a_turn(cache, other)
    assert "Result 1." in read_by_a_turn(cache, other)


@each_with_breakpoints
@pytest.mark.parametrize("long_cache", [False, True])
def test_the_long_cache_outlives_twenty_minutes_of_tests(model, provider, long_cache):
    cache, talk = PromptCache(), Talk(model, provider, options={"long_cache": long_cache})
    read_by_a_turn(cache, talk)

    cache.now += 20 * 60

    kept = "Do the task." in read_by_a_turn(cache, talk)
    assert kept == (long_cache or provider == "openai")  # Its usual cache lasts half an hour.


@each_with_breakpoints
def test_a_summary_pays_for_no_cache(model, provider):
    talk = Talk(model, provider, options={"summary": True})
    talk.turn(Say(text="So far."))

    assert PromptCache().use(talk.request) == ("", False)


@pytest.mark.parametrize("provider", ["openai-chat", "ollama", "google"])
def test_a_server_that_caches_by_itself_is_sent_the_same_prefix_and_no_field(model, provider):
    bodies = []
    for brief in ("One.", "Two."):
        Talk(model, provider, brief).turn(bash("ls"))
        bodies.append(model.requests[-1].body.replace(brief.encode(), b""))

    assert bodies[0] == bodies[1] and b"cache" not in bodies[0]


def test_a_run_with_slow_tests_asks_for_the_long_cache_and_pays_for_it(
    scenario, model, monkeypatch
):
    monkeypatch.setattr(agents, "SLOW", 0)
    model.respond = plays(Say([*bash("touch new").calls, *SUBMIT.calls], writes_cache=True))

    scenario.run(model=model.settings("anthropic"))

    first, cached = model.requests[0], model.requests[0].input_tokens // 2
    usd = (0.3 * cached + 6 * (first.input_tokens - cached) + 15 * model.OUTPUT_TOKENS) / 1e6
    assert json.loads(first.body)["cache_control"]["ttl"] == "1h"
    assert scenario.events("model.replied")[0]["spend"]["usd"] == pytest.approx(usd)
    most = next(e["reserved"] for e in scenario.events("step.started") if e.get("model"))
    assert most["usd"] == pytest.approx((6 * most["input_tokens"] + 15 * 32_000) / 1e6)
    monkeypatch.undo()
    assert_replays(scenario.cli, scenario.id)


@pytest.mark.slow
def test_each_role_has_one_cache_key_for_all_of_a_runs_tasks(scenario, model):
    scenario.run(model=model.settings("openai"), tasks=tasks("one", "other"))

    keys = {(r.role, json.loads(r.body)["prompt_cache_key"]) for r in model.requests}
    assert len(keys) == len({key for _, key in keys}) == 2
