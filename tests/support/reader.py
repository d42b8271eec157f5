"""Running the commands that only read, in this process, which spares each a second of imports."""

import json

from typer.testing import CliRunner

from nightcrew.cli import app
from nightcrew.core.errors import Problem


class Reader:
    def __init__(self, home):
        self.home = home

    def attempt(self, *args):
        return CliRunner().invoke(app, list(map(str, args)), env={"NIGHTCREW_HOME": str(self.home)})

    def bytes(self, *args):
        result = self.attempt(*args)
        if result.exception:
            raise result.exception
        return result.stdout_bytes

    def __call__(self, *args):
        return self.bytes(*args).decode()

    def json(self, *args):
        return json.loads(self(*args, "--json"))

    def refusal(self, *args):
        """What the command would print before it exits 2."""
        result = self.attempt(*args)
        assert isinstance(result.exception, Problem), result.exception or result.output
        assert not result.stdout
        return str(result.exception)


def nodes(tree, **fields):
    """The nodes of `trace --json` that have these fields."""
    own = [tree] if all(tree[name] == value for name, value in fields.items()) else []
    return own + [node for child in tree["children"] for node in nodes(child, **fields)]
