"""Ollama never drops part of a conversation in silence."""

import pytest

from activities.providers import ollama, openai_chat
from tests.support.direct import Talk
from tests.support.model_server import bash

LONG = "A line of a long listing.\n" * 1_000


@pytest.fixture(autouse=True)
def no_server_is_known(monkeypatch):
    """A new server may have the port of an earlier one."""
    monkeypatch.setattr(ollama, "_served", {})


@pytest.mark.parametrize("provider", ["ollama", "openai-chat"])
def test_the_server_is_given_the_whole_window(model, monkeypatch, provider):
    monkeypatch.setattr(openai_chat, "_OLLAMAS_PORT", int(model.url.rpartition(":")[2]))
    talk = Talk(model, provider, name=f"{provider}:qwen3", base_url=f"{model.url}/ollama/v1")

    talk.turn(bash("ls"), result=LONG)
    usage = talk.turn(bash("ls")).usage

    window = talk.model.context_window
    assert (talk.body["model"], talk.request.window) == (f"qwen3:latest-ctx{window}", window)
    assert usage.input_tokens == len(talk.request.body) // 4 > model.ollama.DEFAULT_WINDOW


def test_a_model_whose_own_window_is_enough_is_called_as_it_is(model):
    model.ollama.models["qwen3:latest"] = {"num_ctx": 100_000}
    talk = Talk(model, "ollama")

    talk.turn(bash("ls"))

    assert (talk.body["model"], list(model.ollama.models)) == ("qwen3", ["qwen3:latest"])


def test_a_model_with_a_smaller_window_is_compacted_for_before_it_is_sent_too_much(model):
    model.ollama.trained_window = 8_192

    failed = Talk(model, "ollama", options={"likely_tokens": 6_200}).failure(bash("ls"))
    assert (failed.fault, failed.billed, model.requests) == ("overflow", False, [])

    talk = Talk(model, "ollama", options={"likely_tokens": 6_100})
    assert not talk.turn(bash("ls")).caveat and talk.body["max_tokens"] == 2_048


def test_truncation_by_a_server_that_cannot_be_given_a_window_is_an_overflow(model):
    model.ollama.read_only = True
    talk = Talk(model, "ollama")
    assert "would not set the window" in talk.turn(bash("ls"), result=LONG[:12_000]).caveat[0]
    talk.turn(bash("ls"), result=LONG[:8_000])

    failed = talk.failure(bash("ls"))

    assert failed.fault == "overflow" and "OLLAMA_CONTEXT_LENGTH=64000" in str(failed)


def test_a_variant_that_was_deleted_is_made_again(model):
    talk = Talk(model, "ollama")
    talk.turn(bash("ls"))
    del model.ollama.models[talk.body["model"]]

    assert talk.failure(bash("ls")).fault == "account"
    talk.turn(bash("ls"))
    assert talk.request.window == 64_000


def test_a_model_that_is_missing_or_takes_no_effort_says_so(model):
    model.ollama.thinks = False

    missing = Talk(model, "ollama", name="ollama:absent").failure(bash("ls"))
    effort = Talk(model, "ollama", effort="low").failure(bash("ls"))

    assert (missing.fault, str(missing)) == ("account", "HTTP 404: model 'absent' not found")
    assert effort.fault == "permanent" and "does not support thinking" in str(effort)


def test_a_replay_does_not_reach_the_server(model):
    class Stop(Exception):
        pass

    async def stop(body):
        raise Stop

    with pytest.raises(Stop):
        Talk(model, "ollama", options={"offline": True, "before_send": stop}).turn(bash("ls"))

    assert list(model.ollama.models) == ["qwen3:latest"]
