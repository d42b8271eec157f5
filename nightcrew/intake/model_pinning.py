"""Filling the gaps in a model's settings with defaults that suit the model."""

from collections.abc import Mapping
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.core.models.capabilities import is_claude, takes_images, thinks
from nightcrew.core.models.prices import look_up
from nightcrew.core.models.providers import PROVIDERS, is_ollama_cloud
from nightcrew.core.models.script import Script
from nightcrew.core.settings import ModelSettings, Price
from nightcrew.core.state.pins import REQUEST_FORMAT, Model
from nightcrew.core.validation import validate
from nightcrew.intake.documents import read_document
from nightcrew.journal.blobs import Blob

_FREE = Price(input=0, output=0)
_LEAST_THINKING = 1_024
_OUTPUT = 16_000
_OUTPUT_WITH_THINKING = 32_000  # Thinking counts as output. OpenAI advises 25,000 or more.
_OUTPUT_AT_MAX_EFFORT = 64_000


def pin_model(model: ModelSettings, blobs: list[Blob], variables: Mapping[str, str]) -> Model:
    """A script is added to `blobs`."""
    provider, _, name = str(model.name).partition(":")
    usual, script, listing, price = PROVIDERS[provider], None, None, model.price
    if key := next((key for key in usual.refuses if getattr(model, key)), None):
        raise BadInput(f"a `{provider}:` model takes no `{key}`. Take that out.")
    if provider == "scripted":
        blobs.append(_script(name))
        script, endpoint, key, price = blobs[-1].id, usual.endpoint, None, price or _FREE
    else:
        endpoint = model.base_url or usual.endpoint
        key = model.api_key_env or usual.key_env(variables)
        listing = look_up(name, provider, endpoint)
    if provider == "openrouter" and "/" not in name:
        raise BadInput(f"write {model.name} with its maker, as in openrouter:openai/gpt-6.1-sol.")
    if usual.local and not is_ollama_cloud(name, endpoint):
        price = price or _FREE
    thinking = None if script else thinks(name)
    if model.effort and thinking is False:
        raise BadInput(f"{model.name} does not think, so it takes no `effort`. Take that out.")
    published = (listing and listing.context_window) or usual.window
    window = model.context_window or min(
        published, usual.window if usual.subscription else published
    )
    output = model.max_output_tokens or max(min(_output(model, thinking), window // 4), 1)
    if usual.subscription and (window > usual.window or output > _OUTPUT_AT_MAX_EFFORT):
        raise BadInput(
            f"a `{provider}:` model takes a `context_window` of at most {usual.window:,}, and "
            f"replies of at most {_OUTPUT_AT_MAX_EFFORT:,} tokens."
        )
    if output >= window:
        raise BadInput(f"`max_output_tokens` ({output:,}) fills `context_window` ({window:,}).")
    if model.effort and output <= _LEAST_THINKING:
        raise BadInput(f"`effort` needs a `max_output_tokens` of more than {_LEAST_THINKING:,}.")
    thinks_hard = thinking and usual.native and output >= _OUTPUT_WITH_THINKING
    hosted = model.base_url is None and not usual.local
    return Model(
        name=str(model.name),
        endpoint=endpoint,
        circuit=endpoint,
        api_key_env=key,
        needs_key=key is not None and (model.api_key_env is not None or hosted),
        context_window=window,
        max_output_tokens=output,
        price=price,
        price_list=listing.provider if listing and not price else None,
        script=script,
        images=(not script and takes_images(name)) if model.images is None else model.images,
        effort=model.effort or ("high" if thinks_hard else None),
        headers=tuple((model.headers or {}).items()),
        headers_env=tuple((model.headers_env or {}).items()),
        price_step=listing.step if listing and not price else None,
        long_cache=provider == "anthropic" or (provider == "openrouter" and is_claude(name)),
        request_format=REQUEST_FORMAT,
    )


def _output(model: ModelSettings, thinking: bool | None) -> int:
    if model.effort == "max" and thinking:
        return _OUTPUT_AT_MAX_EFFORT
    return _OUTPUT_WITH_THINKING if thinking or model.effort else _OUTPUT


def _script(file: str) -> Blob:
    replies = validate(Script, read_document(Path(file)), file)
    if replies == Script():
        raise BadInput(f"{file} holds no reply. Add [[coder]] and [[reviewer]] tables.")
    return Blob.of(replies.model_dump_json())
