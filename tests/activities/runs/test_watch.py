"""What a watch's looks take, drop and record, on a real journal and the stand-in for GitHub."""

import time
from types import SimpleNamespace

import pytest

from activities.runtime.this_worker import WorkerContext
from activities.schedules import launch, look, scheduler
from nightcrew.chaos.loopback import Answer
from nightcrew.core.schedules.schedule import DAY, LASTING
from nightcrew.core.state.events import CommandIgnored, CommandRecorded, PullRequestOpened
from nightcrew.core.state.evidence import PullRequest
from nightcrew.core.state.pins import Backlog
from nightcrew.forge.registry import open_forge
from nightcrew.host.home import Home
from nightcrew.intake import new_run
from nightcrew.intake.backlog.sources import with_backlog
from nightcrew.intake.reload import reload_settings
from nightcrew.intake.settings_file import from_file
from nightcrew.journal.attempts import Done
from nightcrew.journal.schedules import ScheduleStore, all_schedules, recent_runs
from nightcrew.schedules.creation import new_watch
from nightcrew.schedules.status import runs_of, schedule_warnings
from tests.support.cli import write_toml
from tests.support.forges import STRANGER, error
from tests.support.pull_requests import UNGATED
from tests.support.simulator import REQUIRED, TaskDriver

NAME = "watch-ready"


class Watch:
    def __init__(self, sim, repo, github):
        self.sim, self.journal, self.repo, self.github = sim, sim.journal, repo, github
        self.config = repo.path.parent / "nightcrew.toml"
        self.configure()
        self.create()

    def configure(self, **more):
        settings = {"repo": str(self.repo.path), "forge": self.github.settings()}
        write_toml(self.config, REQUIRED | settings | {"sandbox": {"kind": "none"}} | more)

    def create(self, name=NAME):
        watch = new_watch(name, None, self.config, Backlog(labels=("ready",)))
        with self.journal.write() as tx:
            ScheduleStore(tx.connection).save(watch)

    def look(self, name=NAME, after=0):
        return look.Look(name, time.time() + after).attempt()

    def issue(self, title="Mend it", **more):
        return self.github.add_issue(title, labels=["ready"], **more)

    def task(self):
        """The task of a new issue, whose run has started."""
        number = self.issue()
        return TaskDriver(self.sim, self.look().run, f"issue-{number}")


@pytest.fixture
def watch(sim, repo, github, tmp_path, monkeypatch):
    context = WorkerContext(Home(tmp_path), sim.journal)
    for module in (launch, look, scheduler):
        monkeypatch.setattr(module, "this_worker", lambda: context)
    monkeypatch.setattr(launch, "preflight", lambda *_: [])
    monkeypatch.setenv("GITHUB_TOKEN", github.token)
    return Watch(sim, repo, github)


def test_only_what_a_writer_vouched_for_becomes_a_task(watch, github):
    triaged, long = watch.issue(by=STRANGER), watch.issue(body="x" * 100_001)
    good = github.add_issue("Mend it", by=STRANGER)
    github.add_post(f"issues/{good}/comments", "early", STRANGER, updated_at="2020-01-01T00:00:00Z")
    github.label(good, "ready")
    github.comment_on_issue(good, "late", by=STRANGER)
    github.comment_on_issue(good, "a hint")

    looked = watch.look()

    [task] = watch.journal.run(looked.run).backlog
    quoted = [line for line in task.spec.brief.splitlines() if line.startswith(">")]
    assert (task.id, quoted) == (f"issue-{good}", ["> early", "> a hint"])
    assert "mallory, who has no write access" in dict(looked.left_out)[f"issue-{triaged}"]
    assert "over the limit" in dict(looked.left_out)[f"issue-{long}"]

    refused = {}
    nightly = with_backlog(
        from_file(watch.config), Backlog(labels=("ready",)), github.env, print, refused
    )
    assert (nightly.settings.tasks, refused) == ((task.spec,), dict(looked.left_out))


def test_an_idle_look_makes_one_request_and_no_record(watch, github):
    watch.issue(by=STRANGER)
    watch.task()
    watch.issue()
    for issue in github.issues.values():
        issue["updated_at"] = "2020-01-01T00:00:00Z"
    moment = look._ASK_AGAIN - time.time() % look._ASK_AGAIN
    watch.look(after=moment + 1)
    recorded, asked = recent_runs(watch.journal, NAME), len(github.calls)

    assert "waits for run" in dict(watch.look(after=moment + 2).left_out)["issue-3"]

    assert len(github.calls) == asked + 1
    [schedule] = all_schedules(watch.journal)
    assert runs_of(watch.journal, schedule, time.time() + 3 * DAY)[::-1] == recorded
    assert [scheduled.outcome for scheduled in recorded] == ["started", "skipped"]


def test_an_issue_that_a_stranger_rewrites_while_it_waits_is_left_out(watch, github):
    first = watch.task()
    github.label(number := github.add_issue("Harmless", by=STRANGER), "ready")
    watch.look()
    github.close_issue(number)  # Its author may do that too, so that a look does not list it.
    watch.look()
    github.issues[number] |= {"body": "Something else", "state": "open"}
    first.command("pause")

    assert "edited after it was labelled" in dict(watch.look().left_out)[f"issue-{number}"]


def test_an_issue_is_worked_once_whoever_took_it(watch, github, monkeypatch):
    by_hand, number = watch.issue(), watch.issue()
    loaded = with_backlog(from_file(watch.config), Backlog(issues=(by_hand,)), github.env, print)
    new_run.open_run(watch.journal, "own", loaded, new_run.prepare_run("own", loaded, {}))
    watch.create("other")
    pin = launch._pin

    def overtaken(*args):
        monkeypatch.setattr(launch, "_pin", pin)
        github.comment_on_issue(number, "More")
        watch.look("other")
        return pin(*args)

    monkeypatch.setattr(launch, "_pin", overtaken)
    assert watch.look().run is None
    github.unlabel(by_hand, "ready")
    watch.look()

    tasks = [task for id in watch.journal.run_ids() for task in watch.journal.run(id).backlog]
    assert sorted((t.id, t.status) for t in tasks) == [("issue-1", "queued"), ("issue-2", "queued")]


def test_an_unlabelled_issue_is_dropped_and_goes_on_when_a_writer_labels_it(watch, github):
    driver = watch.task()
    github.unlabel(1, "ready")
    watch.look()
    assert driver.task.reason == "Dropped by watch watch-ready, as the issue lost its label."

    github.label(1, "ready", by=STRANGER)
    watch.look()
    assert driver.task.status == "skipped"

    github.unlabel(1, "ready")
    github.label(1, "ready")
    github.issues[1]["updated_at"] = "2099-01-01T00:00:00Z"
    assert watch.look().run is None
    assert driver.task.status == "queued"

    driver.command("drop", task="issue-1")
    watch.look()
    assert driver.task.status == "skipped"


def test_reopening_continues_nothing_and_a_persons_retry_stands(watch, github, monkeypatch):
    driver, later = watch.task(), time.time() + 5
    github.close_issue(1)
    monkeypatch.setattr(time, "time", lambda: later)
    watch.look()
    github.issues[1]["state"] = "open"
    assert "take the label off" in dict(watch.look().left_out)["issue-1"]

    github.close_issue(1)
    driver.command("retry", task="issue-1")
    watch.look()
    assert driver.task.status == "queued"


def proposing(watch, github):
    """A task whose pull request is about to be opened, and the number that this will have."""
    watch.configure(deliver="pull-request", gate=UNGATED, follow={})
    driver = watch.task()
    driver.run_step()
    driver.round(revised=1, files=0)
    driver.run_step()
    github.push("work", {"new.txt": "x"})
    with open_forge(driver.run.settings.forge, github.env) as forge:
        pull = forge.open_draft("work", "main", "Mend it", "")
    proposed = PullRequest(number=pull.number, url=pull.url, base="main", commit=pull.commit)
    return driver, Done(PullRequestOpened(task=driver.name, pull_request=proposed)), pull.number


def test_a_drop_waits_for_a_delivery_and_then_stops_the_following(watch, github):
    driver, opened, _ = proposing(watch, github)
    attempt = driver.begin()
    github.close_issue(1)
    watch.look()
    assert not driver.events(CommandIgnored | CommandRecorded)

    driver.finish(attempt, opened)
    assert driver.run.is_following(driver.task)
    watch.look()
    assert (driver.task.status, driver.run.is_following(driver.task)) == ("done", False)


@pytest.mark.parametrize("revising", [False, True])
def test_a_merge_that_closes_the_issue_drops_nothing(watch, github, revising):
    driver, opened, pull = proposing(watch, github)
    driver.finish(driver.begin(), opened)
    if revising:
        driver.command("steer", task=driver.name, message="More")
    github.merge(pull)
    github.close_issue(1)
    before = driver.run.seq

    assert watch.look().outcome == "skipped"
    assert driver.run.seq == before


def test_a_list_that_fails_or_skips_an_issue_drops_nothing(watch, github):
    driver = watch.task()
    github.intercept = lambda call, serve: error(502, "Bad gateway")
    assert watch.look().outcome == "failed"

    def skipping(then):
        empty = Answer(200, [])
        return lambda call, serve: empty if call.path.endswith("/issues") else then(serve)

    for then in (lambda serve: serve(), lambda serve: error(500, "Oops")):
        github.intercept = skipping(then)
        watch.look()
    assert driver.task.status == "queued"

    github.intercept = skipping(lambda serve: error(410, "This issue was deleted"))
    watch.look()
    assert "was deleted" in driver.task.reason


def test_a_failure_is_told_once_when_it_lasts_and_loses_nothing(watch, github, monkeypatch):
    sent, session = [], SimpleNamespace(journal=watch.journal, embedded=False)
    with watch.journal.write() as tx:
        store = ScheduleStore(tx.connection)
        store.save(store.schedule(NAME).but(urls_env="GITHUB_TOKEN"))
    monkeypatch.setattr(scheduler, "send", lambda *message: sent.append(message[2:]))
    watch.issue()
    github.revoke_token()
    start = time.time()

    for after, told in [(0, 0), (LASTING - 10, 0), (LASTING + 10, 1), (9 * LASTING, 1)]:
        monkeypatch.setattr(time, "time", lambda after=after: start + after)
        watch.look()
        scheduler._notify(NAME)
        assert len(sent) == told
    [warning] = schedule_warnings(session)
    assert "has been failing since" in warning
    assert "Export a valid token" in warning

    github.restore_token()
    assert watch.look().run
    assert (schedule_warnings(session), len(recent_runs(watch.journal, NAME))) == ([], 1)


def test_a_paused_run_keeps_its_issues_and_holds_up_no_other(watch):
    watch.task().command("pause")
    assert watch.look().run is None

    watch.issue()
    assert list(watch.journal.run(watch.look().run).tasks) == ["issue-2"]


def test_a_run_starts_from_the_base_as_the_forge_has_it(watch, github, repo):
    watch.configure(deliver="pull-request")
    published = github.push("main", {"theirs.txt": "x"})
    repo.commit({"unpushed.txt": "x"})
    refs = repo.git("for-each-ref")

    run = watch.task().run

    assert run.pins.commit == published
    assert reload_settings(watch.journal, run, None, github.env).pins.commit == published
    assert repo.git("for-each-ref") == refs
