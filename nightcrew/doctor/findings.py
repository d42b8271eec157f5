"""What `doctor` finds, and the fix that each finding calls for."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from nightcrew.core.limits.spend import Spend, format_usd
from nightcrew.core.models.prices import priced
from nightcrew.core.settings import Settings
from nightcrew.core.state.events import Fault
from nightcrew.core.state.pins import Model, Pins
from nightcrew.core.values import TolerantValue

Subject = Literal[
    "worker", "sandbox", "key", "price", "model", "github", "mcp", "commands", "setup", "tests"
]
# As a command that was pasted from a page or a document may hold.
_SPECIAL_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")


class DoctorInput(TolerantValue):
    """The input of the `Doctor` workflow."""

    id: str
    """The workflow's id, under which the embedded service holds its variables."""
    pins: Pins


class Check(TolerantValue):
    name: Subject
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str | None = None
    output: str | None = None
    """The end of what a command printed."""


class Mistake(NamedTuple):
    """What a look at the settings shows, with nothing run."""

    what: str
    fix: str
    certain: bool = False
    """Whether a run is sure to fail by it."""

    def __str__(self) -> str:
        return f"{self.what} {self.fix}"


class Findings(TolerantValue):
    checks: tuple[Check, ...] = ()
    spent: Spend = Spend()

    @property
    def ok(self) -> bool:
        return not any(check.status == "failed" for check in self.checks)

    def failed(self, name: Subject) -> bool:
        return any((check.name, check.status) == (name, "failed") for check in self.checks)

    def __add__(self, more: "Findings") -> "Findings":
        return Findings(checks=self.checks + more.checks, spent=self.spent + more.spent)


def found(*checks: Check) -> Findings:
    return Findings(checks=checks)


def passed(name: Subject, detail: str) -> Check:
    return Check(name=name, status="ok", detail=detail)


def failed(name: Subject, detail: str, fix: str, output: str | None = None) -> Check:
    return Check(name=name, status="failed", detail=detail, fix=fix, output=output)


def warning(name: Subject, detail: str, fix: str) -> Check:
    return Check(name=name, status="warning", detail=detail, fix=fix)


def skipped(name: Subject, detail: str) -> Check:
    return Check(name=name, status="skipped", detail=detail)


def special_spaces(settings: Settings) -> Iterator[Mistake]:
    """Not certain, since one may be meant, inside quotes."""
    commands = {"`setup`": settings.setup, "`test`": settings.test}
    commands |= {f"`test` of task `{task.id}`": task.test for task in settings.tasks}
    for effect in settings.effects:
        own = {"run": effect.run, "query": effect.query, "undo": effect.undo}
        commands |= {f"`{key}` of effect `{effect.name}`": own[key] for key in own}
    for setting, command in commands.items():
        if found := _SPECIAL_SPACE.search(command or ""):
            yield Mistake(
                f"{setting} holds an invisible special space (U+{ord(found[0]):04X}) at character "
                f"{found.start() + 1}, which the shell takes for part of a word.",
                "Take it out, or type a plain space in its place.",
            )


def distinct_models(pins: Pins) -> list[Model]:
    return list({(m.name, m.endpoint, m.api_key_env): m for m in pins.all_models}.values())


def check_price(model: Model) -> Check:
    if not model.priced:
        return warning(
            "price",
            f"The price of {model.name} is unknown, so no `usd` budget limits it.",
            "Set `price = { input = 3.0, output = 15.0 }` for it, in USD per million tokens.",
        )
    # Asked of a small call, since some providers charge more for a long one.
    calls = (Spend(input_tokens=1_000), Spend(output_tokens=1_000))
    input, output = (format_usd(priced(model, call).usd * 1_000) for call in calls)
    return passed("price", f"{model.label}: {input} in and {output} out, per million tokens.")


_MODEL_FIXES: dict[Fault, str] = {
    "account": "Check the key and its credit, the model's `name`, and `base_url`.",
    "rate_limit": "Try again later, or raise the account's rate limit.",
    "overflow": "Lower `max_output_tokens`, or give the server a larger context.",
    "permanent": "Check that the server accepts tools, and this `max_output_tokens`.",
}


def fix_for_model(fault: Fault) -> str:
    return _MODEL_FIXES.get(fault, "Check that the server is up at `base_url`, and try again.")


_OFFLINE = (
    r"ENOTFOUND|EAI_AGAIN|ENETUNREACH|Network is unreachable|[Cc]ould(?: not|n't) resolve"
    r"|failure in name resolution|Name or service not known|dns error|dial tcp: lookup"
)
_NOT_FOUND = r"command not found|: not found$|^\S*sh: .*No such file or directory$"
_SETUP_SYMPTOMS = {
    _NOT_FOUND: "Install the missing program, and run this from a shell that has it on PATH.",
    r"ensurepip is not available": "Install Python's venv module: on Debian, python3-venv.",
    r"manage-package-manager-versions": (
        "pnpm could not switch to the version in `packageManager`. Install that version."
    ),
    r"\b(401|403|E401|E403)\b|Unauthorized": (
        "If the package index needs a token, name its variable in `sandbox.setup_secrets`."
    ),
    r"\bE404\b|FETCH_404|No matching distribution": (
        "The package index lacks what is named. For another index, export its variable, such as "
        "PIP_INDEX_URL or NPM_CONFIG_REGISTRY."
    ),
    _OFFLINE: "Check the network. `setup` gets your proxy and package-index variables.",
    r"Read-only file system|EROFS": "Install into the workspace, such as into a `.venv`.",
    r"requires a different Python|EBADENGINE|UNSUPPORTED_ENGINE|requires go >=|requires rustc": (
        "Put the version of the toolchain that the project asks for first on PATH."
    ),
}
NO_TEST_RAN = (
    "Have `test` find the tests, and give them what they skip for want of. If there are none, "
    'write `test = "true"`.'
)
_TEST_SYMPTOMS = {
    _NOT_FOUND: "Have `setup` install the missing program, or put it on PATH.",
    r"ModuleNotFoundError|No module named|Cannot find (module|package)": (
        "Have `setup` install the missing package. Your own environment is not copied."
    ),
    r"no tests ran|No test files found|No tests found": NO_TEST_RAN,
    _OFFLINE: (
        "Tests have no network. Download in `setup`, or name the host in `sandbox.allow_hosts`."
    ),
    r"ECONNREFUSED|[Cc]onnection refused": (
        "If the tests use a server on this machine, name its port in `sandbox.forward_ports`."
    ),
    r"Read-only file system|EROFS": "Tests can write only to the workspace, /tmp and their home.",
}


def fix_for_setup(output: str, timed_out: bool) -> str:
    if timed_out:
        return "Raise `timeouts.setup`, or take out what waits for an answer."
    return _by_symptom(_SETUP_SYMPTOMS, output) or (
        "Mend `setup`. It runs on a clean copy of the base commit: name any untracked file that "
        "it needs in `sandbox.copy_files`, and any token in `sandbox.setup_secrets`."
    )


def fix_for_tests(output: str, timed_out: bool, junit: bool = False) -> str:
    if timed_out:
        return "Raise `timeouts.test`, run fewer tests, or turn off the runner's watch mode."
    tolerated = (
        "Known failures are tolerated only in a report at `tests.junit` that shows passes too, "
        "and if they keep nothing from running, as with `-x` or a step after `&&`."
        if junit
        else "Or name a JUnit report of theirs in `tests.junit`, so that only new failures count."
    )
    return _by_symptom(_TEST_SYMPTOMS, output) or f"Mend the tests, or narrow `test`. {tolerated}"


def _by_symptom(fixes: dict[str, str], output: str) -> str | None:
    return next((fix for sign, fix in fixes.items() if re.search(sign, output, re.MULTILINE)), None)
