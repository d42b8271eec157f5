"""The input and the result of the `Doctor` workflow."""

from typing import Literal

from nightcrew.core.limits.spend import Spend
from nightcrew.core.state.pins import Model, Pins
from nightcrew.core.values import TolerantValue

Subject = Literal[
    "worker",
    "sandbox",
    "key",
    "login",
    "price",
    "model",
    "github",
    "gitlab",
    "gitea",
    "mcp",
    "commands",
    "setup",
    "tests",
    "checks",
    "commit",
]
_SHOWN_LINES, _SHOWN_CHARACTERS = 20, 3_000


class DoctorInput(TolerantValue):
    """The input of the `Doctor` workflow."""

    id: str
    """The name under which the embedded service holds its variables."""
    pins: Pins


class Check(TolerantValue):
    name: Subject
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str | None = None
    output: str | None = None
    """The end of what a command printed."""

    def __str__(self) -> str:
        return f"{self.detail} {self.fix or ''}".strip()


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


def end_of(output: str) -> str | None:
    return "\n".join(output[-_SHOWN_CHARACTERS:].strip().split("\n")[-_SHOWN_LINES:]) or None


def distinct_models(pins: Pins) -> list[Model]:
    calls = {(m.name, m.endpoint, m.effort, m.headers, *m.variables): m for m in pins.all_models}
    return list(calls.values())
