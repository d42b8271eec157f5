"""An eval's tasks, and scripted replies for them."""

from tests.support.cli import write_toml

FIX = "echo 'VALUE = 2' > app.py"

HIDDEN = {"files": "hidden", "test": "checks/value.sh"}


def task(id="job", **more):
    return {"id": id, "commit": "main", "brief": id, "hidden": HIDDEN} | more


def script(folder, **commands):
    submit = {"tool": "submit", "summary": "Set VALUE to 2"}
    coder = [
        {"task": id, "calls": [{"tool": "bash", "command": command}, submit]}
        for id, command in commands.items()
    ]
    reviewer = [{"calls": [{"tool": "verdict", "accept": True, "findings": []}]}]
    write_toml(folder / "replies.toml", {"coder": coder, "reviewer": reviewer})
