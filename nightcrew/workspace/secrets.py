"""The secrets that a run's commands could come across on this machine."""

from collections.abc import Mapping
from contextlib import suppress

from nightcrew.core.errors import BadInput
from nightcrew.core.redaction import Secrets, in_file, in_variables
from nightcrew.core.state.pins import Pins
from nightcrew.host import chatgpt_login
from nightcrew.host.home import Home
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.sandbox.environment import logins
from nightcrew.workspace.setup.copied_files import read_copied


def secrets_of(pins: Pins, variables: Mapping[str, str]) -> Secrets:
    found = [*in_variables(variables, pins.variables), *logins(variables)]
    if chatgpt := chatgpt_login.load(Home.from_environment()):
        found += chatgpt.secrets
    checkout = Repository(pins.settings.repo, variables).path
    for name in pins.settings.sandbox.copy_files:
        with suppress(BadInput):  # Then no workspace has it either.
            content = read_copied(checkout, [name])[name].content
            found += in_file(content.decode(errors="replace"))
    return Secrets(found)
