"""When a schedule's runs are due, and which tasks each one takes."""

from datetime import UTC, datetime

import pytest

from nightcrew.core.schedules.chores import Chores
from nightcrew.core.schedules.schedule import ScheduledRun, unrecorded
from nightcrew.core.schedules.task_selection import choose
from nightcrew.core.settings import TaskSettings
from nightcrew.core.state import events as e
from nightcrew.core.state.pins import Backlog
from nightcrew.intake.backlog.sources import with_backlog
from nightcrew.journal.schedules import ScheduleStore, wait_for_other_run
from nightcrew.schedules.inputs import read_settings
from tests.support.cli import write_toml
from tests.support.github_server import GitHubServer
from tests.support.simulator import PARIS, REQUIRED, at_the_gate, outcome


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def spec(id, *after, brief=None):
    return TaskSettings(id=id, brief=brief or id, after=after)


def scheduled(sim, id, names=("job",), **settings):
    sim.now += 1
    drivers = sim.start(id, names, **settings)
    with sim.write() as tx:
        tx.append(id, [e.RunScheduled(schedule="nightly")])
        scheduled_run = ScheduledRun(
            schedule="nightly", due=sim.now, outcome="started", detail="", run=id
        )
        ScheduleStore(tx.connection).record(scheduled_run)
    return drivers


def with_statuses(run, **statuses):
    return run.but(tasks={id: t.but(status=statuses[id]) for id, t in run.tasks.items()})


def test_scheduled_runs_follow_the_clocks_of_their_zone():
    spring = PARIS.due_between(utc(2027, 3, 27), utc(2027, 3, 29, 12))
    autumn = PARIS.due_between(utc(2027, 10, 31), utc(2027, 10, 31, 12))

    assert spring == [utc(2027, 3, 27, 1, 30), utc(2027, 3, 29, 0, 30)]
    assert autumn == [utc(2027, 10, 31, 0, 30), utc(2027, 10, 31, 1, 30)]


def test_a_scheduled_run_is_missed_once_its_window_has_closed_with_no_record():
    schedule, times = (
        PARIS.but(since=utc(2027, 1, 1, 12)),
        [utc(2027, 1, d, 1, 30) for d in (2, 3, 4)],
    )
    ran = [ScheduledRun(schedule="nightly", due=times[1], outcome="skipped", detail="")]

    assert [one.due for one in unrecorded(schedule, ran, times[2] + 1_800)] == times[:1]
    assert [one.due for one in unrecorded(schedule, ran, times[2] + 3_600)] == times[::2]
    assert unrecorded(schedule.but(paused="paused by Ada"), ran, times[2] + 3_600) == []


def test_a_scheduled_run_takes_what_is_new_and_waits_for_work_that_has_not_landed(sim):
    past = {"landed": "done", "open": "done", "gate": "waiting", "shelf": "shelved"}
    past |= {"dropped": "skipped", "begun": "working", "queued": "queued", "reworded": "shelved"}
    run = with_statuses(sim.start(names=past)[0].run, **past)
    backlog = [spec(id) for id in past if id != "reworded"] + [spec("reworded", brief="Anew")]
    backlog += [
        spec("last", "blocked"),
        spec("blocked", "open"),
        spec("free", "landed", "reworded"),
    ]

    choice = choose(backlog, [run], lambda _, task: task.id == "landed")

    assert choice.tasks == [spec("reworded", brief="Anew"), spec("free", "reworded")]
    assert choice.left_out["gate"] == "It is waiting in run night."
    assert choice.left_out["last"] == "It is after blocked, whose work is not in the base."
    assert not choice.taken_over


@pytest.mark.parametrize(("command", "taken"), [("pause", ["later"]), ("stop", [])])
def test_a_paused_scheduled_run_gives_up_the_tasks_that_it_never_began(sim, command, taken):
    begun, _ = scheduled(sim, "monday", ["begun", "later"])
    begun.run_step()
    begun.command(command)

    choice = choose([spec("begun"), spec("later")], [begun.run], lambda *_: False)

    assert [task.id for task in choice.tasks] == taken
    assert choice.taken_over == [("monday", id) for id in taken]


def test_a_paused_scheduled_run_keeps_what_was_paid_for_or_steered_and_not_what_only_gave_way(sim):
    retried, steered, held = scheduled(sim, "monday", ["retried", "steered", "held"])
    retried.run_step()
    with sim.write() as tx:
        tx.append("monday", [e.TaskShelved(task="retried", reason="Stuck.")])
        tx.append("monday", [e.TaskHeld(task="held", cause="night", detail="Waiting.")])
    steered.command("steer", task="steered", message="Use tabs.")
    retried.command("pause")
    retried.command("retry", task="retried")

    choice = choose([spec(id) for id in held.run.tasks], [held.run], lambda *_: False)

    assert choice.taken_over == [("monday", "held")]
    assert list(choice.left_out) == ["retried", "steered"]


def test_a_later_run_that_skipped_a_task_does_not_hide_that_it_is_done(sim):
    monday = with_statuses(sim.prepared("monday")[0].run, job="done")
    [later] = sim.start("by-hand")
    with sim.write() as tx:
        tx.append("by-hand", [e.TaskSkipped(task="job", reason="", follows="another")])

    assert choose([spec("job")], [later.run], lambda *_: False).tasks
    assert not choose([spec("job")], [later.run, monday], lambda *_: False).tasks


def test_tasks_that_share_a_brief_are_told_apart_by_their_ids(sim):
    run = with_statuses(sim.start(names=["lint"])[0].run, lint="done")
    twin = spec("lint-web", brief="lint")

    assert choose([spec("lint"), twin], [run], lambda *_: False).tasks == [twin]
    assert choose([twin], [run], lambda *_: False).tasks == []


def repeat(run, brief="job", due=True, settled=False):
    chores = Chores("nightly", run.started + (1 if due else -1), lambda *_: settled)
    return choose([spec("job", brief=brief)], [run], lambda *_: False, chores)


@pytest.mark.parametrize("status", ["done", "answered", "skipped"])
def test_a_chore_is_taken_again_once_its_last_copy_is_settled_and_it_is_due(sim, status):
    run = with_statuses(scheduled(sim, "monday")[0].run, job=status)

    assert repeat(run, settled=True).tasks
    assert "not due" in repeat(run, due=False, settled=True).left_out["job"]
    assert repeat(run, brief="Reworded", due=False, settled=True).tasks
    assert bool(repeat(run).tasks) == (status != "done")


def test_a_chore_at_the_gate_is_not_joined_by_a_second_even_if_it_is_reworded(sim):
    [copy] = scheduled(sim, "monday", deliver="merge")
    copy.run_step()
    request = at_the_gate(copy)

    for brief in ("job", "Reworded"):
        assert repeat(copy.run, brief).left_out == {
            "job": "Its last copy is waiting in run monday."
        }
    copy.command("reject", request=request, reason="Not this week.", final=True)
    assert repeat(copy.run).tasks


def test_a_shelved_chore_is_replaced_unless_a_person_has_steered_it(sim):
    def shelve():
        with sim.write() as tx:
            tx.append("monday", [e.TaskShelved(task="job", reason="Stuck.")])

    [copy] = scheduled(sim, "monday")
    shelve()
    assert repeat(copy.run).taken_over == [("monday", "job")]

    copy.command("steer", task="job", message="Leave numpy alone.")
    shelve()
    assert "`retry` or `drop`" in repeat(copy.run).left_out["job"]


def test_a_resumed_scheduled_run_goes_first_once_the_steps_in_flight_have_ended(sim):
    def waits(driver):
        with sim.write() as tx:
            return wait_for_other_run(tx, driver.step) is not None

    [monday] = scheduled(sim, "monday")
    monday.command("pause")
    [tuesday] = scheduled(sim, "tuesday")
    assert not waits(tuesday)
    in_flight = tuesday.begin()

    monday.command("resume")
    assert waits(monday)
    tuesday.finish(in_flight, outcome(in_flight))
    assert (waits(monday), waits(tuesday)) == (False, True)
    assert "Waiting for run monday" in tuesday.task.reason

    monday.command("pause")
    assert not waits(tuesday)


def test_a_curfew_is_in_the_schedules_zone_and_a_label_may_have_no_issue(tmp_path, repo):
    github, remarks = GitHubServer(tmp_path), []
    settings = {
        "repo": str(repo.path),
        "timeouts": {"curfew": "07:00"},
        "github": github.settings(),
    }
    config = write_toml(tmp_path / "nightcrew.toml", REQUIRED | settings)
    written = read_settings(PARIS.but(config=str(config), zone="Asia/Tokyo"))

    def backlog():
        token = {"GITHUB_TOKEN": github.token}
        labelled = Backlog(labels=("night",))
        found = with_backlog(written, labelled, token, remarks.append, refused={})
        return [task.id for task in found.settings.tasks]

    try:
        assert backlog() == []
        github.add_issue("Mend it", labels=["night"])
        assert backlog() == ["issue-1"]
    finally:
        github.close()
    assert remarks == ["No open issue is labelled night now."]
    assert written.settings.timeouts.curfew.isoformat() == "07:00:00+09:00"
