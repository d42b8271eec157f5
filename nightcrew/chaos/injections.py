"""The chaos day: six injections into the embedded service, each at a moment that is held for it."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import psutil

from nightcrew.chaos import sources
from nightcrew.chaos.checkers import CHECKERS, open_requests
from nightcrew.chaos.model import USD_A_REPLY, Hold
from nightcrew.chaos.processes import alive, kill
from nightcrew.chaos.scenario import Scenario
from nightcrew.chaos.scratch import PATIENCE, Stage, expect, wait_for
from nightcrew.chaos.verdicts import Verdict, check, gather
from nightcrew.service.deploys.build import copy_install

_TURNS = 2
_NEW_PROMPT = "This sentence came with the deploy."
_QUIET = 1.5
"""Seconds for which a stopped run is watched."""


@dataclass
class Scene:
    """What one injection works with."""

    stage: Stage
    luck: Random
    nights: list[Scenario] = field(default_factory=list)

    def scenario(self, id: str, *tasks: str, **longer: int) -> Scenario:
        if not self.stage.address:
            self.service()
        self.nights.append(Scenario(self.stage, id, dict.fromkeys(tasks, _TURNS) | longer))
        return self.nights[-1]

    def turn(self) -> int:
        return self.luck.randint(1, _TURNS)

    def hold(self, scenario: Scenario, task: str) -> Hold:
        return self.stage.model.hold(scenario.id, task, self.turn())

    def service(self) -> dict[str, psutil.Process]:
        up = json.loads(self.stage.nightcrew("up", "--json"))
        self.stage.address = up["address"]
        return {n: psutil.Process(up[f"{n}_pid"]) for n in ("supervisor", "server", "worker")}


def kill_the_worker(scene: Scene) -> str:
    worker, scenario = scene.service()["worker"], scene.scenario("kill", "editing", "asking")
    trap, reply = scenario.trap("editing", scene.turn()), scene.hold(scenario, "asking")
    scenario.start()
    trap.sprung()
    _reached(reply)
    kill(worker)
    reply.released.set()
    scenario.finish()
    lost = sorted(event["task"] for event in scenario.find("step.failed", fault="lost"))
    expect(lost == ["asking", "editing"], f"the kill should cut a step of each task, not {lost}")
    return "a command and a model call were cut and taken again; each edit landed once"


def hang_the_tests(scene: Scene) -> str:
    scenario = scene.scenario("hang", "hanging", "healthy")
    scenario.start(test="[ ! -e hanging.txt ] || sleep 3600", timeouts={"test": [1, 2]})
    scenario.finish(shelved="hanging")
    outcomes = [e["result"]["outcome"] for e in scenario.find("change.tested", task="hanging")]
    expect(outcomes == ["timed_out"] * 2, f"the tests should time out twice, and did {outcomes}")
    reason = scenario.wait_for("task.shelved", task="hanging")["reason"]
    expect("timeouts.test" in reason, f"the task was shelved for another reason: {reason}")
    return "killed after 1s, then 2s; that task went on the shelf, and the other finished"


def deliver_a_result_twice(scene: Scene) -> str:
    """The result reaches the journal and never Temporal, which therefore asks for it again."""
    service, scenario, turn = scene.service(), scene.scenario("twice", "job"), scene.turn()
    trap, key = scenario.trap("job", turn), f"1.{turn}.tool1"
    scenario.start()
    command = trap.sprung()
    service["supervisor"].suspend()
    try:
        kill(service["server"])
        kill(command)
        scenario.wait_for("tool.finished", step=key)
        kill(service["worker"])
    finally:
        service["supervisor"].resume()
    scenario.finish()
    deliveries = sources.deliveries(scene.stage.address, scenario.id, PATIENCE)
    times = sum(delivery.attempts for delivery in deliveries if delivery.key == key)
    expect(times > 1, "Temporal delivered the step only once")
    expect(len(scenario.find("step.started", step=key)) == 1, "the command ran again")
    return f"Temporal delivered the step {times} times; its command ran once"


def exhaust_the_budget(scene: Scene) -> str:
    scenario = scene.scenario("budget", release=1, spender=4)
    reply, replies = scene.stage.model.hold(scenario.id, "spender", 1), scene.luck.randint(5, 7)
    scenario.start(replies, deliver="merge", effects=[scenario.effect("deploy")])
    release = scenario.wait_for("request.opened", about="merge", task="release")
    reply.released.set()
    budget = scenario.wait_for("request.opened", about="budget")
    scenario.sight()
    expect(open_requests(scenario.look()) == [release, budget], "the release did not stay parked")
    scenario.answer(release)
    scenario.wait_for("change.merged", task="release")
    expect(open_requests(scenario.look()) == [budget], "approving the release lifted the budget")
    scenario.finish()
    return (
        f"spending stopped at ${replies * USD_A_REPLY:.2f}; the release waited, merged when "
        "approved, and a top-up finished the run"
    )


def deploy_new_code(scene: Scene) -> str:
    stage, old, scenario = scene.stage, scene.service()["worker"], scene.scenario("deploy", "job")
    trap = scenario.trap("job", scene.turn())
    last_reply = stage.model.hold(scenario.id, "job", _TURNS + 1)
    scenario.start()
    python = copy_install(build := stage.folder / "new-build")
    loaded = build / "loaded"
    _append(build / "code/nightcrew/prompts/coder.md", _NEW_PROMPT)
    _append(build / "code/workflows/__init__.py", f"open({str(loaded)!a}, 'w').close()")
    command = trap.sprung()
    stage.python = str(python)
    expect(scene.service()["worker"] != old, "`nightcrew up` of the new code kept the old worker")
    expect(alive(command), "the deploy cut a command short")
    kill(command)
    wait_for("the old worker to go", lambda: not alive(old))
    last_reply.released.set()
    scenario.finish()
    expect(loaded.exists(), "no worker ran the new code")
    prompts = {c.system for c in stage.model.calls if (c.run, c.role) == (scenario.id, "coder")}
    expect(len(prompts) == 1 and _NEW_PROMPT not in prompts.pop(), "the run's prompt changed")
    return "the run finished on the new code, with the prompt that it began with"


def pause_everything(scene: Scene) -> str:
    editing, asking = nights = scene.scenario("editing", "job"), scene.scenario("asking", "job")
    trap, reply = editing.trap("job", scene.turn()), scene.hold(asking, "job")
    for scenario in nights:
        scenario.start()
    command = trap.sprung()
    _reached(reply)
    scene.stage.nightcrew("stop", "--all")
    cuts = [scenario.wait_for("step.failed", fault="cut") for scenario in nights]
    wait_for("the command to be cut", lambda: not alive(command))
    reply.released.set()
    time.sleep(_QUIET)
    for scenario, cut in zip(nights, cuts, strict=True):
        scenario.sight()
        expect(scenario.look()[-1] == cut, f"run {scenario.id} went on after `stop --all`")
        scenario.say("resume")
    for scenario in nights:
        scenario.finish()
    return "`stop --all` cut a command and a model call in two runs; both finished after `resume`"


INJECTIONS: dict[str, Callable[[Scene], str]] = {
    "kill the worker mid-turn": kill_the_worker,
    "hang the tests twice": hang_the_tests,
    "deliver a tool result twice": deliver_a_result_twice,
    "exhaust the budget while a release is parked": exhaust_the_budget,
    "deploy new code mid-run": deploy_new_code,
    "pause everything": pause_everything,
}


def chaos_day(stage: Stage, seed: int) -> Iterator[Verdict]:
    for name, injection in INJECTIONS.items():
        yield inject(Scene(stage, Random(f"{seed} {name}")), name, injection)


def inject(scene: Scene, name: str, injection: Callable[[Scene], str]) -> Verdict:
    verdict = Verdict(name)
    with verdict.noting():
        verdict.detail = injection(scene)
    gathered = gather(scene.nights, verdict)
    verdict.surprises += [f"{c}: {found}" for c in CHECKERS for found in check(c, gathered)]
    return verdict


def _reached(hold: Hold) -> None:
    wait_for("a model call to begin", hold.reached.is_set)


def _append(file: Path, line: str) -> None:
    file.chmod(0o600)  # The installation may be read-only.
    file.write_text(f"{file.read_text(encoding='utf-8')}\n{line}\n", encoding="utf-8")
