"""The defaults that a model is pinned with, and the settings that it cannot take."""

from typing import get_args

import pytest
from pydantic_ai.models import KnownModelName
from pydantic_ai.providers import infer_provider_class

from nightcrew.core.errors import BadInput
from nightcrew.core.limits.budgets import RUN_DEFAULTS
from nightcrew.core.limits.spend import Spend
from nightcrew.core.models.capabilities import takes_images, thinks
from nightcrew.core.models.prices import priced, worst_case
from nightcrew.core.settings import Limits, ModelSettings, Settings
from nightcrew.core.settings.limits import Timeouts
from nightcrew.core.state.pins import Pins
from nightcrew.core.validation import validate
from nightcrew.intake.init import MODELS
from tests.support.direct import pinned


def cap(model, **limits):
    settings = Settings.model_construct(limits=Limits(**limits))
    return Pins.model_construct(settings=settings, models={"coder": (model,)}).context_cap("coder")


@pytest.mark.parametrize(
    ("settings", "effort", "output", "images"),
    [
        ({"name": "anthropic:claude-sonnet-5-5"}, "high", 32_000, True),
        ({"name": "anthropic:claude-sonnet-5-5", "effort": "max"}, "max", 64_000, True),
        ({"name": "anthropic:claude-sonnet-5-5", "max_output_tokens": 4_000}, None, 4_000, True),
        ({"name": "openai:gpt-6.1-sol", "images": False}, "high", 32_000, False),
        ({"name": "openai:gpt-4.1"}, None, 16_000, True),
        ({"name": "openai-chat:gpt-5.6-sol"}, None, 32_000, True),
        ({"name": "openai-chat:local"}, None, 16_000, False),
        ({"name": "openai-chat:local", "effort": "max", "images": True}, "max", 32_000, True),
        ({"name": "google:gemini-3.8-flash"}, "high", 32_000, True),
        ({"name": "openrouter:openai/gpt-6.1-sol"}, "high", 32_000, True),
        ({"name": "openrouter:deepseek/deepseek-v4-pro"}, None, 16_000, False),
        ({"name": "ollama:qwen3-vl:8b"}, None, 16_000, True),
    ],
)
def test_the_defaults_suit_the_model(settings, effort, output, images):
    model = pinned(**settings)

    assert (model.effort, model.max_output_tokens, model.images) == (effort, output, images)


def test_what_is_known_of_a_model_agrees_with_pydantic_ai():
    known = [name.split(":", 1) for name in get_args(KnownModelName.__value__) if ":" in name]
    ours = [(p, n) for p, n in known if p in ("anthropic", "openai", "google")]
    chat = [(p, n) for p, n in ours if "image" not in n and "banana" not in n]
    assert len(chat) > 20
    for provider, name in chat:
        profile = infer_provider_class(provider).model_profile(name)
        assert thinks(name) == profile["supports_thinking"], name
        assert takes_images(name) == profile.get("supports_image_input", True), name


def test_no_image_is_sent_to_a_model_that_openrouter_lists_as_taking_none():
    from pydantic_ai.providers._openrouter_input_modalities import OPENROUTER_INPUT_MODALITIES

    blind = [name for name, takes in OPENROUTER_INPUT_MODALITIES.items() if "image" not in takes]

    assert len(blind) > 50 and list(filter(takes_images, blind)) == []


@pytest.mark.parametrize("name", MODELS)
def test_each_model_that_init_picks_is_current_and_fits_the_default_limits(name):
    model = pinned(name=name, effort="max")
    profile = infer_provider_class(model.provider).model_profile(model.model)

    assert model.priced and not profile.get("deprecation")
    assert (
        Limits().concurrency * worst_case(model, cap(model), model.long_cache).usd
        < RUN_DEFAULTS["usd"] / 2
    )
    assert model.max_output_tokens / 50 < Timeouts().model < Timeouts().turn  # Tokens a second.


def test_compaction_comes_before_a_price_step():
    model = pinned(name="openai:gpt-6.1-sol")

    def rate(tokens):
        return priced(model, Spend(input_tokens=tokens)).usd / tokens

    assert rate(cap(model)) == pytest.approx(rate(1_000))
    assert rate(int(cap(model) * 1.1)) > 1.5 * rate(1_000)
    assert cap(model, context_tokens=500_000) == 500_000
    assert cap(pinned(name="anthropic:claude-sonnet-5-5")) == 750_000


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "anthropic:claude-sonnet-5-5"},
        {"name": "openrouter:anthropic/claude-sonnet-5.5"},
        {"name": "openrouter:anthropic/claude-sonnet-5.5:nitro"},
        {"name": "anthropic:own", "price": {"input": 2, "cache_write": 2.5, "output": 10}},
    ],
)
def test_an_hours_cache_is_billed_and_reserved_at_its_own_price(settings):
    model = pinned(**settings, max_output_tokens=1_000)
    written = Spend(input_tokens=100_000, cache_write_tokens=100_000)

    assert priced(model, written).usd == pytest.approx(0.25)
    assert priced(model, written, long_cache=True).usd == pytest.approx(0.4)
    assert worst_case(model, 100_000, long_cache=True).usd == pytest.approx(0.41)


def test_ollama_is_free_and_needs_no_key_unless_the_model_is_in_its_cloud():
    local, cloud = pinned(name="ollama:gpt-oss:20b"), pinned(name="ollama:gpt-oss:120b-cloud")

    assert (local.needs_key, worst_case(local, 1_000).usd, local.priced) == (False, 0, True)
    assert not cloud.priced


def test_geminis_key_has_two_names():
    keys = [pinned(v, name=MODELS[2]).api_key_env for v in ({}, {"GEMINI_API_KEY": "x"})]

    assert keys == ["GOOGLE_API_KEY", "GEMINI_API_KEY"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"name": "openai:gpt-4o", "effort": "low"}, "takes no `effort`"),
        ({"name": "scripted:replies.toml", "effort": "low"}, "takes no `effort`"),
        ({"name": "openrouter:gpt-6.1-sol"}, "with its maker"),
        ({"effort": "extreme"}, "'low', 'medium', 'high' or 'max'"),
        ({"headers": {"Authorization": "s3cr3t"}}, 'headers_env = { Authorization = "VARIABLE" }'),
        ({"headers": {"X-Gate": "Bearer s3cr3t"}}, "looks like a secret"),
        ({"headers": {"X-Team": "a\r\ns3cr3t"}}, "no header may have"),
        ({"headers": {"X-Gate": "$GATE"}}, "Name it in `headers_env`"),
        ({"name": "openai:gpt-6.1-sol", "effort": "low", "max_output_tokens": 900}, "more than"),
        ({"headers": {"Host": "elsewhere"}}, "not a header that can be set"),
        ({"headers_env": {"X-Gate": "Bearer s3cr3t"}}, "name of an environment variable"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(settings, said):
    with pytest.raises(BadInput) as refused:
        pinned(**validate(ModelSettings, settings, "settings").model_dump())

    assert said in str(refused.value) and "s3cr3t" not in str(refused.value)


def test_a_secret_header_is_required_and_is_kept_out_of_errors():
    model, variables = pinned(name="ollama:qwen3", headers_env={"X-Gate": "GATE"}), {}

    assert model.flaw_in(variables) == "GATE is not set for the worker."
    variables["GATE"] = "Bearer s3cr3t"
    assert model.headers_in(variables) == {"X-Gate": "Bearer s3cr3t"}
    assert model.without_secrets("Bad token s3cr3t.", variables) == "Bad token [the key]."


def test_headers_are_inherited_only_for_the_same_server():
    headers = {"headers": {"X-Portkey-Provider": "a"}, "headers_env": {"X-Gate": "GATE"}}
    main = ModelSettings(name="openai-chat:a", base_url="https://a.test/v1", **headers)
    same = ModelSettings(name="openai-chat:b").over(main)
    other = ModelSettings(base_url="https://b.test/v1").over(main)

    assert same.headers_env == main.headers_env and not (other.headers or other.headers_env)
