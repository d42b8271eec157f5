"""A run that follows its pull requests, and waiting for what comes of them."""

from tests.support.cli import wait_for
from tests.support.pull_requests import UNGATED


def followed(forge, every="0.1s", gate=UNGATED, follow=None, **settings):
    follow = {"every": every, **(follow or {})}
    table = forge.settings()
    return {"deliver": "pull-request", "forge": table, "gate": gate, "follow": follow, **settings}


class Followed:
    """One task's pull request."""

    def __init__(self, scenario, forge, task="job", seconds=90):
        self.scenario, self.forge, self.id, self.seconds = scenario, forge, task, seconds
        self.branch = scenario.branch(task)

    @property
    def number(self):
        (pull,) = self.forge.pulls_of(self.branch)
        return pull.number

    @property
    def head(self):
        return self.forge.tip(self.branch)

    @property
    def task(self):
        return self.scenario.state().tasks[self.id]

    @property
    def view(self):
        return next(t for t in self.scenario.status()["tasks"] if t["id"] == self.id)["follow"]

    def file(self, name):
        return self.forge.git("show", f"{self.branch}:{name}")

    def commits(self):
        """How many it has that the base lacks."""
        return int(self.forge.git("rev-list", "--count", f"main..{self.branch}"))

    def until(self, condition):
        return wait_for(lambda: condition(self.task), self.seconds)

    def revised(self, rounds):
        """Wait until that round is pushed, and its threads have their replies."""

        def is_over(task):
            following = task.following
            replied = all(thread.replied for thread in following.threads)
            return following.rounds >= rounds and task.status == "done" and replied

        self.until(is_over)

    def polled(self, times=3):
        """Wait for this many more polls: enough for a revision to have begun, if one is due."""
        path = f"/{self.number}"

        def polls():
            return sum(call.path.endswith(path) for call in self.forge.calls)

        before = polls()
        wait_for(lambda: polls() >= before + times)
