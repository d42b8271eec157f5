"""What a provider's prompt cache saves, by the rules that it documents."""

import pytest

from tests.support.direct import Talk
from tests.support.model_server import Say, bash
from tests.support.prompt_cache import PromptCache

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
