"""A worker's part in a deploy: the newest live build takes the work over from the others."""

import asyncio
import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import WorkerDeploymentConfig

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.service.client import Temporal
from nightcrew.service.deploys.build import this_build
from nightcrew.service.deploys.promotion import LiveBuilds
from nightcrew.service.deploys.rollout import UNVERSIONED, Builds, Rollout, Work

_POLL = 5.0
_POLL_UNTIL_REGISTERED = 0.25
_MISSED_QUERIES = 2
"""After this many in a row, a build is taken to have no worker."""
_REFUSALS = (RPCStatusCode.UNIMPLEMENTED, RPCStatusCode.PERMISSION_DENIED)
_log = logging.getLogger(__name__)


class Deployment:
    def __init__(self, temporal: Temporal, *, embedded: bool) -> None:
        self._policy = os.environ.get("NIGHTCREW_DEPLOY") or "drain"
        if self._policy not in ("drain", "migrate", "off"):
            raise BadInput(f"NIGHTCREW_DEPLOY must be drain, migrate or off, not `{self._policy}`.")
        self._build, self._rollout = UNVERSIONED, Rollout(temporal.client, temporal.queue)
        self._live = LiveBuilds()
        self._missed: Counter[str] = Counter()
        self._winding_down: set[str | None] = set()
        self._was_allowed = False
        self.config: WorkerDeploymentConfig | None = None
        if not embedded and self._policy != "off":  # The embedded service has one build at a time.
            self._build = this_build().id
            version = WorkerDeploymentVersion(self._rollout.name, self._build)
            self.config = WorkerDeploymentConfig(version, True, VersioningBehavior.AUTO_UPGRADE)

    async def run(self, until: Callable[[], bool]) -> None:
        while not until() and (wait := await self.reconcile()):
            await asyncio.sleep(wait)

    async def reconcile(self) -> float | None:
        """Returns the seconds until the next time, or None if the server has no versioning."""
        try:
            builds = await self._rollout.builds()
            if self.config and self._build not in builds.known:
                return _POLL_UNTIL_REGISTERED  # The server learns of a build from its first poll.
            if builds.known and await self._is_newest(builds):
                await self._take_over(builds)
            self._was_allowed = True
        except RPCError as error:
            # A server that has allowed it once has versioning, and is now refusing the key.
            if self._was_allowed or error.status not in _REFUSALS:
                _log.warning("Cannot manage the deployment for now: %s", error.message)
            elif not self.config:
                return None
            else:
                raise Unavailable(
                    f"Temporal refuses worker versioning: {error.message}\n"
                    "Set NIGHTCREW_DEPLOY=off to work without it."
                ) from None
        return _POLL

    async def _is_newest(self, builds: Builds) -> bool:
        """A worker with no version ranks last, so it takes over once every build is gone."""
        polls, ranks = await self._rollout.last_polls(), (*builds.known, UNVERSIONED)
        return self._live.newest(self._build, ranks, polls, time.monotonic()) == self._build

    async def _take_over(self, builds: Builds) -> None:
        if builds.current != self._build:
            await self._rollout.make_current(self._build, builds)
            _log.info("Build %s now takes new work", this_build().id)
        others: defaultdict[str, list[Work]] = defaultdict(list)
        for task in await self._rollout.tasks_on_other_builds(self._build):
            others[task.build].append(task)
        await asyncio.gather(*(self._move(build, tasks) for build, tasks in others.items()))

    async def _move(self, build: str, tasks: list[Work]) -> None:
        """However a `Task` workflow ends, its run starts the next one on the current build."""
        self._missed[build] = 0 if await tasks[0].has_worker() else self._missed[build] + 1
        is_gone = self._missed[build] >= _MISSED_QUERIES
        for task in tasks:
            if task.cannot_read_journal or (is_gone and not task.mid_step):
                reason = f"No worker of build {build} can carry on with it."
                _log.info("Moving %s. %s", task.workflow.id, reason)
                await task.workflow.terminate(reason=reason)
            elif self._policy == "migrate" and task.workflow.run_id not in self._winding_down:
                await task.workflow.signal("wind_down")
                self._winding_down.add(task.workflow.run_id)
