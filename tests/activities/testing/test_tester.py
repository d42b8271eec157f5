"""A tester works beside the coder, and their work merges in the same way whoever ends first."""

import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import ready_tasks
from nightcrew.core.planning.tester import findings
from nightcrew.core.review.caveats import caveats_of
from nightcrew.core.settings import Settings
from nightcrew.core.state import events as e
from nightcrew.core.state.evidence import RemoteCall
from nightcrew.core.state.evidence import TesterWork as Work
from nightcrew.journal.attempts import Attempt, Done, for_attempt, record_all_pending_events
from tests.support.approvals import asked, card, statuses
from tests.support.cli import tasks, wait_for
from tests.support.journals import (
    REQUIRED,
    Simulator,
    TaskDriver,
    outcome,
    replied,
    shell,
    submission,
    used,
)
from tests.support.model_server import ACCEPT, SUBMIT, bash, call
from tests.support.processes import Gate, Service, kill

SUITE = 'for test in test_*.sh; do sh "$test" || exit 1; done'
TWO = bash("echo 'VALUE = 2' > app.py")
WANTS_TWO = bash("echo 'grep -q 2 app.py' > test_two.sh")
TESTED = call("submit", summary="VALUE must be 2.")
NIGHT = {
    "coder-first": ([TWO, SUBMIT], [WANTS_TWO, TESTED]),
    "tester-first": ([TWO, SUBMIT], [WANTS_TWO, TESTED]),
    "clash": (
        [
            bash("echo 'VALUE = 2' > app.py; echo 'test -s app.py' > test_two.sh"),
            SUBMIT,
            SUBMIT,
            bash("sed -i '/^[<=>]/d' test_two.sh"),
            SUBMIT,
        ],
        [
            bash("echo true > test_two.sh; echo 'VALUE = 2' > app.py"),
            TESTED,
            bash("git checkout app.py"),
            TESTED,
            WANTS_TWO,
            TESTED,
        ],
    ),
    "disagree": (
        [bash("echo 'VALUE = 3' > app.py"), SUBMIT, bash("sed -i s/2/3/ test_two.sh"), SUBMIT],
        [WANTS_TWO, TESTED],
    ),
    "hole": ([TWO, SUBMIT], [call("give_up", reason="Nothing to test.")]),
}


def team(scenario, scripts, before=lambda request: None):
    scenario.repo.commit({"test_old.sh": "test -e app.py\n"})
    scenario.settings |= {"test": SUITE, "roles": {"tester": {}}, "tasks": tasks(*scripts)}

    def respond(request):
        before(request)
        if request.role == "reviewer":
            return ACCEPT
        script = scripts[request.brief][request.role == "tester"]
        return script[min(request.turn, len(script) - 1)]

    scenario.model.respond = respond


def tree(scenario, task):
    return scenario.repo.git("rev-parse", f"{scenario.branch(task)}^{{tree}}")


def test_a_night_with_a_tester(scenario, model):
    def in_order(request):
        first = {
            ("coder-first", "tester"): "coder-first",
            ("tester-first", "coder"): "tester-first+tester",
        }
        if other := first.get((request.brief, request.role)):
            wait_for(lambda: any(s["task"] == other for s in scenario.events("change.submitted")))

    team(scenario, NIGHT, in_order)
    status = scenario.run(code=3, limits={"concurrency": 1})

    views = {task["id"]: task for task in status["tasks"]}
    assert statuses(status) == dict.fromkeys(NIGHT, "done") | {"disagree": "waiting"}
    assert sum(task["spent"]["tokens"] for task in views.values()) == status["spent"]["tokens"]
    assert tree(scenario, "coder-first") == tree(scenario, "tester-first")
    assert scenario.delivered("test_two.sh", "coder-first") == "grep -q 2 app.py\n"
    assert not any("VALUE = 2" in request.text for request in model.of("tester", "coder-first"))
    assert "rebuilt" not in model.of("tester", "coder-first")[-1].text
    assert "VALUE must be 2." in model.of("reviewer", "coder-first")[0].text

    told = model.of("tester", "clash")[-1].text
    assert "these are not: app.py" in told and "Your tests pass although" in told
    assert "Conflict markers remain" in model.of("coder", "clash")[-1].text
    assert scenario.delivered("test_two.sh", "clash") == "test -s app.py\ngrep -q 2 app.py\n"
    assert "wrote the same lines of test_two.sh" in views["clash"]["flags"][0]

    assert "a tester wrote tests" in model.of("coder", "disagree")[2].text
    assert "The tests as it wrote them fail" in card(scenario, asked(status)["disagree"])
    assert scenario.branch("disagree") not in scenario.repo.git("branch")

    assert (views["hole"]["tester"], scenario.repo.files(scenario.branch("hole"))) == (
        "shelved",
        ["app.py", "test_old.sh"],
    )
    assert "The tester left no tests. The tester gave up: Nothing" in views["hole"]["flags"][0]
    assert "4 of 5 tasks done" in scenario.report()
    assert "is a tester" in scenario.cli("retry", scenario.id, "hole+tester", code=2).stderr
    assert scenario.cli.json("replay", scenario.id)["same"]
    scenario.cli("bottle", scenario.id, "clash", bottle := scenario.config.with_suffix(".bottle"))
    assert scenario.cli.json("replay", bottle)["same"]
    scenario.cli("bottle", scenario.id, "clash+tester", bottle := bottle.with_stem("tester"))
    assert scenario.cli.json("replay", bottle)["same"]


@pytest.mark.slow
@pytest.mark.parametrize("held", ["coder", "tester", "both"])
def test_kill_9_of_either_gives_the_same_merge(own_scenario, tmp_path, held):
    scenario, gates = (
        own_scenario,
        {role: Gate(tmp_path / "gates", role) for role in ("coder", "tester")},
    )
    coder = bash(f"echo 'OTHER = 2' >> app.py; {gates['coder'].command}")
    tester = bash(f"echo 'grep -q 2 app.py' >> test_two.sh; {gates['tester'].command}")
    team(scenario, {"job": ([coder, SUBMIT], [tester, TESTED])})
    scenario.start(sandbox={"read": [str(tmp_path / "gates")]})
    for role, gate in gates.items():
        gate.reached()
        if held not in (role, "both"):
            gate.open()
            wait_for(lambda: scenario.events("change.submitted"))

    kill(Service(scenario.cli).worker)
    for gate in gates.values():
        gate.open()
    scenario.wait()

    assert len(scenario.events("step.failed")) >= (2 if held == "both" else 1)
    assert scenario.delivered("app.py") == "VALUE = 1\nOTHER = 2\n"
    assert scenario.delivered("test_two.sh") == "grep -q 2 app.py\n"


def pair(sim, **more):
    [coder] = sim.prepared(roles={"tester": {}}, **more)
    with sim.write() as tx:
        record_all_pending_events(tx, coder.id)
    return coder, TaskDriver(sim, coder.id, "job+tester")


def merged_state(moves):
    """Each move is a step of one stream, which is finished or is lost with its worker."""
    with tempfile.TemporaryDirectory() as folder:
        coder, tester = hands = pair(sim := Simulator(Path(folder, "journal.db")))
        for which, lost in [*moves, *[(0, False), (1, False)] * 8]:
            driver = hands[which]
            if not driver.step or coder.task.checks.tester_work:
                continue
            if not isinstance(attempt := driver.begin(), Attempt) or lost:
                continue
            use = (
                submission(driver.name)
                if driver.task.agents.turns
                else shell("edit", snapshot=driver.name)
            )
            match attempt.intent.does:
                case "model":
                    done = replied(attempt)
                case "tool":
                    done = used(attempt, use)
                case "test":
                    done = outcome(attempt, tests="failed")
                case "join":
                    theirs, ours = (h.task.checks.rounds[-1] for h in (tester, coder))
                    ids = {"tree": theirs.change.tree, "pack": "", "summary": theirs.summary}
                    work = Work(files=(), findings=findings(tester.task), **ids)
                    both = f"{ours.change.tree} {work.tree}"
                    joined = e.Joined(task="job", work=work, snapshot=both, pack="")
                    done = Done(joined.but(change=ours.change.but(snapshot=both)))
            driver.finish(attempt, done)
        task, spent = coder.task, coder.run.spent_on(coder.task)
        assert (coder.step.does, tester.task.status) == ("test", "done")
        sim.journal.close()
    rounds = [round.but(at=0) for round in task.checks.rounds]
    return (
        task.files.snapshot,
        rounds,
        task.checks.tester_work,
        task.agents.coder,
        task.flags,
        spent,
    )


@cache
def in_lockstep():
    return merged_state([])


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 1), st.booleans()), max_size=11))
def test_the_merged_state_is_the_same_in_any_order_and_through_any_crash(moves):
    assert merged_state(moves) == in_lockstep()


def test_the_tester_shares_its_tasks_slot_budget_and_fate(sim):
    coder, tester = pair(sim, budget={"task": {"turns": 4}}, limits={"concurrency": 1})
    assert ready_tasks(coder.run) == ("job", "job+tester")

    assert (tester.work(3), coder.work(), tester.work()) == (3, 1, 0)
    [request] = coder.run.open_requests
    assert coder.task.request == tester.task.request == request.id

    coder.say("drop", task="job")
    with sim.write() as tx:
        assert (
            record_all_pending_events(tx, coder.id).finished and not tx.run(coder.id).open_requests
        )
    coder.say("retry", task="job")
    with sim.write() as tx:
        assert ready_tasks(record_all_pending_events(tx, coder.id)) == ("job", "job+tester")


def test_retry_brings_back_a_tester_that_was_shelved_for_the_tasks_budget(sim):
    coder, tester = pair(sim, budget={"task": {"turns": 2}})
    assert (tester.work(), coder.work()) == (2, 0)
    coder.say("reject", request=coder.task.request, reason="Not tonight.")
    coder.run_step()
    assert coder.task.status == tester.task.status == "shelved"

    coder.say("retry", task="job")

    assert ready_tasks(coder.run) == ("job", "job+tester")


def test_a_reload_calls_no_tester_for_a_change_that_is_being_tested(sim):
    [coder] = sim.prepared()
    coder.turn(submission("done"))
    coder.begin()
    pins, with_tester = (
        coder.run.pins,
        Settings(**REQUIRED, tasks=tasks("job"), roles={"tester": {}}),
    )
    pins = pins.but(settings=pins.settings.but(roles=with_tester.roles))

    with sim.write() as tx:
        tx.append(coder.id, [e.RunReconfigured(pins=pins, changes=())])
        assert list(record_all_pending_events(tx, coder.id).tasks) == ["job"]


def approved_call(driver):
    driver.finish(attempt := driver.begin(), replied(attempt))
    call = RemoteCall(server="tracker", tool="close", arguments="{}")
    driver.finish(driver.begin(), Done(e.ToolAsked(task=driver.name, call=call)))
    driver.say("approve", request=driver.task.request)


def test_dropping_a_task_takes_back_the_approval_of_a_call(sim):
    coder, _ = pair(sim)
    approved_call(coder)

    coder.say("drop", task="job")
    coder.say("retry", task="job")

    assert ([r.about for r in coder.run.open_requests], coder.step) == (["tool"], None)


def test_a_call_in_doubt_is_not_forgotten_when_its_task_ends(sim):
    coder, tester = pair(sim)
    approved_call(tester)
    attempt = tester.begin()
    with sim.write() as tx:
        tx.append(tester.id, [for_attempt(attempt.intent, e.ToolSent(task=tester.name))])
    tester.finish(attempt, Failure(fault="cut", error="It timed out."))

    coder.say("drop", task="job")
    assert [request.about for request in coder.run.open_requests] == ["in-doubt"]

    coder.say("drop", task="job+tester")
    assert coder.run.finished and "may have happened" in caveats_of(tester.task)[0]
