"""nightcrew's side of a `ForgeServer`."""

from nightcrew.core.settings import ForgeSettings
from nightcrew.forge.registry import open_forge


def client(server, env=None, max_wait=0, **settings):
    settings = ForgeSettings(**server.settings(**settings))
    return open_forge(settings, server.env if env is None else env, max_wait)


def open_pull(server, forge, branch="topic"):
    if not server.tip("main"):
        server.push("main", {"app.py": "VALUE = 1\n"})
    server.push(branch, {"app.py": "VALUE = 2\n"})
    return forge.open_draft(branch, "main", "Title", "Body")


def states(checks):
    found = {check.name: check.state for check in checks}
    assert len(found) == len(checks)
    return found
