"""Sign in to a ChatGPT subscription, for `openai-codex:` models."""

import subprocess
from typing import Annotated

from typer import Exit, Option

from nightcrew.cli.arguments import Subscription, check_is_chatgpt
from nightcrew.cli.terminal import say
from nightcrew.host import chatgpt_login
from nightcrew.host.home import Home
from nightcrew.host.python import module_command


def command(
    provider: Subscription,
    device: Annotated[
        bool, Option("--device", help="Show a code to enter in a browser on any machine.")
    ] = False,
) -> None:
    check_is_chatgpt(provider, "login")
    home, way = Home.from_environment(), "device" if device else "browser"
    if code := subprocess.call(module_command("activities.providers.chatgpt_sign_in", way)):
        raise Exit(code)
    say(f"Signed in. The tokens are in {chatgpt_login.path(home)}, which only you can read.")
