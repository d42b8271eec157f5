"""A scripted run that opens pull requests. Its maintainer comments on each, then closes it."""

from collections.abc import Mapping
from dataclasses import replace

from nightcrew.chaos.evidence import Evidence, Json
from nightcrew.chaos.scenario import Scenario
from nightcrew.chaos.script import COMMENT
from nightcrew.chaos.testbed import Testbed
from nightcrew.workspace.git.command import Git


class PullRequestScenario(Scenario):
    def __init__(
        self, testbed: Testbed, id: str, tasks: Mapping[str, int], delay: float = 0
    ) -> None:
        super().__init__(testbed, id, tasks, delay)
        self._published = Git(self.folder / "origin.git")
        self._project = testbed.forge.host(id, self._published.cwd)
        for script in self.scripts.values():
            script.revise(f"sleep {delay}")

    def _create_repository(self) -> None:
        super()._create_repository()
        self._git("clone", "--quiet", "--bare", ".", self._published.cwd)
        self._git("remote", "add", "origin", self._published.cwd)
        self._published("config", "core.logAllRefUpdates", "always")

    def _settings(self, usd: float) -> Json:
        forge = self.testbed.forge.settings(self._project)
        followed = {"deliver": "pull-request", "forge": forge, "follow": {"every": 1}}
        return super()._settings(usd) | followed

    def answer_requests(self) -> None:
        super().answer_requests()
        for pull in self._project.pulls:
            pull.comments = [COMMENT]
            pull.is_open = not self.find("pull.reply_posted", task=pull.task)

    def happened(self) -> list[str]:
        """Every push, by the forge's own reflog."""
        log = self._published.line("log", "--walk-reflogs", "--all", "--format=%gD %T")
        pushes = (line.split() for line in log.splitlines())
        return [f"push {ref.partition('@')[0].rpartition('/')[2]} {tree}" for ref, tree in pushes]

    def evidence(self) -> Evidence:
        return replace(super().evidence(), pulls=self._project.pulls)
