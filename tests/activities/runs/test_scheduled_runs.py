"""Starting a schedule's run: what it takes, and how late it may be."""

import time
from types import SimpleNamespace

import pytest

from activities.runtime.this_worker import WorkerContext
from activities.schedules import launch as launching
from nightcrew.host.home import Home
from nightcrew.intake.reload import reload_settings
from nightcrew.journal.schedules import ScheduleStore
from nightcrew.schedules.status import schedule_warnings
from tests.support.cli import tasks, write_toml
from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.pull_requests import ENV, UNGATED, github, with_pull_requests  # noqa: F401
from tests.support.simulator import DAY, PARIS, REQUIRED, TaskDriver


@pytest.fixture
def launch(sim, repo, tmp_path, monkeypatch):
    """Starts the first run of a new schedule. `meanwhile` comes before its run opens."""
    context = WorkerContext(Home(tmp_path), sim.journal)
    monkeypatch.setattr(launching, "this_worker", lambda: context)
    pin = launching._pin

    def launch(name, *backlog, meanwhile=lambda: None):
        def slowly(*args):
            monkeypatch.setattr(launching, "_pin", pin)
            meanwhile()
            return pin(*args)

        settings = {"repo": str(repo.path), "tasks": tasks(*backlog), "sandbox": {"kind": "none"}}
        settings |= {"timeouts": {"curfew": "07:00"}}
        config = write_toml(tmp_path / f"{name}.toml", REQUIRED | settings)
        schedule = PARIS.but(name=name, config=str(config), zone="Asia/Kathmandu")
        with sim.journal.write() as tx:
            ScheduleStore(tx.connection).save(schedule.but(since=tx.now))
        monkeypatch.setattr(launching, "_pin", slowly)
        return launching.Launch(name, time.time()).attempt()

    return launch


def test_schedules_that_start_together_do_not_both_take_a_task(launch, sim):
    scheduled_run = launch("bugs", "shared", "own", meanwhile=lambda: launch("chores", "shared"))

    assert list(sim.journal.run(scheduled_run.run).tasks) == ["own"]


@pytest.mark.parametrize(("over", "came"), [(60, "started"), (3_600, "missed")])
def test_a_scheduled_run_may_read_its_backlog_a_little_past_its_window(
    launch, monkeypatch, over, came
):
    later = time.time() + PARIS.catch_up + over
    scheduled_run = launch(
        "slow", "job", meanwhile=lambda: monkeypatch.setattr(time, "time", lambda: later)
    )

    assert scheduled_run.outcome == came


def test_a_reloaded_scheduled_run_keeps_the_clock_of_its_schedule(launch, sim):
    run = sim.journal.run(launch("nightly", "job").run)

    pins = reload_settings(sim.journal, run, None, {}).pins

    assert pins.settings.timeouts.curfew.isoformat() == "07:00:00+05:45"
    assert pins.utc_offset == run.pins.utc_offset == (5 * 60 + 45) * 60


def test_a_scheduled_run_that_holds_up_the_next_is_pointed_out_until_it_is_paused(launch, sim):
    session = SimpleNamespace(journal=sim.journal, embedded=False)
    monday = launch("nightly", "job").run
    launch("nightly", "more")

    [trouble] = schedule_warnings(session)
    assert trouble.endswith(f"was skipped. Run {monday} was still at work.")
    TaskDriver(sim, monday, "job").command("pause")
    assert not schedule_warnings(session)


@pytest.mark.slow
def test_a_weekly_chore_comes_back_when_it_is_due_and_has_landed(
    own_scenario, own_cli, repo, model
):
    schedule = PARIS.but(config=str(own_scenario.configure()), repeat=7, since=time.time())
    with launching.this_worker().journal.write() as tx:
        ScheduleStore(tx.connection).save(schedule)

    def night(days, code=0):
        due = time.time() + days * DAY  # A start may be early, though never late.
        scheduled = launching.Launch("nightly", due).attempt()
        if scheduled.run:
            own_cli("wait", scheduled.run, code=code)
        return scheduled.run or dict(scheduled.left_out)["job"]

    model.respond = plays(call("give_up", reason="The registry is down."))
    failed = night(0, code=1)
    assert "not due" in night(6)
    model.respond = plays(bash("date +%N > lock.txt"), SUBMIT)
    second = night(7)
    assert own_cli.status(failed)["tasks"][0]["status"] == "skipped"
    assert f"from run {second}, is not in the base" in night(14)

    repo.git("merge", f"nightcrew/{second}/job")
    model.respond = plays(call("answer", text="All are up to date."))
    assert own_cli.status(night(15))["tasks"][0]["status"] == "answered"


@pytest.mark.slow
def test_a_chore_waits_for_its_pull_request_to_be_closed(own_scenario, own_cli, model, github):  # noqa: F811
    config = own_scenario.configure(**with_pull_requests(github, gate=UNGATED))
    own_cli("status", env=ENV)
    with launching.this_worker().journal.write() as tx:
        ScheduleStore(tx.connection).save(PARIS.but(config=str(config), repeat=7, since=tx.now))

    def now():
        return launching.Launch("nightly", time.time(), by_hand=True).attempt().run

    own_cli("wait", first := now())
    assert now() is None
    github.pull_from(f"nightcrew/{first}/job")["state"] = "closed"
    assert now()
