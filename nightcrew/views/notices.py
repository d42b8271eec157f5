"""What a notification says."""

from nightcrew.core.state import Notice, Run
from nightcrew.core.text import one_line
from nightcrew.views.cards import run_argument
from nightcrew.views.report import headline

_TASKS_NAMED = 20


def compose(run: Run, notice: Notice) -> tuple[str, str]:
    """A title and a body."""
    title, see = f"nightcrew: {one_line(run.id)}", f"nightcrew report {run_argument(run)}"
    match notice.about:
        case "request":
            asked = run.requests[notice.subject].opened
            body = f"{one_line(asked.summary, 500)}\nnightcrew inbox {asked.id}"
            return f"{title} has a {asked.about} request", body
        case "shelf":
            reason = run.tasks[notice.subject].reason or "It has been taken up again since."
            return f"{title} shelved {notice.subject}", f"{one_line(reason, 500)}\n{see}"
        case "end":
            tasks = [f"{task.id}: {task.status}" for task in run.tasks.values()][:_TASKS_NAMED]
            return f"{title} has finished", "\n".join([headline(run), *tasks, see])
