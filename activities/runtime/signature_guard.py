"""Trusting nothing that comes through an open server, unless the owner signed it.

Whoever reaches such a server can also pose as a worker, and have any activity run with any
arguments. So the check is here and not in the workflows. Most activities only name a run, and do
what the journal says is due. One that `_admit` does not know is refused.
"""

import asyncio
import logging
import string
from collections.abc import Callable
from secrets import token_hex
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ExecuteActivityInput

from activities import bookkeeping, effects, handover, notifications, prepare
from activities.bookkeeping import RunInput, RunNews, Signal
from activities.delivery import branch, merge, pull_request, rebase
from activities.doctor.workspace import clean_up
from activities.follow.poll import poll_pull_requests
from activities.model import turns
from activities.runtime.middleware import Proceed
from activities.runtime.this_worker import this_worker
from activities.schedules.scheduler import Trigger
from activities.testing import merge_tester, run_tests
from activities.tools import call_tool, mcp_tools
from nightcrew.core.planning.plans import Step
from nightcrew.core.state.events import CommandIgnored, StepKind
from nightcrew.core.text import one_line
from nightcrew.core.values import digest
from nightcrew.doctor.findings import DoctorInput, distinct_models
from nightcrew.host.files import locked, write_atomically
from nightcrew.journal.schedules import ScheduleStore
from nightcrew.service.embedded.open_server import key_of
from nightcrew.service.embedded.signatures import Key, open_envelope

UNSIGNED = (
    "It has no valid signature, and this Temporal server is open to others. If it was yours, type "
    "the `export` line that `nightcrew up` prints, and send it again."
)
STEPS: dict[Callable[..., Any], StepKind] = {
    prepare.prepare_workspace: "prepare",
    mcp_tools.list_mcp_tools: "connect",
    turns.call_model: "model",
    turns.compact_conversation: "compact",
    call_tool.call_tool: "tool",
    merge_tester.merge_tester_work: "join",
    run_tests.run_tests: "test",
    branch.deliver_branch: "deliver",
    branch.save_partial_work: "bank",
    merge.merge_branch: "merge",
    pull_request.open_pull_request: "propose",
    rebase.rebase: "sync",
}
DO_WHAT_IS_DUE = (
    bookkeeping.plan_task,
    effects.perform_effect,
    notifications.notify,
    poll_pull_requests,
)
ONLY_CALL_TEMPORAL = (handover.wait_for_child, handover.watch_parent, handover.terminate_stray)
"""They do nothing that whoever reaches the server could not do without them."""
MOST_IGNORED = 100
_IGNORED = "unsigned/"
_log = logging.getLogger(__name__)


async def check_signatures(input: ExecuteActivityInput, proceed: Proceed) -> Any:
    key = key_of(this_worker().home) if this_worker().embedded else None
    match input.args:
        case [RunNews() as news]:
            via = "update" if input.fn is bookkeeping.record_update else "signal"
            input.args = [news := await _signed_news(key, news, via)]
            return UNSIGNED if via == "update" and not news.signals else await proceed()
        case [RunInput(run=run, input=given)]:
            signature, text = open_envelope(given)
            input.args = [RunInput(run=run, input=text)]
            if not key or text in (None, "null") or key.verify(signature, "start", run, str(text)):
                return await proceed()
        case [str(run)] if key and input.fn is bookkeeping.close_run:
            status = await asyncio.to_thread(bookkeeping.current_status, run)
            if status.status == "finished":
                return await proceed()
            return status.but(tasks=(), effects=(), requests=(), ignored=())  # Not for others.
        case _:
            if not key or await asyncio.to_thread(_admit, key, input):
                return await proceed()
    raise ApplicationError(UNSIGNED, type="Unsigned", non_retryable=True)


def _admit(key: Key, input: ExecuteActivityInput) -> bool:
    signature = (activity.info().workflow_id or "").rpartition("~")[2]
    match input.args:
        case [Step() as step]:  # The journal checks only the key, which ends with its kind.
            due = step.key.rpartition(".")[2].rstrip(string.digits)
            return STEPS.get(input.fn) == step.does == due
        case [DoctorInput() as doctor, *more]:
            own = [*distinct_models(doctor.pins), *doctor.pins.settings.mcp]
            nonce = key.verify(signature, "doctor", doctor.model_dump_json())
            once = digest(nonce, activity.info().activity_type, *(repr(each) for each in more))
            return (
                bool(nonce) and all(each in own for each in more) and _is_first(once, token_hex())
            )
        case [Trigger(by_hand=True) as trigger]:
            nonce = key.verify(signature, "schedule now", trigger.schedule)
            return nonce is not None and _is_first(nonce, repr(trigger.due))
        case [Trigger() as trigger]:
            return _is_due(trigger)
        case [str(id)] if input.fn is clean_up:
            return id.startswith("doctor-") and this_worker().journal.find(id) is None
        case _:
            return input.fn in (*DO_WHAT_IS_DUE, *ONLY_CALL_TEMPORAL)


def _is_first(name: str, use: str) -> bool:
    """These cost money, and the journal does not stop a copy from running them again."""
    mark = this_worker().home.folder("service") / f"used-{name}"  # It outlives the worker.
    with locked(mark.with_name("used.lock")):
        if not mark.exists():
            write_atomically(mark, use)
        return mark.read_text() == use


def _is_due(trigger: Trigger) -> bool:
    """A watch may look at any time, since it finds only what its next look would."""
    journal = this_worker().journal
    schedule = journal.ask(lambda connection: ScheduleStore(connection).find(trigger.schedule))
    if schedule is None or schedule.every:
        return True
    has_come = schedule.since < trigger.due <= journal.now()
    return has_come and trigger.due in schedule.due_between(trigger.due - 1, trigger.due)


async def _signed_news(key: Key | None, news: RunNews, via: str) -> RunNews:
    """A signature's nonce becomes the signal's key, so a copy of it changes nothing."""
    signed, unsigned, journal = [], [], this_worker().journal
    used = (await asyncio.to_thread(journal.run, news.run)).keys if key and news.signals else ()
    for signal in news.signals:
        signature, text = open_envelope(signal.payload)
        if not key:
            signed.append(signal.but(payload=text))
        elif nonce := key.verify(
            signature, "command", news.run, signal.name, text or "", used=used
        ):
            signed.append(signal.but(payload=text, key=nonce))
        else:
            unsigned.append(signal)
    if unsigned:
        await asyncio.to_thread(_record_ignored, news.run, unsigned, via)
    for failed in news.failures if key else ():  # Anyone can fail a workflow, to shelve its task.
        _log.error("The workflow of %s failed: %s", one_line(failed.task), one_line(failed.error))
    return news.but(signals=tuple(signed), failures=() if key else news.failures)


def _record_ignored(run: str, signals: list[Signal], via: str) -> None:
    with this_worker().journal.write() as tx:
        for signal in signals:
            known = [key for key in tx.run(run).keys if key.startswith(_IGNORED)]
            if (key := _IGNORED + digest(signal.key)) in known or len(known) >= MOST_IGNORED:
                continue
            is_last = len(known) == MOST_IGNORED - 1
            ignored = CommandIgnored(
                name=one_line(signal.name),
                by=None,
                via=via,
                payload=one_line(signal.payload or "null", 500),
                reason=UNSIGNED + " No more of these are recorded." * is_last,
                keys=(key,),
            )
            tx.append(run, [ignored])
