"""The one thing in which a fork differs from its origin: a message, brief, result or model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nightcrew.core.errors import BadInput
from nightcrew.core.models.messages import (
    Message,
    Reply,
    Result,
    User,
    decode_message,
    encode_message,
    size_of,
)
from nightcrew.core.settings import Text
from nightcrew.core.state import events as e
from nightcrew.core.state.agents import Note
from nightcrew.core.state.past import Past
from nightcrew.core.state.pins import Pins
from nightcrew.core.text import encodable
from nightcrew.core.values import Role, Value
from nightcrew.intake.overrides import overrides_of, with_model
from nightcrew.intake.pinning import pin
from nightcrew.intake.settings_file import LoadedSettings
from nightcrew.journal.blobs import Blob
from nightcrew.journal.store import Journal

_ACTED_ON = ("delegate", "submit", "answer", "give_up", "verdict")


class Amendment(Value):
    message: Text | None = None
    brief: Text | None = None
    result: Text | None = None
    call: int | None = None
    """Which of the turn's calls gets `result`, from 1."""
    model: Text | None = None
    """A model's name, or a settings file that names one."""


@dataclass
class Fork:
    """Ready to enter in the journal."""

    past: Past
    pins: Pins
    amended: e.Amended | None = None
    detail: str = ""
    events: list[e.Event] = field(default_factory=list)
    blobs: list[Blob] = field(default_factory=list)


def check_amendment(amendment: Amendment) -> None:
    given = [f"--{name}" for name, value in amendment if value and name != "call"]
    if len(given) > 1:
        raise BadInput(
            f"A fork amends one thing, not {' and '.join(given)}. To amend more, fork the fork."
        )
    if amendment.call is not None and not amendment.result:
        raise BadInput("--call is read only together with --result.")


def amend(journal: Journal, fork: Fork, amendment: Amendment, variables: Mapping[str, str]) -> None:
    task = fork.past.task
    if amendment.message:
        fork.amended, fork.detail = "message", amendment.message
        fork.events.append(e.Steered(task=task.id, message=amendment.message))
    elif amendment.brief:
        _amend_brief(journal, fork, amendment.brief)
    elif amendment.result:
        _amend_result(journal, fork, amendment.result, amendment.call)
    elif amendment.model:
        _amend_model(fork, amendment.model, variables)
    if not amendment.brief and Note(prompt="new_brief") in task.agents.coder.notes:
        fork.events.append(e.BriefAmended(task=task.id))


def _amend_brief(journal: Journal, fork: Fork, brief: str) -> None:
    """Rewrite the opening message if the conversation allows it, or else tell the coder."""
    task = fork.past.task
    if brief == task.spec.brief:
        raise BadInput("That is the task's brief already.")
    fork.amended, fork.detail = "brief", brief
    settings = fork.pins.settings
    fork.pins = fork.pins.but(settings=settings.but(tasks=(settings.tasks[0].but(brief=brief),)))
    if not task.agents.coder.number:
        return
    messages = [decode_message(journal.blob(id)) for id in task.agents.coder.messages]
    opening, old = messages[1], f"\n{task.spec.brief}\n"
    at_work = task.phase == "coding" and not task.ending
    if at_work and old in opening.text and not any(map(_holds_thinking, messages)):
        text = opening.text.replace(old, f"\n{brief}\n", 1)
        _replace(fork, "coder", 1, opening, User(text=text))
    else:
        fork.events.append(e.BriefAmended(task=task.id))


def _holds_thinking(message: Message) -> bool:
    """A provider may tie a model's thinking to all that came before it, and refuse a change."""
    return isinstance(message, Reply) and bool(message.thoughts)


def _amend_result(journal: Journal, fork: Fork, text: str, call: int | None) -> None:
    past = fork.past
    role, results = _last_results(past.records)
    if role == "subagent":
        raise BadInput(f"{past.checkpoint} is a sub-agent's turn. Amend one of the coder's.")
    if not results:
        raise BadInput(f"{past.checkpoint} called no tool, so it has no result to amend.")
    if (call is None and len(results) > 1) or (call is not None and not 0 < call <= len(results)):
        calls = past.task.agents.conversation_of(role).calls
        listed = "".join(f"\n  {n}: {line}" for n, line in enumerate(calls, 1))
        raise BadInput(f"Name one of the calls of {past.checkpoint} with --call:{listed}")
    messages = past.task.agents.conversation_of(role).messages
    position = len(messages) - len(results) + (call or 1) - 1
    old = decode_message(journal.blob(messages[position]))
    assert isinstance(old, Result)
    if old.tool in _ACTED_ON:
        raise BadInput(
            f"`{old.tool}` takes effect whatever its result says. "
            f"Fork the turn before: {past.task.id}@{past.checkpoint.turn - 1}."
        )
    fork.amended, fork.detail = "result", f"{old.tool} gives: {text}"
    _replace(fork, role, position, old, old.but(text=text, image=None))


def _last_results(records: Sequence[e.Record]) -> tuple[Role, list[e.ToolFinished]]:
    results: list[e.ToolFinished] = []
    for record in reversed(records):
        event = record.original
        if isinstance(event, e.ModelReplied | e.Compacted):
            return event.role or "coder", results
        if isinstance(event, e.ToolFinished):
            results.insert(0, event)
    return "coder", results


def _replace(fork: Fork, role: Role, position: int, old: Message, new: Message) -> None:
    new = new.but(text=encodable(new.text))
    fork.blobs.append(blob := Blob.of(encode_message(new)))
    growth = size_of(new) - size_of(old)
    if not isinstance(old, Result):  # The provider has counted it, and its share is unknown.
        growth = max(growth, 0)
    fork.events.append(
        e.MessageAmended(
            task=fork.past.task.id, role=role, position=position, message=blob.id, growth=growth
        )
    )


def _amend_model(fork: Fork, model: str, variables: Mapping[str, str]) -> None:
    old = fork.pins.settings
    alone = old.model.but(fallback=None, on_usage_limit=None)  # The fork is to show this model.
    settings = with_model(old.but(model=alone), str(overrides_of(model=model).model))
    try:
        only_models = settings.but(base=fork.pins.commit, deliver="branch", prompts=None)
        pinned = pin(LoadedSettings(only_models, None), variables)
    except BadInput as error:
        cause = str(error).partition(": ")[2]
        raise BadInput(f"--model: {cause}\n--model also takes a settings file.") from None
    overrides = fork.pins.overrides.but(model=None)
    fork.pins = fork.pins.but(settings=settings, models=pinned.pins.models, overrides=overrides)
    fork.amended, fork.detail = "model", fork.pins.models["coder"][0].name
    fork.blobs += pinned.blobs
