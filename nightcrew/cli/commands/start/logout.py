"""Delete the tokens that `login` stored."""

from nightcrew.cli.arguments import Subscription, check_is_chatgpt
from nightcrew.cli.terminal import say
from nightcrew.host import chatgpt_login
from nightcrew.host.home import Home


def command(provider: Subscription) -> None:
    check_is_chatgpt(provider, "logout")
    removed = chatgpt_login.remove(Home.from_environment())
    say("Signed out of ChatGPT." if removed else "nightcrew was not signed in to ChatGPT.")
