"""Stop the embedded service. Runs lose nothing, and continue when it next starts."""

from nightcrew.cli.terminal import say
from nightcrew.host.home import Home
from nightcrew.service.embedded import control


def command() -> None:
    was_up = control.down(Home.from_environment())
    say("The service is down." if was_up else "The service was not running.")
