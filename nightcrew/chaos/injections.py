"""Six fixed faults in the embedded service. Each holds a run at the right moment, then strikes."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import psutil

from nightcrew.chaos import sources
from nightcrew.chaos.checkers import CHECKERS
from nightcrew.chaos.model import USD_A_REPLY, Hold
from nightcrew.chaos.processes import alive, kill
from nightcrew.chaos.scenario import Scenario
from nightcrew.chaos.testbed import TIMEOUT, Testbed, expect, wait_for
from nightcrew.chaos.verdicts import Verdict, check, gather
from nightcrew.service.deploys.build import copy_install

_TURNS = 2
_NEW_PROMPT = "This sentence came with the deploy."
_QUIET = 1.5
"""Seconds for which a stopped run is watched."""


@dataclass
class Experiment:
    """One injection's testbed, random numbers and runs."""

    testbed: Testbed
    rng: Random
    scenarios: list[Scenario] = field(default_factory=list)

    def scenario(self, id: str, *tasks: str, **longer: int) -> Scenario:
        if not self.testbed.address:
            self.service()
        self.scenarios.append(Scenario(self.testbed, id, dict.fromkeys(tasks, _TURNS) | longer))
        return self.scenarios[-1]

    def turn(self) -> int:
        return self.rng.randint(1, _TURNS)

    def hold(self, scenario: Scenario, task: str) -> Hold:
        return self.testbed.model.hold(scenario.id, task, self.turn())

    def service(self) -> dict[str, psutil.Process]:
        up = json.loads(self.testbed.nightcrew("up", "--json"))
        self.testbed.address = up["cli_address"]
        return {n: psutil.Process(up[f"{n}_pid"]) for n in ("supervisor", "server", "worker")}


def kill_the_worker(experiment: Experiment) -> str:
    worker = experiment.service()["worker"]
    scenario = experiment.scenario("kill", "editing", "asking")
    point = scenario.break_at("editing", experiment.turn())
    reply = experiment.hold(scenario, "asking")
    scenario.start()
    point.wait_until_hit()
    _reached(reply)
    kill(worker)
    reply.released.set()
    scenario.finish()
    lost = sorted(event["task"] for event in scenario.find("step.failed", fault="lost"))
    expect(lost == ["asking", "editing"], f"the kill should cut a step of each task, not {lost}")
    return "a command and a model call were cut and taken again; each edit landed once"


def hang_the_tests(experiment: Experiment) -> str:
    scenario = experiment.scenario("hang", "hanging", "healthy")
    scenario.start(test="[ ! -e hanging.txt ] || sleep 3600", timeouts={"test": [1, 2]})
    scenario.finish(shelved="hanging")
    outcomes = [e["result"]["outcome"] for e in scenario.find("change.tested", task="hanging")]
    expect(outcomes == ["timed_out"] * 2, f"the tests should time out twice, and did {outcomes}")
    reason = scenario.wait_for("task.shelved", task="hanging")["reason"]
    expect("timeouts.test" in reason, f"the task was shelved for another reason: {reason}")
    return "killed after 1s, then 2s; that task went on the shelf, and the other finished"


def deliver_a_result_twice(experiment: Experiment) -> str:
    """The result reaches the journal and never Temporal, which therefore asks for it again."""
    service = experiment.service()
    scenario = experiment.scenario("twice", "job")
    turn = experiment.turn()
    point, key = scenario.break_at("job", turn), f"1.{turn}.tool1"
    scenario.start()
    command = point.wait_until_hit()
    service["supervisor"].suspend()
    try:
        kill(service["server"])
        kill(command)
        scenario.wait_for("tool.finished", step=key)
        kill(service["worker"])
    finally:
        service["supervisor"].resume()
    scenario.finish()
    deliveries = sources.deliveries(experiment.testbed.address, scenario.id, TIMEOUT)
    times = sum(delivery.attempts for delivery in deliveries if delivery.key == key)
    expect(times > 1, "Temporal delivered the step only once")
    expect(len(scenario.find("step.started", step=key)) == 1, "the command ran again")
    return f"Temporal delivered the step {times} times; its command ran once"


def exhaust_the_budget(experiment: Experiment) -> str:
    scenario = experiment.scenario("budget", release=1, spender=4)
    reply = experiment.testbed.model.hold(scenario.id, "spender", 1)
    replies = experiment.rng.randint(5, 7)
    scenario.start(replies, deliver="merge", effects=[scenario.effect("deploy")])
    release = scenario.wait_for("request.opened", about="merge", task="release")
    reply.released.set()
    budget = scenario.wait_for("request.opened", about="budget")
    scenario.sample_status()
    expect(scenario.open_requests() == [release, budget], "the release did not stay parked")
    scenario.answer(release)
    scenario.wait_for("change.merged", task="release")
    expect(scenario.open_requests() == [budget], "approving the release lifted the budget")
    scenario.finish()
    return (
        f"spending stopped at ${replies * USD_A_REPLY:.2f}; the release waited, merged when "
        "approved, and a top-up finished the run"
    )


def deploy_new_code(experiment: Experiment) -> str:
    testbed = experiment.testbed
    old = experiment.service()["worker"]
    scenario = experiment.scenario("deploy", "job")
    point = scenario.break_at("job", experiment.turn())
    last_reply = testbed.model.hold(scenario.id, "job", _TURNS + 1)
    scenario.start()
    python = copy_install(build := testbed.folder / "new-build")
    loaded = build / "loaded"
    _append(build / "code/nightcrew/prompts/coder.md", _NEW_PROMPT)
    _append(build / "code/workflows/__init__.py", f"open({str(loaded)!a}, 'w').close()")
    command = point.wait_until_hit()
    testbed.python = str(python)
    new = experiment.service()["worker"]
    expect(new != old, "`nightcrew up` of the new code kept the old worker")
    expect(alive(command), "the deploy cut a command short")
    kill(command)
    wait_for("the old worker to go", lambda: not alive(old))
    last_reply.released.set()
    scenario.finish()
    expect(loaded.exists(), "no worker ran the new code")
    prompts = {c.system for c in testbed.model.calls if (c.run, c.role) == (scenario.id, "coder")}
    expect(len(prompts) == 1 and _NEW_PROMPT not in prompts.pop(), "the run's prompt changed")
    return "the run finished on the new code, with the prompt that it began with"


def pause_everything(experiment: Experiment) -> str:
    scenarios = [experiment.scenario(id, "job") for id in ("editing", "asking")]
    editing, asking = scenarios
    point, reply = editing.break_at("job", experiment.turn()), experiment.hold(asking, "job")
    for scenario in scenarios:
        scenario.start()
    command = point.wait_until_hit()
    _reached(reply)
    experiment.testbed.nightcrew("stop", "--all")
    cuts = [scenario.wait_for("step.failed", fault="cut") for scenario in scenarios]
    wait_for("the command to be cut", lambda: not alive(command))
    reply.released.set()
    time.sleep(_QUIET)
    for scenario, cut in zip(scenarios, cuts, strict=True):
        scenario.sample_status()
        expect(scenario.read_events()[-1] == cut, f"run {scenario.id} went on after `stop --all`")
        scenario.signal("resume")
    for scenario in scenarios:
        scenario.finish()
    return "`stop --all` cut a command and a model call in two runs; both finished after `resume`"


INJECTIONS: dict[str, Callable[[Experiment], str]] = {
    "kill the worker mid-turn": kill_the_worker,
    "hang the tests twice": hang_the_tests,
    "deliver a tool result twice": deliver_a_result_twice,
    "exhaust the budget while a release is parked": exhaust_the_budget,
    "deploy new code mid-run": deploy_new_code,
    "pause everything": pause_everything,
}


def run_injections(testbed: Testbed, seed: int) -> Iterator[Verdict]:
    for name, injection in INJECTIONS.items():
        yield inject(Experiment(testbed, Random(f"{seed} {name}")), name, injection)


def inject(experiment: Experiment, name: str, injection: Callable[[Experiment], str]) -> Verdict:
    verdict = Verdict(name)
    with verdict.recording_failures():
        verdict.detail = injection(experiment)
    gathered = gather(experiment.scenarios, verdict)
    verdict.surprises += [f"{c}: {found}" for c in CHECKERS for found in check(c, gathered)]
    return verdict


def _reached(hold: Hold) -> None:
    wait_for("a model call to begin", hold.reached.is_set)


def _append(file: Path, line: str) -> None:
    file.chmod(0o600)  # The installation may be read-only.
    file.write_text(f"{file.read_text(encoding='utf-8')}\n{line}\n", encoding="utf-8")
