"""A schedule's life on the real service."""

import json
import shutil
import threading
from datetime import UTC, datetime, timedelta

import pytest

from nightcrew.core.schedules.schedule import DAY
from nightcrew.journal.schedules import ScheduleStore, all_schedules, recent_runs
from tests.support.cli import tasks, wait_for
from tests.support.databases import new_database
from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.phone import NOTIFY

TOKYO = ("--time-zone", "Asia/Tokyo")


def far_from_now():
    """In six hours, by the clocks of Tokyo."""
    return f"{datetime.now(UTC) + timedelta(hours=9 + 6):%H:%M}"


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
def test_a_mistake_shows_when_the_schedule_is_created(own_scenario, flags, settings, cause):
    cli, config = own_scenario.cli, own_scenario.configure(**settings)
    create = ["schedule", "create", "nightly", "--at", "22:00", "--time-zone", "UTC"]

    assert cause in cli(*create, "--config", config, *flags, code=2).stderr
    with cli.journal() as journal:
        assert all_schedules(journal) == []


@pytest.mark.slow
def test_temporal_starts_a_run_and_the_next_finds_nothing_new(scenario, model):
    cli, model.respond = scenario.cli, plays(bash("touch new.txt"), SUBMIT)
    create = ["schedule", "create", "nightly", "--at", far_from_now()]
    create += ["--config", scenario.configure()]
    assert "Give --time-zone" in cli(*create, env={"TZ": "JST-9"}, code=2).stderr
    assert cli.json(*create, env={"TZ": "Asia/Tokyo"})["time_zone"] == "Asia/Tokyo"

    cli.temporal("schedule", "trigger", "--schedule-id", "nightcrew/nightly")
    [scheduled_run] = wait_for(lambda: cli.json("schedule", "list", "nightly")["nights"])

    assert cli.json("wait", scheduled_run["run"])["schedule"] == "nightly"
    assert cli.json("schedule", "now", "nightly")["outcome"] == "skipped"
    cli("schedule", "remove", "nightly")


@pytest.mark.slow
def test_a_schedule_works_day_after_day_and_outlives_temporal(own_scenario, model, phone):
    cli, repo = own_scenario.cli, own_scenario.repo
    keys = {"NIGHT_KEY": "sk-for-the-night", "NIGHT_URLS": phone.url}
    model.respond = lambda request: (
        plays(call("give_up", reason="Too hard."))
        if request.brief == "quits"
        else plays(bash(f"touch {request.brief}"), SUBMIT)
    )(request)
    backlog = [*tasks("first", "quits"), {"id": "second", "brief": "second", "after": ["first"]}]
    settings = {"model": model.settings(api_key_env="NIGHT_KEY"), "notify": NOTIFY}
    config = own_scenario.configure(**settings, deliver="merge", tasks=backlog[:2])
    flags = ["--at", far_from_now(), *TOKYO, "--config", config]

    def in_temporal(*args):
        return cli.temporal("schedule", *args, "--schedule-id", "nightcrew/nightly")

    def scheduled_runs():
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

    # Temporal starts the first run, which parks at the gate.
    in_temporal("trigger")
    monday = wait_for(scheduled_runs)[0].run
    [request] = cli.json("wait", monday, code=3)["requests"]
    own_scenario.configure(tasks=backlog)
    idle, paid = now(), len(model.requests)
    assert (idle["outcome"], set(idle["left_out"])) == ("skipped", {"first", "quits", "second"})

    # Broken settings fail a run, and a person is notified.
    config.write_text("tset = 1")
    assert "unknown key `tset`" in now(code=1)["detail"]
    assert "unknown key `tset`" in mishaps()[0]
    assert "could not start" in cli("status").stderr
    own_scenario.configure()
    cli("approve", request["id"])
    cli("wait", monday, code=1)
    assert cli.json("replay", monday)["same"]

    # The machine is off for a day, and comes back without Temporal's database.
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

    # The next run has its key, and takes only the task whose way is now clear.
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
def test_scheduled_runs_share_out_a_backlog_and_take_turns_on_postgres(own_scenario, model):
    cli, repo = own_scenario.cli, own_scenario.repo
    cli.env["NIGHTCREW_JOURNAL"] = new_database().secret
    gates = {"begun": threading.Event(), "later": threading.Event()}

    def respond(request):
        if gate := gates.get(request.brief):
            gate.wait(200)
        return plays(bash(f"touch {request.brief}"), SUBMIT)(request)

    def reason(run, task):
        return {t["id"]: t["reason"] for t in cli.json("status", run)["tasks"]}[task] or ""

    model.respond = respond
    config, todo = own_scenario.configure(limits={"concurrency": 1}), repo.path.parent / "TODO.md"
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
