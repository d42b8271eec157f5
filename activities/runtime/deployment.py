"""A worker's part in a deploy: taking the work over from older builds, and making way for newer."""

import asyncio
import logging
import os
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

from temporalio import activity
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
    Worker,
    WorkerDeploymentConfig,
)

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.service.client import Temporal
from nightcrew.service.deploys.build import this_build
from nightcrew.service.deploys.promotion import Roll
from nightcrew.service.deploys.rollout import UNVERSIONED, Builds, Rollout, Work
from nightcrew.service.embedded.upgrade import RETIRE

_POLICIES = ("drain", "migrate", "off")
_LOOK = 5.0
_FIRST_LOOKS = 0.25
_SILENCES = 2
_REFUSALS = (RPCStatusCode.UNIMPLEMENTED, RPCStatusCode.PERMISSION_DENIED)
_log = logging.getLogger(__name__)


class Deployment(Interceptor):
    def __init__(self, temporal: Temporal, *, embedded: bool) -> None:
        self._policy = os.environ.get("NIGHTCREW_DEPLOY") or "drain"
        if self._policy not in _POLICIES:
            raise BadInput(f"NIGHTCREW_DEPLOY must be drain, migrate or off, not `{self._policy}`.")
        self._build, self._rollout = UNVERSIONED, Rollout(temporal.client, temporal.queue)
        self._retiring = asyncio.Event()
        self._roll = Roll()
        self._silences: Counter[str] = Counter()
        self._told: set[str] = set()
        self._has_looked = False
        self.config: WorkerDeploymentConfig | None = None
        if not embedded and self._policy != "off":  # The embedded service has one build at a time.
            self._build = this_build().id
            version = WorkerDeploymentVersion(self._rollout.name, self._build)
            self.config = WorkerDeploymentConfig(version, True, VersioningBehavior.AUTO_UPGRADE)

    @property
    def retiring(self) -> bool:
        return self._retiring.is_set()

    async def attend(self, *workers: Worker) -> None:
        asyncio.get_running_loop().add_signal_handler(RETIRE, self._retiring.set)
        while not self.retiring:
            wait = await self._look()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._retiring.wait(), wait)
        _log.info("Retiring: this worker exits once its steps have ended")
        await asyncio.gather(*(worker.shutdown() for worker in workers))
        signal.raise_signal(signal.SIGTERM)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Finishing(next, self._retiring)

    async def _look(self) -> float | None:
        """Returns how long to leave it before the next look, if there is to be one."""
        try:
            builds = await self._rollout.builds()
            if self.config and self._build not in builds.known:
                return _FIRST_LOOKS  # The server learns of a build from its first poll.
            if builds.known and await self._is_in_charge(builds):
                await self._take_charge(builds)
            self._has_looked = True
        except RPCError as error:
            # A server that has allowed it once has versioning, and is now refusing the key.
            if self._has_looked or error.status not in _REFUSALS:
                _log.warning("Cannot tend the deployment for now: %s", error.message)
            elif not self.config:
                return None
            else:
                raise Unavailable(
                    f"Temporal refuses worker versioning: {error.message}\n"
                    "Set NIGHTCREW_DEPLOY=off to work without it."
                ) from None
        return _LOOK

    async def _is_in_charge(self, builds: Builds) -> bool:
        """A worker with no version ranks last, so a build that is gone cannot starve it."""
        polls, ranks = await self._rollout.last_polls(), (*builds.known, UNVERSIONED)
        return self._roll.newest_alive(self._build, ranks, polls, time.monotonic()) == self._build

    async def _take_charge(self, builds: Builds) -> None:
        if builds.current != self._build:
            await self._rollout.make_current(self._build, builds)
            _log.info("Build %s now takes new work", this_build().id)
        others: defaultdict[str, list[Work]] = defaultdict(list)
        for stint in await self._rollout.stints_beyond(self._build):
            others[stint.build].append(stint)
        await asyncio.gather(*(self._tend(build, stints) for build, stints in others.items()))

    async def _tend(self, build: str, stints: list[Work]) -> None:
        """However a stint ends, its run starts the next on the current build."""
        self._silences[build] = 0 if await stints[0].is_served() else self._silences[build] + 1
        for stint in stints:
            if stint.outgrown or (self._silences[build] >= _SILENCES and not stint.mid_step):
                reason = f"No worker of build {build} can carry on with it."
                _log.info("Moving %s. %s", stint.workflow.id, reason)
                await stint.workflow.terminate(reason=reason)
            elif self._policy == "migrate" and stint.workflow.id not in self._told:
                await stint.workflow.signal("wind_down")
                self._told.add(stint.workflow.id)


class _Finishing(ActivityInboundInterceptor):
    """A worker that shuts down cancels its activities. One that retires lets them finish."""

    def __init__(self, next: ActivityInboundInterceptor, retiring: asyncio.Event) -> None:
        super().__init__(next)
        self._retiring = retiring

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        working = asyncio.ensure_future(super().execute_activity(input))
        while not working.done():
            try:
                await asyncio.wait([working])
            except asyncio.CancelledError:
                why = activity.cancellation_details()
                if not (self._retiring.is_set() and why and why.worker_shutdown):
                    working.cancel()
        return working.result()
