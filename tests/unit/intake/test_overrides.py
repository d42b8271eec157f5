"""`--model` beside the models that the settings name."""

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Settings
from nightcrew.intake.overrides import overrides_of, with_model

GATEWAY = {"base_url": "http://127.0.0.1:9/v1", "api_key_env": "GATEWAY_KEY"}
MODEL = {"name": "openai-chat:big", "price": {"input": 1, "output": 2}, **GATEWAY}


def models(name, model=MODEL, **more):
    """By role, as they are once they have been through the workflow's input."""
    changed = with_model(Settings(test="true", model=model, **more), name)
    settings = Settings.model_validate_json(changed.model_dump_json(exclude_unset=True))
    return {
        role: [one.model_dump(exclude_none=True) for one in settings.models_for(role)]
        for role in settings.team
    }


def test_the_server_and_the_key_stay_only_within_a_provider_and_the_price_never():
    assert models("openai-chat:small")["coder"] == [{"name": "openai-chat:small", **GATEWAY}]
    assert models("anthropic:other")["reviewer"] == [{"name": "anthropic:other"}]


def test_a_reviewer_and_a_fallback_keep_the_server_that_they_had_from_the_old_model():
    roles = {role: {"model": {"name": f"openai-chat:{role}"}} for role in ("coder", "reviewer")}

    found = models("anthropic:new", MODEL | {"fallback": {"name": "openai-chat:b"}}, roles=roles)

    assert found["coder"] == [{"name": "anthropic:new"}, {"name": "openai-chat:b", **GATEWAY}]
    assert found["reviewer"] == [{"name": "openai-chat:reviewer", **GATEWAY}]


def test_a_roles_key_is_not_sent_to_the_new_provider_and_its_effort_follows():
    roles = {"reviewer": {"model": {"api_key_env": "OWN"}}, "tester": {"model": {"effort": "low"}}}

    found = models("anthropic:new", roles=roles)

    assert found["reviewer"][0]["name"] == "openai-chat:big"
    assert found["tester"] == [{"name": "anthropic:new", "effort": "low"}]


@pytest.mark.parametrize(("name", "then"), [("claude-agent:b", "pause"), ("anthropic:b", "wait")])
def test_the_answer_to_a_usage_limit_stays_with_a_subscription(name, then):
    settings = Settings(test="true", model={"name": "claude-agent:a", "on_usage_limit": "pause"})

    assert with_model(settings, name).on_usage_limit("coder") == then


@pytest.mark.parametrize(
    ("name", "cause"), [("", "model"), ("big", "provider:model"), ("antropic:x", "anthropic")]
)
def test_a_bad_name_is_refused(name, cause):
    with pytest.raises(BadInput, match=cause):
        models(overrides_of(model=name).model)
