"""What a command holds while it runs."""

from nightcrew.cli.terminal import say
from nightcrew.service.session import BaseSession


class Session(BaseSession):
    via = "cli"
    fresh = True

    def warn(self, message: str) -> None:
        say(message, "yellow")
