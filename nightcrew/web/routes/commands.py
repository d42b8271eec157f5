"""The routes that send a command to a run. It is always recorded under the token's name."""

from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from nightcrew.core.approvals.commands import TopUp
from nightcrew.core.errors import BadInput
from nightcrew.core.limits.budgets import describe_top_up
from nightcrew.core.text import count, one_line
from nightcrew.intake.commands import submit_command, submit_to_each
from nightcrew.intake.kill_switch import stop_everything
from nightcrew.journal.schedules import ScheduleStore, stopped_schedules
from nightcrew.web.auth import local_path, read_form
from nightcrew.web.rendering import accepts
from nightcrew.web.session import NamedRun, Session

router = APIRouter()
_CONFIRMATIONS = {
    "approve": "Approved.",
    "answer": "Answered.",
    "reject": "Rejected.",
    "top-up": "Added {}.",
    "retry": "It will be retried.",
    "drop": "Dropped.",
    "steer": "Sent to the coder.",
    "pause": "Paused.",
    "resume": "Resumed.",
    "stop": "Stopped.",
}
_REQUIRED_TEXT = {
    "reject": ("reason", "Write why you reject it."),
    "answer": ("text", "Write your answer first."),
    "steer": ("message", "Write what to tell the coder."),
}
"""The field that each cannot do without. A browser takes spaces alone for filled in."""
_NUMBERS = {"usd": float, "tokens": int, "turns": int, "tool_calls": int}


@router.post("/runs/{name}/{command}")
def send_command(
    request: Request,
    session: Session,
    run: NamedRun,
    command: str,
    form: Annotated[dict[str, str], Depends(read_form)],
) -> Response:
    if command not in _CONFIRMATIONS:
        raise HTTPException(404, f"The page has no command `{one_line(command)}`.")
    if command in _REQUIRED_TEXT and not form.get(_REQUIRED_TEXT[command][0], "").strip():
        raise BadInput(_REQUIRED_TEXT[command][1])
    name, fields = command.replace("-", "_"), {key: _typed(key, text) for key, text in form.items()}
    submit_command(session, run.id, name, fields | {"by": request.state.who})
    message = _CONFIRMATIONS[command]
    if command == "top-up":
        message = message.format(describe_top_up(TopUp.model_validate(fields).amount))
    if command == "stop":  # Workers read it in the journal.
        return _done(request, message)
    session.wake_in_background(run.id, name)
    now = session.journal.run(run.id)
    paused = now.paused and command != "pause"
    return _done(request, message + (f" The run is {now.status}: resume it." if paused else ""))


@router.post("/stop")
def stop_all(request: Request, session: Session) -> Response:
    paused, stopped, problems = stop_everything(session, request.state.who)
    message = f"Stopped {count(len(stopped), 'run')}."
    message += f" Paused {count(len(paused), 'schedule')}." if paused else ""
    if problems:
        raise BadInput("\n".join([message, *problems]))
    return _done(request, message if stopped or paused else "No run is unfinished.")


@router.post("/resume")
def resume_all(request: Request, session: Session) -> Response:
    """Undoes Stop all. What was only paused, one at a time, stays paused."""
    runs, problems = session.runs(session.journal.run_ids(finished=0))
    ids = [run.id for run in runs if run.stopped]
    for id in (resumed := submit_to_each(session, ids, "resume", request.state.who, problems)):
        session.wake_in_background(id, "resume")
    with session.journal.write() as tx:
        store = ScheduleStore(tx.connection)
        for schedule in (schedules := stopped_schedules(store.schedules())):
            store.set_paused(schedule, None, tx.now)
    message = f"Resumed {count(len(resumed), 'run')}"
    message += f" and {count(len(schedules), 'schedule')}." if schedules else "."
    if problems:
        raise BadInput("\n".join([message, *problems]))
    return _done(request, message)


def _typed(field: str, text: str) -> object:
    """A value that does not convert stays text, so that the command's validation names it."""
    if field == "final":
        return {"true": True, "false": False}.get(text, text)
    try:
        return _NUMBERS.get(field, str)(text)
    except ValueError:
        return text


def _done(request: Request, message: str) -> Response:
    if not accepts(request, "text/html"):
        return JSONResponse({"message": message})
    back = urlsplit(request.headers.get("referer", "/"))._replace(scheme="", netloc="")
    return RedirectResponse(local_path(back.geturl()), 303)
