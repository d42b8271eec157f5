"""The builds that serve one task queue, through Temporal's worker versioning.

Only a `Task` workflow is pinned to a build. Every other workflow follows the current one, so a
parked run, which has no `Task` running, depends on no build.
"""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import (
    DescribeTaskQueueRequest,
    DescribeWorkerDeploymentRequest,
    SetWorkerDeploymentCurrentVersionRequest,
)
from temporalio.client import Client, WorkflowHandle, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from nightcrew.core.errors import UnreadableJournal
from nightcrew.core.values import Value, digest

UNVERSIONED = ""
"""Temporal's name for the build of workers that give none."""
_STARTED = PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
_ANSWER_WAIT = timedelta(seconds=8)


@dataclass(frozen=True)
class Builds:
    known: tuple[str, ...] = ()
    """Newest first, by when the server first saw each."""
    current: str = UNVERSIONED
    token: bytes = b""


class BuildStatus(Value):
    id: str
    status: Literal["current", "draining", "drained"]
    at_work: int


class BuildList(Value):
    builds: tuple[BuildStatus, ...]


@dataclass(frozen=True)
class Work:
    """A `Task` workflow, or a run's own activity such as an effect, on the build that has it."""

    build: str
    workflow: WorkflowHandle[object, object]
    mid_step: bool = True
    cannot_read_journal: bool = False
    """A newer build has written events that this one does not know."""

    async def has_worker(self) -> bool:
        """A query goes to the build that the workflow is pinned to, and leaves no trace."""
        try:
            with suppress(WorkflowQueryFailedError):
                await self.workflow.query("__stack_trace", rpc_timeout=_ANSWER_WAIT)
        except RPCError:
            return False
        return True


@dataclass(frozen=True)
class Rollout:
    client: Client
    queue: str

    @property
    def name(self) -> str:
        """The worker deployment's. Temporal reserves some characters that a queue may have."""
        plain = "".join(c if c.isalnum() else "-" for c in self.queue)[:60]
        return plain if plain == self.queue else f"{plain}-{digest(self.queue, length=6)}"

    async def builds(self) -> Builds:
        request = DescribeWorkerDeploymentRequest(
            namespace=self.client.namespace, deployment_name=self.name
        )
        service = self.client.workflow_service
        try:
            # The server refuses this while the deployment is changing, or others are asking.
            found = await service.describe_worker_deployment(request, retry=True)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return Builds()
            raise
        info = found.worker_deployment_info
        versions = sorted(info.version_summaries, key=lambda v: -v.create_time.ToNanoseconds())
        return Builds(
            known=tuple(version.deployment_version.build_id for version in versions),
            current=info.routing_config.current_deployment_version.build_id,
            token=found.conflict_token,
        )

    async def make_current(self, build: str, seen: Builds) -> None:
        request = SetWorkerDeploymentCurrentVersionRequest(
            namespace=self.client.namespace,
            deployment_name=self.name,
            build_id=build,
            conflict_token=seen.token,
            identity="nightcrew",
            ignore_missing_task_queues=True,  # Those of the old build's hosts.
        )
        await self.client.workflow_service.set_worker_deployment_current_version(request)

    async def last_polls(self) -> dict[str, float]:
        """When a worker of each build last asked for work, by the server's clock."""
        request = DescribeTaskQueueRequest(
            namespace=self.client.namespace, task_queue=TaskQueue(name=self.queue)
        )
        pollers = (await self.client.workflow_service.describe_task_queue(request)).pollers
        polls = ((p.deployment_options.build_id, p.last_access_time.seconds) for p in pollers)
        return dict(sorted(polls))

    async def statuses(self) -> BuildList:
        """Temporal's own drainage status is minutes behind, and overlooks an effect under way."""
        builds, busy = await self.builds(), Counter([work.build async for work in self._work()])

        def status(id: str, n: int) -> BuildStatus:
            if id == builds.current:
                return BuildStatus(id=id, status="current", at_work=n)
            return BuildStatus(id=id, status="draining" if n else "drained", at_work=n)

        return BuildList(builds=tuple(status(id, busy[id]) for id in builds.known))

    async def tasks_on_other_builds(self, build: str) -> list[Work]:
        others = (
            f"WorkflowType = 'Task' AND TemporalWorkerDeploymentVersion != '{self.name}:{build}'"
        )
        return [task async for task in self._work(others) if task.build != build]

    async def _work(self, *conditions: str) -> AsyncIterator[Work]:
        queue = self.queue.replace("\\", "\\\\").replace("'", "\\'")
        query = " AND ".join([f"TaskQueue = '{queue}'", "ExecutionStatus = 'Running'", *conditions])
        async for found in self.client.list_workflows(query):
            handle = self.client.get_workflow_handle(found.id, run_id=found.run_id)
            described = await handle.describe()
            if described.close_time:
                continue
            pending = described.raw_description.pending_activities
            started = [activity for activity in pending if activity.state == _STARTED]
            if found.workflow_type != "Task":
                for activity in started:
                    yield Work(activity.last_deployment_version.build_id, handle)
            elif build := described.raw_info.versioning_info.deployment_version.build_id:
                yield Work(build, handle, bool(started), any(map(_cannot_read, pending)))


def _cannot_read(activity: PendingActivityInfo) -> bool:
    return activity.last_failure.application_failure_info.type == UnreadableJournal.__name__
