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
from tests.support.simulator import PARIS, REQUIRED, TaskDriver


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
