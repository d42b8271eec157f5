"""What `doctor` found, as JSON and in a sentence."""

from nightcrew.core.limits.spend import format_cost
from nightcrew.core.text import count
from nightcrew.core.values import Value
from nightcrew.doctor.findings import Check, Findings


class Spent(Value):
    tokens: int
    usd: float | None
    equivalent_usd: float


class FindingsView(Value):
    ok: bool
    checks: tuple[Check, ...]
    spent: Spent


def view_findings(findings: Findings) -> FindingsView:
    spend = findings.spent
    usd = None if spend.unpriced else round(spend.usd, 6)
    spent = Spent(tokens=spend.tokens, usd=usd, equivalent_usd=round(spend.equivalent_usd, 6))
    return FindingsView(ok=findings.ok, checks=findings.checks, spent=spent)


def conclusion(findings: Findings) -> str:
    statuses, spend = [check.status for check in findings.checks], findings.spent
    verdict = "Ready to run."
    if not findings.ok:
        verdict = f"{count(statuses.count('failed'), 'check')} failed."
    elif "warning" in statuses:
        verdict = f"Ready to run, with {count(statuses.count('warning'), 'warning')}."
    cost = format_cost(None if spend.unpriced else spend.usd, spend.equivalent_usd)
    return f"{verdict} Spent {count(spend.tokens, 'token')} ({cost})."
