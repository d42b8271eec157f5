"""Polling a run's pull requests on durable timers, beside `Run`'s main loop."""

from activities.follow.poll import Poll, poll_pull_requests
from workflows.policies import BACKGROUND_JOB, execute
from workflows.waiting import history_is_long, wait_until


class Follower:
    def __init__(self, run: str) -> None:
        self.key: str | None = None
        """The plan's `polling`. A change ends the wait, and None ends the polling."""
        self._poll = Poll(run=run)

    async def until_news(self, history_events: int) -> None:
        """A poll that finds nothing costs one activity and one timer, and no new plan."""
        while key := self.key:
            result = await execute(poll_pull_requests, BACKGROUND_JOB, self._poll)
            self._poll = result.next
            if result.news:
                return
            await self._sleep(key, result.wait)
            if history_is_long(limit=history_events):
                return

    async def _sleep(self, key: str, seconds: float) -> None:
        await wait_until(lambda: self.key != key, seconds)
