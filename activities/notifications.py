"""Sending notifications through apprise. One that fails is recorded, and not retried."""

import asyncio

from temporalio import activity

from activities.runtime.operator_limits import refusal_of
from activities.runtime.this_worker import this_worker
from nightcrew.core.planning.plans import JobResult, Preview
from nightcrew.core.state.events import Notified
from nightcrew.core.state.run import Run
from nightcrew.host.notifications import send
from nightcrew.host.web_address import public_url
from nightcrew.views.notifications import compose

_TIMEOUT = 30


@activity.defn(name="notify")
async def notify(id: str) -> JobResult:
    journal = this_worker().journal
    run = await asyncio.to_thread(journal.run, id)
    if not run.notices:
        return JobResult()
    try:
        error = await asyncio.wait_for(asyncio.to_thread(_send, run), _TIMEOUT)
    except Exception as failure:  # Or Temporal would retry it for ever.
        error = f"The notification failed with {type(failure).__name__}."

    def record() -> None:
        with journal.write() as tx:
            if tx.run(id).notices[:1] == run.notices[:1]:
                tx.append(id, [Notified(notices=1, error=error)])

    await asyncio.to_thread(record)
    about = f"{run.notices[0].about} {run.notices[0].subject}".strip()
    return JobResult(did=Preview(command=f"notify: {about}", result=error or "sent"))


def _send(run: Run) -> str | None:
    """Send the oldest notice. Returns what went wrong, if anything did."""
    if run.settings.notify is None:
        return "`notify` has been taken out of the settings."
    if refused := refusal_of(run.id, run.pins):
        return f"{refused}."
    page = public_url(this_worker().home)
    title, body = compose(this_worker().journal, run, run.notices[0], page)
    return send(run.settings.notify.urls_env, this_worker().variables(run.id), title, body)
