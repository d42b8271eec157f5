"""What a person should know before they trust a task's latest submission."""

from collections.abc import Iterator

from nightcrew.core.review.claims import contradictions
from nightcrew.core.review.criteria import unjudged
from nightcrew.core.review.submissions import current_submission
from nightcrew.core.state.evidence import Round
from nightcrew.core.state.task import Task
from nightcrew.core.text import count, listed, one_line


def caveats_of(task: Task) -> tuple[str, ...]:
    flaky = [
        "The tests are flaky: they both failed and passed on the same files."
    ] * task.checks.flaky
    of_tools = [kit.trouble for kit in task.agents.toolkits.values() if kit.trouble]
    if task.ended and (approval := task.agents.tool_approval) and approval.stage == "sent":
        what = f"{approval.call.tool} on the MCP server {approval.call.server}"
        of_tools.append(f"The call of {what} was cut off, and may have happened.")
    if task.writes_tests or not (last := current_submission(task)):
        return (*guesses_of(task), *task.flags, *of_tools, *flaky)
    found = [*_of_tests(task, last), *flaky, *_of_checks(last), *_of_summaries(task)]
    return (*guesses_of(task), *task.flags, *of_tools, *found, *_of_review(task, last))


def guesses_of(task: Task) -> Iterator[str]:
    for asked in task.questions:
        if asked.guess and not asked.answer:
            guess = one_line(asked.guess, 300)
            yield f'It rests on a guess. {one_line(asked.text, 300)} It took "{guess}".'


def _of_tests(task: Task, round: Round) -> Iterator[str]:
    if round.declared:  # An approval adds nothing: the commit may be on its branch by then.
        what = f"existing {round.guards}"
        yield f"It changes {what}, for this reason: {one_line(round.declared, 600)}"
    excused = task.delivery.excused == round.change.patch_id and not round.declared
    yield from (way + " A person accepted that." * excused for way in round.tampering)
    if round.tests and (cases := round.tests.cases) and cases.known:
        still = count(cases.failed - len(cases.failing), "test")
        yield f"It leaves {still} failing, as on the base commit: {listed(cases.known)}."
    if round.scrutiny and (unseen := round.scrutiny.unseen):
        yield f"No test runs its code: they pass even with {listed(unseen)} broken."
    elif round.scrutiny and round.scrutiny.without == "pass":
        yield "Its tests pass without the rest of the change, so they do not show that it works."
    if round.scrutiny and (rewritten := round.scrutiny.rewritten):
        yield f"It adds files that running the tests writes: {listed(rewritten)}."


def _of_checks(round: Round) -> Iterator[str]:
    for check in round.checks:
        if check.outcome == "known":
            yield (
                f"The check `{one_line(check.command, 200)}` fails, as on the base commit. It "
                "reports nothing new, as far as its output shows."
            )
    if round.hook and round.hook.trouble:
        yield f"Your commit-msg hook has not accepted its message: {round.hook.trouble}"


def _of_summaries(task: Task) -> Iterator[str]:
    *earlier, last = task.checks.rounds
    testers = task.checks.tester_work.files if task.checks.tester_work else ()
    yield from (
        f"The summary {c}." for c in contradictions(last, task.agents.ran_commands, testers)
    )
    for number, round in list(enumerate(earlier, 1))[-5:]:
        joined = number == 1 and testers  # It was written before the coder saw those tests.
        if round.tests and round.tests.outcome == "failed" and not joined:
            yield from (f"The summary of submission {number} {c}." for c in contradictions(round))


def _of_review(task: Task, round: Round) -> Iterator[str]:
    if not (round.verdict and round.verdict.accept):
        return
    if missing := unjudged(task.spec.brief, round.verdict):
        yield f"The reviewer gave no verdict on criterion {', '.join(map(str, missing))}."
    for judgement in round.verdict.criteria:
        if judgement.confidence == "low":
            yield f"The reviewer has low confidence in criterion {judgement.criterion}."
