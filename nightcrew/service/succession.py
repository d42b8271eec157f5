"""The entry point of an upgrade, which a running service starts when its install has changed.

The old code names this module, and the new code runs it, so it cannot move.
"""

from nightcrew.host.home import Home
from nightcrew.service.embedded import control

if __name__ == "__main__":
    control.up(Home.from_environment())
