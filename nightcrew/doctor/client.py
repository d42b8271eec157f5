"""Starting the `Doctor` workflow and following it. It fails quickly if no worker answers."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from temporalio.client import WorkflowFailureError, WorkflowHandle, WorkflowQueryFailedError
from temporalio.service import RPCError

from nightcrew.core.errors import Unavailable
from nightcrew.doctor.findings import Check, DoctorInput, Findings, failed, found
from nightcrew.host.files import remove_tree
from nightcrew.service.client import Temporal
from nightcrew.service.embedded.control import service_failure
from nightcrew.service.embedded.open_server import signed_id
from nightcrew.service.session import BaseSession

_POLL = 0.5
_RPC_WAIT = timedelta(seconds=5)
_FIRST_POLL_WAIT = 5  # For a worker that was started a moment ago.
_ANSWER_WAIT = 60
_CANCEL_WAIT = 20
_WORKFLOW_TIMEOUT = timedelta(days=1)

_Handle = WorkflowHandle[object, Findings]


async def run_doctor(
    session: BaseSession, doctor: DoctorInput, report: Callable[[Check], None]
) -> Findings:
    """`report` is given each check as it ends."""
    reported = Findings()

    def update(findings: Findings) -> None:
        nonlocal reported
        for check in findings.checks[len(reported.checks) :]:
            report(check)
        reported = findings

    try:
        temporal = await Temporal.connect(session.home)
        if temporal.ui:
            session.send_variables(doctor.id, doctor.pins, path=True)
        if temporal.ui or await _worker_polls(temporal):
            await _follow(session, temporal, await _start(session, temporal, doctor), update)
        else:
            fix = "Run `nightcrew worker`, with the same Temporal settings."
            update(found(failed("worker", f"No worker serves `{temporal.queue}`.", fix)))
    except (Unavailable, RPCError, WorkflowFailureError) as error:
        fix = (
            "Run `nightcrew down` to stop the embedded service, then try again."
            if session.embedded
            else "Check TEMPORAL_ADDRESS, and that `nightcrew worker` runs with the same settings."
        )
        update(reported + found(failed("worker", str(error), fix)))
    return reported


async def _worker_polls(temporal: Temporal) -> bool:
    deadline = time.monotonic() + _FIRST_POLL_WAIT
    while not (polls := await temporal.has_worker()) and time.monotonic() < deadline:
        await asyncio.sleep(_POLL)
    return polls


async def _start(session: BaseSession, temporal: Temporal, doctor: DoctorInput) -> _Handle:
    seconds = int(_WORKFLOW_TIMEOUT.total_seconds())
    return await temporal.client.start_workflow(
        "Doctor",
        doctor,
        id=signed_id(session.home, doctor.id, "doctor", doctor.model_dump_json(), seconds=seconds),
        task_queue=temporal.queue,
        result_type=Findings,
        execution_timeout=_WORKFLOW_TIMEOUT,
    )


async def _follow(
    session: BaseSession, temporal: Temporal, handle: _Handle, update: Callable[[Findings], None]
) -> None:
    result, answered = asyncio.ensure_future(handle.result()), time.monotonic()
    try:
        while not (await asyncio.wait([result], timeout=_POLL))[0]:
            with suppress(RPCError, WorkflowQueryFailedError):
                update(await handle.query("findings", result_type=Findings, rpc_timeout=_RPC_WAIT))
                answered = time.monotonic()
            silent = time.monotonic() - answered
            failure = service_failure(session.home) if temporal.ui else None
            if silent > (_RPC_WAIT.seconds if failure else _ANSWER_WAIT):
                raise Unavailable(failure or f"No worker has answered for {_ANSWER_WAIT} seconds.")
        update(result.result())
    except (asyncio.CancelledError, BrokenPipeError):
        with suppress(RPCError):  # So that the worker stops its command and cleans up.
            await handle.cancel(rpc_timeout=_RPC_WAIT)
            await asyncio.wait([result], timeout=_CANCEL_WAIT)
        raise
    finally:
        if not result.done():  # A worker that comes later must not spend on it.
            with suppress(RPCError):
                await handle.terminate(reason="Nobody waits for it.", rpc_timeout=_RPC_WAIT)
            remove_tree(session.home.folder("workspaces") / handle.id.partition("~")[0])
        result.cancel()
        await asyncio.gather(result, return_exceptions=True)
