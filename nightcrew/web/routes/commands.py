"""The routes that send a command to a run. It is always recorded under the token's name."""

from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from nightcrew.core.approvals.commands import TopUp
from nightcrew.core.errors import BadInput, Problem
from nightcrew.core.limits.budgets import describe_top_up
from nightcrew.core.text import count, one_line
from nightcrew.intake.commands import submit_command
from nightcrew.journal.schedules import pause_all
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
    "steer": "Sent to the coder.",
    "pause": "Paused.",
    "resume": "Resumed.",
    "stop": "Stopped.",
}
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
    stopped, paused, problems = 0, [], []
    try:
        paused = pause_all(session.journal, request.state.who)
    except Problem as problem:
        problems.append(str(problem))
    for id in session.journal.run_ids(finished=0):
        try:
            submit_command(session, id, "stop", {"by": request.state.who})
            stopped += 1
        except Problem as problem:
            problems.append(f"Run {id}: {problem}")
    message = f"Stopped {count(stopped, 'run')}."
    message += f" Paused {count(len(paused), 'schedule')}." if paused else ""
    if problems:
        raise BadInput("\n".join([message, *problems]))
    return _done(request, message if stopped or paused else "No run is unfinished.")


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
