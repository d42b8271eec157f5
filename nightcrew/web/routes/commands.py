"""The routes that carry a person's word. The name that is recorded is always the token's."""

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
_SAID = {
    "approve": "Approved.",
    "reject": "Rejected.",
    "top-up": "Added {}.",
    "retry": "It is off the shelf.",
    "steer": "The coder will be told.",
    "pause": "Paused.",
    "resume": "Resumed.",
    "stop": "Stopped.",
}
_NUMBERS = {"usd": float, "tokens": int, "turns": int, "tool_calls": int}


@router.post("/runs/{name}/{word}")
def speak(
    request: Request,
    session: Session,
    run: NamedRun,
    word: str,
    form: Annotated[dict[str, str], Depends(read_form)],
) -> Response:
    if word not in _SAID:
        raise HTTPException(404, f"The page takes no word `{one_line(word)}`.")
    name, fields = word.replace("-", "_"), {key: _typed(key, text) for key, text in form.items()}
    submit_command(session, run.id, name, fields | {"by": request.state.who})
    said = _SAID[word]
    if word == "top-up":
        said = said.format(describe_top_up(TopUp.model_validate(fields).amount))
    if word == "stop":  # Workers read it in the journal.
        return _done(request, said)
    session.pass_on_soon(run.id, name)
    now = session.journal.run(run.id)
    rests = now.paused and word != "pause"
    return _done(request, said + (f" The run is {now.status}: resume it." if rests else ""))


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
    said = f"Stopped {count(stopped, 'run')}."
    said += f" Paused {count(len(paused), 'schedule')}." if paused else ""
    if problems:
        raise BadInput("\n".join([said, *problems]))
    return _done(request, said if stopped or paused else "No run is unfinished.")


def _typed(field: str, text: str) -> object:
    """What is not of its field's type stays text, for the word to refuse."""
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
