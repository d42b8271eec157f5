"""Whether a subscription can be used on this machine, and if not, what is missing."""

from nightcrew.host import chatgpt_login, claude_code
from nightcrew.host.home import Home


def check_subscription(provider: str) -> str:
    """Says what is signed in. Raises `Missing`. It calls no model."""
    if provider == "claude-agent":
        return f"Claude Code {claude_code.check()} is signed in."
    chatgpt_login.require(Home.from_environment())
    return "nightcrew is signed in to ChatGPT."
