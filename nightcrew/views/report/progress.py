"""The table of a run's tasks, as `status` and the live view show it."""

from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import count, one_line
from nightcrew.views.document import Table
from nightcrew.views.report.bill import cost
from nightcrew.views.report.following import pull_summary
from nightcrew.views.status import view_task, worded_status


def task_row(run: Run, task: Task) -> list[str]:
    view, conversation = view_task(run, task), task.conversation
    doing = conversation.calls[conversation.answered] if conversation.mid_turn else ""
    state = task.phase if view.status == "working" and not run.paused else worded_status(run, task)
    if state == "setup":
        setup = "running `setup` unless it is cached, then " if run.settings.setup else ""
        doing = f"{setup}testing the base"
    note = one_line(
        view.reason or view.answer or (task.ended and (view.pull_request or view.branch)) or doing,
        300,
    )
    if task.status == "done" and not run.is_following(task) and (pull := pull_summary(run, task)):
        note += f" ({pull})"
    if task.status == "done" and view.flags:
        note += f" ({count(len(view.flags), 'flag')}: see the report)"
    if task.writes_tests:
        note = f"{note} (counted in {task.spec.id} too)".strip()
    return [
        task.id,
        state,
        str(task.agents.turns),
        f"{view.spent.tokens:,}",
        cost(view.spent),
        note,
    ]


def task_table(run: Run, most: int | None = None) -> Table:
    """If there are more than `most`, the working ones come first."""
    tasks = list(run.tasks.values())
    if most and len(tasks) > most:
        tasks = sorted(tasks, key=lambda task: (task.status != "working", task.ended))[:most]
    return Table(
        ["Task", "State", "Turns", "Tokens", "Cost", ""], [task_row(run, t) for t in tasks]
    )
