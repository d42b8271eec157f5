"""Nightly runs: what a night takes, when it falls, and a schedule's life on the real service."""

import json
import shutil
import threading
import time
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day
from types import SimpleNamespace

import pytest

from activities.runtime.context import WorkerContext
from activities.schedules import launch as launching
from nightcrew.core.schedules.schedule import DAY, Schedule, ScheduledRun, unrecorded
from nightcrew.core.schedules.task_selection import choose
from nightcrew.core.settings import TaskSettings
from nightcrew.core.state import events as e
from nightcrew.core.state.pins import Backlog
from nightcrew.host.home import Home
from nightcrew.intake.reload import reload_settings
from nightcrew.journal.schedules import (
    ScheduleStore,
    all_schedules,
    recent_runs,
    wait_for_other_run,
)
from nightcrew.schedules.inputs import read_backlog, read_settings
from nightcrew.schedules.status import schedule_warnings
from tests.e2e.gate.test_notifications import NOTIFY, phone  # noqa: F401
from tests.support.cli import tasks, wait_for, write_toml
from tests.support.github_server import GitHubServer
from tests.support.journals import REQUIRED, TaskDriver, outcome
from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.shared import new_database

PARIS = Schedule(
    name="nightly",
    at=time_of_day(2, 30),
    zone="Europe/Paris",
    catch_up=1_800,
    config="nightcrew.toml",
    backlog=None,
    base="main",
    queue="nightcrew",
    since=0,
)
TOKYO = ("--time-zone", "Asia/Tokyo")


def far_from_now():
    """In six hours, by the clocks of Tokyo."""
    return f"{datetime.now(UTC) + timedelta(hours=9 + 6):%H:%M}"


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def spec(id, *after, brief=None):
    return TaskSettings(id=id, brief=brief or id, after=after)


def as_night(sim, id, names=("job",)):
    sim.now += 1
    hands = sim.start(id, names)
    with sim.write() as tx:
        tx.append(id, [e.RunScheduled(schedule="nightly")])
        night = ScheduledRun(schedule="nightly", due=sim.now, outcome="started", detail="", run=id)
        ScheduleStore(tx.connection).record(night)
    return hands


def with_statuses(run, **statuses):
    return run.but(tasks={id: t.but(status=statuses[id]) for id, t in run.tasks.items()})


def test_nights_follow_the_clocks_of_their_zone():
    spring = PARIS.due_between(utc(2027, 3, 27), utc(2027, 3, 29, 12))
    autumn = PARIS.due_between(utc(2027, 10, 31), utc(2027, 10, 31, 12))

    assert spring == [utc(2027, 3, 27, 1, 30), utc(2027, 3, 29, 0, 30)]
    assert autumn == [utc(2027, 10, 31, 0, 30), utc(2027, 10, 31, 1, 30)]


def test_a_night_is_missed_once_its_window_has_closed_with_no_record():
    schedule, dues = (
        PARIS.but(since=utc(2027, 1, 1, 12)),
        [utc(2027, 1, d, 1, 30) for d in (2, 3, 4)],
    )
    ran = [ScheduledRun(schedule="nightly", due=dues[1], outcome="skipped", detail="")]

    assert [night.due for night in unrecorded(schedule, ran, dues[2] + 1_800)] == dues[:1]
    assert [night.due for night in unrecorded(schedule, ran, dues[2] + 3_600)] == dues[::2]
    assert unrecorded(schedule.but(paused="paused by Ada"), ran, dues[2] + 3_600) == []


def test_a_night_takes_what_is_new_and_waits_for_work_that_has_not_landed(sim):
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


@pytest.mark.parametrize(("word", "taken"), [("pause", ["later"]), ("stop", [])])
def test_a_paused_night_gives_up_the_tasks_that_it_never_began(sim, word, taken):
    begun, _ = as_night(sim, "monday", ["begun", "later"])
    begun.run_step()
    begun.say(word)

    choice = choose([spec("begun"), spec("later")], [begun.run], lambda *_: False)

    assert [task.id for task in choice.tasks] == taken
    assert choice.taken_over == [("monday", id) for id in taken]


def test_a_paused_night_keeps_what_was_paid_for_or_steered_and_not_what_only_gave_way(sim):
    retried, steered, held = as_night(sim, "monday", ["retried", "steered", "held"])
    retried.run_step()
    with sim.write() as tx:
        tx.append("monday", [e.TaskShelved(task="retried", reason="Stuck.")])
        tx.append("monday", [e.TaskHeld(task="held", cause="night", detail="Waiting.")])
    steered.say("steer", task="steered", message="Use tabs.")
    retried.say("pause")
    retried.say("retry", task="retried")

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


@pytest.fixture
def launch(sim, repo, tmp_path, monkeypatch):
    """Tries a night of a new schedule, with no Temporal. `meanwhile` comes before its run opens."""
    context = WorkerContext(Home(tmp_path), sim.journal)
    monkeypatch.setattr(launching, "context", lambda: context)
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
        return launching.Launch(name, time.time()).go()

    return launch


def test_schedules_that_start_together_do_not_both_take_a_task(launch, sim):
    night = launch("bugs", "shared", "own", meanwhile=lambda: launch("chores", "shared"))

    assert list(sim.journal.run(night.run).tasks) == ["own"]


@pytest.mark.parametrize(("over", "came"), [(60, "started"), (3_600, "missed")])
def test_a_night_may_read_its_backlog_a_little_past_its_window(launch, monkeypatch, over, came):
    later = time.time() + PARIS.catch_up + over
    night = launch(
        "slow", "job", meanwhile=lambda: monkeypatch.setattr(time, "time", lambda: later)
    )

    assert night.outcome == came


def test_a_reloaded_night_keeps_the_clock_of_its_schedule(launch, sim):
    run = sim.journal.run(launch("nightly", "job").run)

    pins = reload_settings(sim.journal, run, None, {}).pins

    assert pins.settings.timeouts.curfew.isoformat() == "07:00:00+05:45"
    assert pins.utc_offset == run.pins.utc_offset


def test_a_night_that_holds_up_the_next_is_pointed_out_until_it_rests(launch, sim):
    session = SimpleNamespace(journal=sim.journal, embedded=False)
    monday = launch("nightly", "job").run
    launch("nightly", "more")

    [trouble] = schedule_warnings(session)
    assert trouble.endswith(f"was skipped. Run {monday} was still at work.")
    TaskDriver(sim, monday, "job").say("pause")
    assert not schedule_warnings(session)


def test_a_resumed_night_goes_first_once_the_steps_in_flight_have_ended(sim):
    def waits(driver):
        with sim.write() as tx:
            return wait_for_other_run(tx, driver.step) is not None

    [monday] = as_night(sim, "monday")
    monday.say("pause")
    [tuesday] = as_night(sim, "tuesday")
    assert not waits(tuesday)
    in_flight = tuesday.begin()

    monday.say("resume")
    assert waits(monday)
    tuesday.finish(in_flight, outcome(in_flight))
    assert (waits(monday), waits(tuesday)) == (False, True)
    assert "Waiting for run monday" in tuesday.task.reason

    monday.say("pause")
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
        found = read_backlog(written, Backlog(labels=("night",)), token, remarks.append)
        return [task.id for task in found.settings.tasks]

    try:
        assert backlog() == []
        github.add_issue("Mend it", labels=["night"])
        assert backlog() == ["issue-1"]
    finally:
        github.close()
    assert remarks == ["No open issue is labelled night now."]
    assert written.settings.timeouts.curfew.isoformat() == "07:00:00+09:00"


@pytest.mark.parametrize(
    ("flags", "settings", "cause"),
    [
        (["--at", "25:00"], {}, "not a time of day"),
        (["--time-zone", "Europe/Pariss"], {}, "Did you mean `Europe/Paris`?"),
        (["--catch-up", "2d"], {}, "from 1m to 12h"),
        (["--tasks", "absent.md"], {}, "Cannot read"),
        ([], {"tasks": []}, "Name a backlog"),
        ([], {"notify": NOTIFY}, "NIGHT_URLS is not set"),
    ],
)
def test_a_mistake_shows_when_the_schedule_is_created(own_night, flags, settings, cause):
    cli, config = own_night.cli, own_night.configure(**settings)
    create = ["schedule", "create", "nightly", "--at", "22:00", "--time-zone", "UTC"]

    assert cause in cli(*create, "--config", config, *flags, code=2).stderr
    with cli.journal() as journal:
        assert all_schedules(journal) == []


def test_temporal_starts_a_night_and_the_next_finds_nothing_new(own_night, model):
    cli, model.respond = own_night.cli, plays(bash("touch new.txt"), SUBMIT)
    flags = ["--at", far_from_now(), *TOKYO, "--config", own_night.configure()]
    cli("schedule", "create", "nightly", *flags)

    cli.temporal("schedule", "trigger", "--schedule-id", "nightcrew/nightly")
    [night] = wait_for(lambda: cli.json("schedule", "list", "nightly")["nights"])

    assert cli.json("wait", night["run"])["schedule"] == "nightly"
    assert cli.json("schedule", "now", "nightly")["outcome"] == "skipped"


@pytest.mark.slow
def test_a_schedule_works_night_after_night_and_outlives_temporal(own_night, model, phone):  # noqa: F811
    cli, repo = own_night.cli, own_night.repo
    keys = {"NIGHT_KEY": "sk-for-the-night", "NIGHT_URLS": phone.url}
    model.respond = lambda request: (
        plays(call("give_up", reason="Too hard."))
        if request.brief == "quits"
        else plays(bash(f"touch {request.brief}"), SUBMIT)
    )(request)
    backlog = [*tasks("first", "quits"), {"id": "second", "brief": "second", "after": ["first"]}]
    settings = {"model": model.settings(api_key_env="NIGHT_KEY"), "notify": NOTIFY}
    config = own_night.configure(**settings, deliver="merge", tasks=backlog[:2])
    flags = ["--at", far_from_now(), *TOKYO, "--config", config]

    def in_temporal(*args):
        return cli.temporal("schedule", *args, "--schedule-id", "nightcrew/nightly")

    def nights():
        with cli.journal() as journal:
            return recent_runs(journal, "nightly")

    def now(**options):
        return cli.json("schedule", "now", "nightly", **options)

    def mishaps():
        return [sent["message"] for sent in phone.got if "did not run" in sent["title"]]

    created = cli.json("schedule", "create", "nightly", *flags, env=keys)
    described = json.loads(in_temporal("describe", "--output", "json").stdout)
    upcoming = datetime.fromisoformat(described["info"]["futureActionTimes"][0])
    assert upcoming == datetime.fromisoformat(created["next"])
    assert "exists" in cli("schedule", "create", "nightly", *flags, env=keys, code=2).stderr

    # Temporal starts the first night, which parks at the gate.
    in_temporal("trigger")
    monday = wait_for(nights)[0].run
    [request] = cli.json("wait", monday, code=3)["requests"]
    own_night.configure(tasks=backlog)
    idle, paid = now(), len(model.requests)
    assert (idle["outcome"], set(idle["left_out"])) == ("skipped", {"first", "quits", "second"})

    # Broken settings fail a night, and a person hears of it.
    config.write_text("tset = 1")
    assert "unknown key `tset`" in now(code=1)["detail"]
    assert "unknown key `tset`" in mishaps()[0]
    assert "could not start" in cli("status").stderr
    own_night.configure()
    cli("approve", request["id"])
    cli("wait", monday, code=1)
    assert cli.json("replay", monday)["same"]

    # The machine is off for a night, and comes back without Temporal's database.
    cli("down")
    shutil.rmtree(cli.home / "temporal")
    with cli.journal() as journal, journal.write() as tx:
        timetable = ScheduleStore(tx.connection)
        timetable.save(timetable.schedule("nightly").but(since=tx.now - DAY))
    listed = cli("schedule", "list", "nightly", "--json")
    assert json.loads(listed.stdout)["nights"][-1]["outcome"] == "missed"
    assert "The service is down" in listed.stderr
    cli("prune", monday)
    cli("up", env=keys)
    wait_for(lambda: in_temporal("describe").returncode == 0)

    # The next night has its key, and takes only the task whose way is now clear.
    repo.git("switch", "-q", "-c", "elsewhere", "main~")
    tuesday = now()["run"]
    status = cli.json("wait", tuesday, code=3)
    assert (status["schedule"], status["commit"]) == (
        "nightly",
        repo.git("rev-parse", "main").strip(),
    )
    assert {request.brief for request in model.requests[paid:]} == {"second"}
    assert keys["NIGHT_KEY"] in str(model.requests[-1].headers)
    assert [message.count("never ran") for message in mishaps()] == [0, 1]

    assert "nothing changed" in cli("resume", tuesday, "--reload-config").stderr

    cli("stop", "--all", "--by", "Ada")
    assert now()["detail"] == "The schedule is paused by Ada with `stop --all`."
    assert cli.json("schedule", "resume", "nightly")["next"] == created["next"]
    assert cli.json("schedule", "pause", "nightly")["next"] is None
    cli("schedule", "remove", "nightly")
    assert cli.json("schedule", "list") == []
    assert in_temporal("describe").returncode


@pytest.mark.slow
def test_nights_share_out_a_backlog_and_take_turns_on_postgres(own_night, model):
    cli, repo = own_night.cli, own_night.repo
    cli.env["NIGHTCREW_JOURNAL"] = new_database().secret
    gates = {"begun": threading.Event(), "later": threading.Event()}

    def respond(request):
        if gate := gates.get(request.brief):
            gate.wait(200)
        return plays(bash(f"touch {request.brief}"), SUBMIT)(request)

    def reason(run, task):
        return {t["id"]: t["reason"] for t in cli.json("status", run)["tasks"]}[task] or ""

    model.respond = respond
    config, todo = own_night.configure(limits={"concurrency": 1}), repo.path.parent / "TODO.md"
    todo.write_text("- [ ] begun\n- [ ] later\n")
    cli(
        "schedule",
        "create",
        "n",
        "--at",
        far_from_now(),
        *TOKYO,
        "--config",
        config,
        "--tasks",
        todo,
    )

    monday = cli.json("schedule", "now", "n")["run"]
    wait_for(lambda: model.of("coder", "begun"))
    assert cli.json("schedule", "now", "n")["detail"] == f"Run {monday} was still at work."
    cli("pause", monday)
    gates["begun"].set()
    cli("wait", monday, code=3)

    tuesday = cli.json("schedule", "now", "n")["run"]
    assert reason(monday, "later") == f"Dropped by run {tuesday}."
    wait_for(lambda: model.of("coder", "later"))
    cli("resume", monday)
    wait_for(lambda: f"Waiting for run {tuesday}" in reason(monday, "begun"))
    gates["later"].set()
    cli("wait", tuesday)
    assert [request.brief for request in model.requests] == [
        *("begun", "later"),
        *("begun", "begun"),
        *("later", "later"),
    ]

    todo.write_text("- [ ] begun\n- [ ] later\n- [ ] last (after: later)\n")
    assert "not in the base" in cli.json("schedule", "now", "n")["left_out"]["last"]
    repo.git("merge", "--squash", f"nightcrew/{tuesday}/later")
    repo.git("commit", "-m", "Squashed")
    wednesday = cli.json("schedule", "now", "n")["run"]
    cli("wait", wednesday)
    assert repo.files(f"nightcrew/{wednesday}/last") == ["app.py", "last", "later"]
