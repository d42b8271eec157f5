"""Record the incidents in this folder again: `python -m tests.incidents.record`.

Each is a real run, on a real service, against the tests' model server. The replies below are
model-written. Record again when a change to what the harness says or decides is intended.
"""

import tempfile
from pathlib import Path

from tests.support.cli import Cli, Repo, Scenario
from tests.support.model_server import (
    ACCEPT,
    ModelServer,
    Say,
    bash,
    call,
    plays,
    refuse,
    reject,
)

FOLDER = Path(__file__).parent
PROJECT = {
    "slugs.sh": "#!/bin/sh\necho \"$1\" | tr 'A-Z' 'a-z'\n",
    "tests/test_slugs.sh": '[ "$(sh slugs.sh Hello)" = hello ]\n',
    "AGENTS.md": "Keep to POSIX sh.\n",
}
SETTINGS = {
    "test": "sh tests/test_slugs.sh",
    "tasks": [{"id": "slugs", "brief": "slugs.sh must turn spaces into hyphens."}],
}
FIX = call("edit_file", path="slugs.sh", old="'A-Z' 'a-z'", new="'A-Z ' 'a-z-'")
SUBMIT = call("submit", summary="Turn spaces into hyphens")
PRICE = {"input": 3, "output": 15}


def stall(scenario):
    """The coder makes the fix, then checks it for ever. It is warned, and shelved."""
    scenario.model.respond = plays(FIX, bash("sh slugs.sh 'Hello World'"))
    scenario.run(code=1, model=scenario.model.settings(price=PRICE))


def rough_run(scenario):
    """An outage, a rate limit, a reply cut off, a bad call, and an overflow that is compacted."""
    coder = iter(
        [
            refuse(529, "Overloaded", type="overloaded_error"),
            refuse(429, "Slow down", {"Retry-After": "0"}, type="rate_limit_error"),
            Say([("bash", {"command": "cat slugs.sh"})], finish="length"),
            call("edit_file", path="slugs.sh"),
            Say(FIX.calls, thinking="`tr` can map the space in the same pass."),
            refuse(400, "prompt is too long", type="invalid_request_error"),
            call("run_tests"),
            SUBMIT,
        ]
    )
    others = {"summary": Say(text="slugs.sh is mended, and not yet tested."), "reviewer": ACCEPT}
    scenario.model.respond = lambda request: others.get(request.role) or next(coder)
    scenario.run(model=scenario.model.settings("anthropic", price=PRICE))


def second_thoughts(scenario):
    """The reviewer sends it back, its budget runs out, and a person rejects the first merge."""
    test = """echo '[ "$(sh slugs.sh "A b")" = a-b ]' >> tests/test_slugs.sh"""
    scenario.model.respond = plays(
        *(FIX, SUBMIT, bash(test), SUBMIT, bash("echo 'Spaces become hyphens.' > NEWS"), SUBMIT),
        reviews=(reject("No test covers a space.", "tests/test_slugs.sh"), ACCEPT),
    )

    def answer(verb, status, *more, code):
        scenario.cli(verb, status["requests"][0]["id"], "--by", "maintainer", *more)
        return scenario.wait(code)

    scenario.run(
        code=3,
        model=scenario.model.settings("openai", price=PRICE),
        deliver="merge",
        budget={"turns": 4},
        effects=[{"name": "announce", "run": "cat NEWS"}],
    )
    scenario.cli("top-up", scenario.id, "--turns", 10, "--by", "maintainer")
    status = answer("reject", scenario.wait(3), "--reason", "Add a line to NEWS.", code=3)
    status = answer("approve", status, code=3)
    answer("approve", status, code=0)


def record(incident, cli, folder):
    name, model = incident.__name__.replace("_", "-"), ModelServer()
    try:
        scenario = Scenario(cli, Repo(folder / name, PROJECT), model)
        scenario.id = name
        scenario.settings |= SETTINGS
        incident(scenario)
        cli("bottle", name, "slugs", FOLDER / f"{name}.json")
    finally:
        model.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="incidents-") as scratch:
        cli = Cli(Path(scratch, "home"))
        try:
            for incident in (stall, rough_run, second_thoughts):
                record(incident, cli, Path(scratch))
        finally:
            cli("down")
