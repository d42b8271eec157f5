"""What a model can do, by its name.

pydantic-ai knows this too, but takes over a second to import, so only a worker loads it. A test
holds these patterns to its profiles.
"""

import re

_THINKS = re.compile(
    r"claude-(haiku|sonnet|opus|fable|mythos)-[45]|gpt-[56]|o[134]\b"
    r"|gemini-(2\.5|[34]|helium)"
)
_OFTEN_THINKS = re.compile(r"think|reason|deepseek|qwen3|qwq|gpt-oss|kimi|glm|grok|minimax")
_NEVER_THINKS = re.compile(
    r"claude-(2|3(?![-.]7))|gpt-(3|4|5-chat)|chatgpt|o1-mini|gemini-(1|2\.0)"
)
_SPECIALISED = re.compile(r"-(chat|image|tts|audio|live|realtime|search|transcribe)\b")
_SEES = re.compile(
    r"claude-(?!2)|gpt-(4o|4\.1|4-turbo(?!-preview)|[56])|o[134](?!-mini)|o4-mini|gemini-"
    r"|gemma-?(3(?!n|[:-]1b|[:-]270m)|4)|llama-?4|llava|pixtral|grok-4|.*(vision|vl\b)"
)
_TEXT_ONLY = re.compile(r"-(tts|audio|realtime|search|transcribe|spark)\b")


def thinks(model: str) -> bool | None:
    """None if that is not known."""
    name = _bare(model)
    if _NEVER_THINKS.match(name):
        return False
    return True if _THINKS.match(name) and not _SPECIALISED.search(name) else None


def may_think(model: str) -> bool:
    """Also true of open models that think unless their server turns that off."""
    return bool(thinks(model) or _OFTEN_THINKS.search(_bare(model)))


def takes_images(model: str) -> bool:
    """False if that is not known."""
    name = _bare(model)
    return bool(_SEES.match(name)) and not _TEXT_ONLY.search(name)


def is_claude(model: str) -> bool:
    return _bare(model).startswith("claude-")


def _bare(model: str) -> str:
    """Without a gateway's prefix, such as `anthropic/`."""
    return model.rpartition("/")[2].lower()
