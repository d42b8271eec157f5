"""Performing a command effect exactly once: record the intent, act, record the outcome.

If the outcome is unknown, `query` or a person is asked before the command runs again. The command
holds a lock while it lives, so it never runs twice at once, even if Temporal starts a new attempt.
Other hosts cannot see that lock, so they must assume that a silent command is still running.
"""

import asyncio
import os
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

from temporalio import activity

from activities.runtime.operator_limits import checked_run
from activities.runtime.this_worker import this_worker
from activities.step.attempt import wait_for_disk
from activities.step.context import repository_of
from activities.step.host_affinity import require_repository
from activities.step.previews import short_preview
from nightcrew.core.approvals.requests import withdrawn
from nightcrew.core.errors import JournalAway, Problem
from nightcrew.core.planning.effects import NOT_STARTED, awaiting_outcome, effect_key
from nightcrew.core.planning.plans import JobResult, Preview
from nightcrew.core.state.events import EffectEnded, EffectOutcome, EffectStarted
from nightcrew.core.state.run import Effect, Run
from nightcrew.core.text import decode_output
from nightcrew.host.files import Cancelled, try_lock
from nightcrew.journal.attempts import record_all_pending_events
from nightcrew.journal.blobs import Blob
from nightcrew.journal.db.database import NOT_NOW
from nightcrew.journal.task_hosts import host_of, place
from nightcrew.workspace.effect_shell import EffectShell, effect_shell
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.sandbox.processes import kill_marked, marked
from nightcrew.workspace.secrets import secrets_of

_POLL_SECONDS = 3.0


@activity.defn(name="perform_effect")
async def perform_effect(id: str) -> JobResult:
    """Run the approved effect, or find out what became of an earlier attempt at it."""
    wait_for_disk()
    run = await asyncio.to_thread(checked_run, id)
    if run.stopped or run.effect_in_hand is None:
        return JobResult()
    require_repository(run)
    attempt = _Attempt(run, run.effect_in_hand)
    # If Temporal gives up on this activity, the command still runs to its end and is recorded.
    working = asyncio.ensure_future(asyncio.to_thread(attempt.perform))
    watching = asyncio.create_task(_cancel_on_stop(id, attempt.cancel))
    working.add_done_callback(lambda _: watching.cancel())
    wait = await asyncio.shield(working)
    return JobResult(did=attempt.did, wait=wait)


async def _cancel_on_stop(id: str, cancel: threading.Event) -> None:
    while not cancel.is_set():
        await asyncio.sleep(0.5)
        with suppress(*NOT_NOW):  # A busy journal must not disarm the kill switch.
            if (await asyncio.to_thread(this_worker().journal.run, id)).stopped:
                cancel.set()


@dataclass
class _Attempt:
    run: Run
    effect: Effect
    """As this attempt last saw it. If it has moved on since, only a success is recorded."""
    cancel: threading.Event = field(default_factory=threading.Event)
    output: str = ""
    did: Preview | None = None

    def perform(self) -> float:
        run, spec, key = self.run, self.effect.spec, effect_key(self.run, self.effect)
        variables, approved = this_worker().variables(run.id), self.effect.stage == "approved"
        if missing := [name for name in spec.secrets if not variables.get(name)]:
            return self._unable(f"{', '.join(missing)} is not set: export it before you answer.")
        lock = try_lock(this_worker().home.folder("service") / f"effect-{key}.lock")
        if approved and lock is None:
            return _POLL_SECONDS
        try:
            commit = str(run.effects_on)
            mirror = Mirror.fetch(this_worker().home, repository_of(run), commit, self.cancel)
            with effect_shell(mirror, variables, spec.secrets, key) as shell:
                return self._execute(shell, key, lock) if approved else self._recover(shell, lock)
        except (Cancelled, JournalAway):
            return 0
        except (GitError, OSError, Problem) as error:
            return self._unable(f"Its checkout or its shell could not be had: {error}")
        finally:
            if lock is not None:
                os.close(lock)

    @property
    def _mark(self) -> str:
        """Names the processes of the latest start, apart from a server that an earlier one left."""
        return f"{effect_key(self.run, self.effect)}@{self.effect.started_at}"

    @property
    def _work(self) -> str:
        return f"effect {self.effect.spec.name}"

    def _began_elsewhere(self) -> bool:
        host = this_worker().journal.ask(lambda read: host_of(read, self.run.id, self._work))
        return host not in (None, this_worker().host)

    def _unable(self, why: str) -> float:
        if self.effect.stage == "approved":
            return self._end("not_started", f"{NOT_STARTED} {why}")
        return self._end("unknown", f"It was cut off, and `query` cannot be asked. {why}")

    def _execute(self, shell: EffectShell, key: str, lock: int | None) -> float:
        spec, undo = self.effect.spec, self.effect.undoing
        if self.effect.starts:
            kill_marked(self._mark)
        if self.effect.starts and self._query(shell):  # It may have succeeded since.
            return self._end("happened", "It was cut off, and `query` now says that it happened.")
        if not self._record(EffectStarted(effect=spec.name, undo=undo, key=key)):
            return 0
        command = self.run.pins.in_workdir(self.effect.command)
        finished = shell.run(
            command, self.run.settings.timeouts.effect, self.cancel, lock, self._mark
        )
        self.output, ending = decode_output(finished.output), f"The command {finished.ending}."
        if finished.end == 0:
            return self._end("happened", ending)
        happened = self._query(shell)
        if happened is not None:
            said = f"{ending} `query` says that it {'happened' if happened else 'did not happen'}."
            return self._end("happened" if happened else "failed", said)
        # A command that reports its own failure is believed, unless `query` casts doubt on that.
        reported = isinstance(finished.end, int) and 0 < finished.end < 128 and not spec.query
        return self._end("failed" if reported else "unknown", ending)

    def _recover(self, shell: EffectShell, lock: int | None) -> float:
        """An earlier attempt recorded its intent and no outcome."""
        alive = any(marked(self._mark))  # Before `query`, whose "no" holds only if nothing runs.
        happened, settings = self._query(shell), self.run.settings
        if happened:
            return self._end("happened", "It was cut off, and `query` says that it happened.")
        if lock is None or (alive and self.effect.spec.query) or self._began_elsewhere():
            if this_worker().journal.now() < self.effect.started_at + settings.timeouts.effect:
                return _POLL_SECONDS
            return self._end(
                "unknown", "Its worker stopped answering, and it may still be running."
            )
        if happened is None:
            why = "`query` could not tell" if self.effect.spec.query else "it has no `query`"
            left = " Something that it started is still running." * alive
            return self._end("unknown", f"It was cut off before it could report, and {why}.{left}")
        out_of_retries = self.effect.starts >= settings.retry.crashes
        detail = "It was cut off, and `query` says that it did not happen."
        return self._end("failed" if out_of_retries else "did_not_happen", detail)

    def _query(self, shell: EffectShell) -> bool | None:
        """Whether the current command, `run` or `undo`, has had its effect. None if unknown."""
        if not (query := self.effect.spec.query):
            return None
        limit = self.run.settings.timeouts.command
        query = self.run.pins.in_workdir(query)
        end = shell.run(query, limit, self.cancel, None, uuid.uuid4().hex).end
        return None if end not in (0, 1) else (end == 0) != self.effect.undoing

    def _end(self, outcome: EffectOutcome, detail: str) -> float:
        output, name = Blob.of(self.output), self.effect.spec.name
        ended = EffectEnded(effect=name, undo=self.effect.undoing, outcome=outcome, detail=detail)
        while True:
            with suppress(JournalAway):  # Only this attempt knows the outcome, so it retries.
                self._record(ended.but(output=output.id) if self.output else ended, output)
                break
            time.sleep(_POLL_SECONDS)
        secrets = secrets_of(self.run.pins, this_worker().variables(self.run.id))
        self.did = short_preview(
            secrets.redact, self.effect.command, f"{outcome}: {detail}\n{self.output}"
        )
        return 0

    def _record(self, event: EffectStarted | EffectEnded, blob: Blob | None = None) -> bool:
        with this_worker().journal.write() as tx:
            run = tx.run(self.run.id)
            if run.stopped and isinstance(event, EffectStarted):
                return False
            # An attempt that was given up on may yet learn that it worked, which ends the doubt.
            worked = isinstance(event, EffectEnded) and event.outcome == "happened"
            if run.effect_in_hand != self.effect and not (
                worked and awaiting_outcome(run, self.effect)
            ):
                return False
            if blob:
                tx.put(blob)
            if isinstance(event, EffectStarted) and (host := this_worker().host):
                place(tx.connection, run.id, self._work, host)
            doubts = [r for r in run.open_requests if r.about == "in-doubt" and r.effect]
            tx.append(run.id, [*withdrawn(doubts, "its worker has reported after all"), event])
            self.effect = record_all_pending_events(tx, run.id).effect_in_hand or self.effect
        return True
