"""The tester's place in a task's state: its slot, its budget and the merge of its work."""

import tempfile
from functools import cache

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
from tests.support.cli import tasks
from tests.support.simulator import (
    REQUIRED,
    Simulator,
    TaskDriver,
    new_journal,
    outcome,
    replied,
    shell,
    submission,
    used,
)


def pair(sim, **more):
    [coder] = sim.prepared(roles={"tester": {}}, **more)
    with sim.write() as tx:
        record_all_pending_events(tx, coder.id)
    return coder, TaskDriver(sim, coder.id, "job+tester")


def merged_state(moves):
    """Each move is a step of one stream, which is finished or is lost with its worker."""
    with tempfile.TemporaryDirectory() as folder:
        coder, tester = drivers = pair(sim := Simulator(new_journal(folder), alone=True))
        for which, lost in [*moves, *[(0, False), (1, False)] * 8]:
            driver = drivers[which]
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

    coder.command("drop", task="job")
    with sim.write() as tx:
        assert (
            record_all_pending_events(tx, coder.id).finished and not tx.run(coder.id).open_requests
        )
    coder.command("retry", task="job")
    with sim.write() as tx:
        assert ready_tasks(record_all_pending_events(tx, coder.id)) == ("job", "job+tester")


def test_retry_brings_back_a_tester_that_was_shelved_for_the_tasks_budget(sim):
    coder, tester = pair(sim, budget={"task": {"turns": 2}})
    assert (tester.work(), coder.work()) == (2, 0)
    coder.command("reject", request=coder.task.request, reason="Not tonight.")
    coder.run_step()
    assert coder.task.status == tester.task.status == "shelved"

    coder.command("retry", task="job")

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
    driver.command("approve", request=driver.task.request)


def test_dropping_a_task_takes_back_the_approval_of_a_call(sim):
    coder, _ = pair(sim)
    approved_call(coder)

    coder.command("drop", task="job")
    coder.command("retry", task="job")

    assert ([r.about for r in coder.run.open_requests], coder.step) == (["tool"], None)


def test_a_call_in_doubt_is_not_forgotten_when_its_task_ends(sim):
    coder, tester = pair(sim)
    approved_call(tester)
    attempt = tester.begin()
    with sim.write() as tx:
        tx.append(tester.id, [for_attempt(attempt.intent, e.ToolSent(task=tester.name))])
    tester.finish(attempt, Failure(fault="cut", error="It timed out."))

    coder.command("drop", task="job")
    assert [request.about for request in coder.run.open_requests] == ["in-doubt"]

    coder.command("drop", task="job+tester")
    assert coder.run.finished and "may have happened" in caveats_of(tester.task)[0]
