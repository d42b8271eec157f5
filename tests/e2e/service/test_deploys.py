"""Deploying to workers of your own: drain, migrate, and builds that are gone."""

import asyncio
import signal
from contextlib import contextmanager
from uuid import uuid4

import pytest

from nightcrew.service.client import connect_embedded
from nightcrew.service.deploys.rollout import Rollout
from tests.support.approvals import asked
from tests.support.cli import Cli, Scenario, wait_for
from tests.support.databases import new_database
from tests.support.fleet import Member
from tests.support.installs import Install
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.processes import HeldReply, running
from tests.support.service import Service


class Fleet:
    """Workers on the shared server, with a queue of their own. Each has a key that names it."""

    def __init__(self, address, folder, repo, model, postgres):
        self._folder, self._repo, self._model, self._postgres = folder, repo, model, postgres
        if postgres:
            self.cli = Member(folder / "home", {"NIGHTCREW_JOURNAL": new_database().secret})
        else:
            self.cli = Cli(folder / "home")
        self.cli.env["TEMPORAL_ADDRESS"] = address
        self.cli.env["NIGHTCREW_TASK_QUEUE"] = f"fleet's.{uuid4().hex[:8]}"
        self._installs = {}
        model.respond = plays(bash("echo a >> log.txt"), bash("echo b >> log.txt"), SUBMIT)

    @contextmanager
    def worker(self, build, **env):
        if build not in self._installs:
            self._installs[build] = Install(self._folder / build, self.cli)
            self._installs[build].append("worker.py", f"# {build}")
        python, env = self._installs[build].python, env | {"WORKER": f"key-of-{build}"}
        if self._postgres:
            env["NIGHTCREW_HOME"] = str(self._folder / f"{build}-home")
        with running(self.cli, "-P", "-m", "worker", program=python, env=env) as worker:
            yield worker

    def scenario(self, brief):
        scenario = Scenario(self.cli, self._repo, self._model)
        tasks = [{"id": "job", "brief": brief}]
        scenario.configure(model=self._model.settings(api_key_env="WORKER"), tasks=tasks)
        return scenario

    def hold(self, scenario):
        held = HeldReply(self._model, turn=1)
        scenario.start()
        held.reached()
        return held

    def callers(self, brief):
        requests = [request for request in self._model.requests if request.brief == brief]
        return " ".join(r.headers["authorization"].rpartition("-")[2] for r in requests)

    async def asked_by_many(self):
        client = await connect_embedded(self.cli.env["TEMPORAL_ADDRESS"])
        rollout = Rollout(client, self.cli.env["NIGHTCREW_TASK_QUEUE"])
        return await asyncio.gather(*(rollout.builds() for _ in range(5)))

    def shows(self, *statuses):
        wait_for(lambda: statuses == tuple(b["status"] for b in self.cli.json("builds")["builds"]))


@pytest.fixture
def fleet(request, cli, tmp_path, repo, model):
    postgres = getattr(request, "param", None) == "postgres"
    return Fleet(Service(cli).address, tmp_path, repo, model, postgres)


@pytest.mark.parametrize(
    "fleet", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)
@pytest.mark.slow
def test_a_task_drains_on_the_old_build_and_a_parked_run_outlives_it(fleet):
    parked, working = fleet.scenario("parked"), fleet.scenario("working")
    with fleet.worker("old") as old:
        request = asked(parked.run(code=3, deliver="merge"))["job"]
        held = fleet.hold(working)
        with fleet.worker("new"):
            fleet.shows("current", "draining")
            held.release()
            working.wait()
            fleet.shows("current", "drained")
            assert {len(builds.known) for builds in asyncio.run(fleet.asked_by_many())} == {2}
            old.send_signal(signal.SIGUSR1)
            assert old.wait(60) == 0

            fleet.cli("reject", request, "--reason", "Look again.")
            parked.wait(code=None)

    assert fleet.callers("working") == "old old old old"
    assert fleet.callers("parked").startswith("old old old old new")


@pytest.mark.slow
@pytest.mark.parametrize("fleet", ["postgres"], indirect=True)
def test_a_task_migrates_at_the_end_of_its_turn(fleet, cli):
    scenario = fleet.scenario("job")

    def told():
        found = cli.temporal("workflow", "list", "-q", f"WorkflowId STARTS_WITH '{scenario.id}/'")
        child = next(word for word in found.stdout.split() if word.startswith(scenario.id))
        return "wind_down" in cli.temporal("workflow", "show", "-w", child, "-o", "json").stdout

    with fleet.worker("old"):
        held = fleet.hold(scenario)
        with fleet.worker("new", NIGHTCREW_DEPLOY="migrate"):
            wait_for(told)
            held.release()
            scenario.wait()

    assert fleet.callers("job") == "old old new new"
    assert scenario.delivered("log.txt") == "a\nb\n"
    assert not scenario.events("step.failed")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_lone_worker_is_replaced_mid_task_and_then_rolled_back(fleet):
    scenario, later, last = map(fleet.scenario, ("job", "later", "last"))
    with fleet.worker("old"):
        held = fleet.hold(scenario)
    held.release()
    with fleet.worker("new"):
        scenario.wait()
    with fleet.worker("old"):
        later.run()
    with fleet.worker("plain", NIGHTCREW_DEPLOY="off"):
        last.run()

    assert fleet.callers("job") == "old old new new new"
    assert scenario.delivered("log.txt") == "a\nb\n"
    assert fleet.callers("later") == "old old old old"
    assert fleet.callers("last") == "plain plain plain plain"
