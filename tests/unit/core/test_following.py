"""The pace of the polls, when a revision begins, and the part of a log that it is given."""

from itertools import pairwise

import pytest

from nightcrew.core.ci_logs import failing_part
from nightcrew.core.planning import following as rules
from nightcrew.core.schedules.chores import is_replaceable
from nightcrew.core.settings import Settings
from nightcrew.core.state import events as e
from nightcrew.core.state.following import Feedback, ForgeCheck, PullState, Remark
from nightcrew.journal.attempts import Done, record_all_pending_events
from nightcrew.views.report.following import pull_summary
from tests.support.simulator import DAY, REQUIRED, outcome

RED, RUNNING = ForgeCheck(name="tests", state="failed"), ForgeCheck(name="docs", state="pending")
THREAD = Feedback(about="thread", keys=("1",), title="Mend it.")
FOLLOWED = {"deliver": "pull-request", "gate": {"pull_requests": False}, "follow": {}}


def remark(id):
    return Remark(id=id, login="ada", url="", excerpt="Mend it.")


def record(job, *events):
    with job.sim.write() as tx:
        tx.append(job.id, events)
        record_all_pending_events(tx, job.id)


def see(job, **state):
    record(job, e.PullSeen(task=job.name, pull=PullState(head="head", base="main", **state)))


def ripe_after(job, seconds):
    return rules.is_ripe(job.run, job.task, job.sim.now + seconds)


def publish(job, meanwhile=lambda: None):
    job.round(revised=1, files=0)
    job.run_step()
    attempt = job.begin()
    meanwhile()
    job.finish(attempt, outcome(attempt))
    record(job)


def begin_round(job):
    record(job, e.FeedbackTaken(task=job.name, feedback=(THREAD,)))


def rebase(job):
    files = job.task.files
    rebased = e.Rebased(
        task=job.name, start=files.start, snapshot=files.snapshot, pack=None, tip=None, change=None
    )
    job.finish(job.begin(), Done(rebased))


@pytest.fixture
def job(sim, request):
    (job,) = sim.prepared(**FOLLOWED, **getattr(request, "param", {}))
    publish(job)
    return job


def test_the_pace_slows_to_an_eighth_and_any_change_restores_it(job):
    polls = [job.sim.now]
    while polls[-1] < job.sim.now + DAY:
        polls.append(rules.next_poll(job.run, job.task, polls[-1]))
    waits = [round(later - earlier) for earlier, later in pairwise(polls)]

    assert (waits[1], waits[-1], max(waits)) == (120, 960, 960) and len(polls) < 110
    job.sim.now = polls[-1]
    see(job, passed=1)
    assert rules.next_poll(job.run, job.task, job.sim.now) == job.sim.now + 120


def test_comments_are_gathered_until_a_poll_finds_no_new_one(job):
    see(job, remarks=(remark("1"),))
    assert not ripe_after(job, 0) and ripe_after(job, 120)

    job.sim.now += 120
    see(job, remarks=(remark("1"), remark("2")))
    assert not ripe_after(job, 0)

    job.sim.now += 120
    see(job, remarks=(remark("1"), remark("2")), ignored=(remark("3"),), checks=(RUNNING,))
    assert ripe_after(job, 0)


@pytest.mark.parametrize("checks", [(RED, RUNNING), (RED.but(on_base="pending"),)])
def test_a_failure_waits_a_while_for_the_checks_that_still_run(job, checks):
    see(job, checks=checks)

    assert not ripe_after(job, 1_199) and ripe_after(job, 1_200)


@pytest.mark.parametrize("job", [{"timeouts": {"curfew": "07:00"}}], indirect=True)
def test_a_curfew_that_passed_while_it_followed_does_not_pause_a_revision(job):
    job.sim.now += 2 * DAY

    begin_round(job)

    assert (job.run.status, job.step.does) == ("running", "sync")
    job.sim.now += DAY
    record(job)
    assert job.run.status == "paused"


def test_a_run_that_follows_is_not_pruned_and_tells_of_its_end_once(job):
    see(job, passed=1)
    assert (job.run.status, job.run.prunable) == ("following", False)
    assert len(job.events(e.RunFollowing)) == 1

    see(job, state="merged", merged_as="merge")
    assert (job.run.status, job.task.delivery.merged) == ("finished", "merge")


def test_a_persons_own_steer_outlasts_the_merge(job):
    job.command("steer", task=job.name, message="One more thing.")

    see(job, state="merged", merged_as="merge")

    assert (job.run.status, job.step.does) == ("running", "sync")


def test_so_does_one_that_came_during_the_push(sim):
    (job,) = sim.prepared(**FOLLOWED)
    publish(job, lambda: job.command("steer", task=job.name, message="One more thing."))

    see(job, state="merged", merged_as="merge")

    assert (job.run.status, job.step.does) == ("running", "sync")


def test_a_merge_that_is_seen_as_the_push_ends_is_not_forgotten(job):
    begin_round(job)
    rebase(job)

    publish(job, lambda: see(job, state="merged", merged_as="merge"))

    assert rules.to_poll(job.run) == [job.task]


def test_the_timeout_waits_for_a_revision_and_its_replies(job):
    begin_round(job)
    assert not rules.timed_out(job.run, job.sim.now + 15 * DAY)

    record(job, e.TaskShelved(task=job.name, reason="Stuck."))
    assert not rules.timed_out(job.run, job.sim.now + 15 * DAY)

    record(job, e.ReplyPosted(task=job.name, thread=1))
    assert rules.timed_out(job.run, job.sim.now + 15 * DAY)


def test_a_chore_whose_revision_is_shelved_gets_no_second_pull_request(job):
    begin_round(job)
    record(job, e.RunScheduled(schedule="nightly"), e.TaskShelved(task=job.name, reason="Stuck."))

    assert not is_replaceable(job.run, job.task)


def test_one_that_is_held_up_by_a_dropped_revision_says_who_must_act(job):
    begin_round(job)
    see(job, remarks=(remark("2"),))
    upper = job.task.but(spec=job.task.spec.but(id="upper", after=("job",)), status="done")

    job.command("drop", task=job.name)
    record(job)

    assert pull_summary(job.run, upper) == "waits for you to retry job"


def test_one_that_a_person_aims_at_another_branch_is_not_revised(job):
    elsewhere = PullState(head="head", base="release", checks=(RED,), conflicts=("app.py",))

    record(job, e.PullSeen(task=job.name, pull=elsewhere))

    assert not ripe_after(job, DAY)


def test_a_retry_after_the_timeout_follows_again(job):
    feedback = Feedback(about="base", keys=("1",), title="main has changed")
    record(job, e.FeedbackTaken(task=job.name, feedback=(feedback,)))
    record(job, e.TaskShelved(task=job.name, reason="It failed."))
    record(job, *rules.timed_out(job.run, job.sim.now + 15 * DAY))
    assert job.run.finished

    job.command("retry", task=job.name)
    record(job, e.PullRequestOpened(task=job.name, pull_request=job.task.delivery.pull_request))

    assert job.run.status == "following"


def test_follow_needs_pull_requests():
    with pytest.raises(ValueError, match="needs `deliver"):
        Settings(**REQUIRED, follow={})


def test_a_log_is_cut_to_its_named_failures_and_the_end_of_the_step():
    log = "\n".join(
        [
            "section_start:1:step_script\rExecuting the script",
            "--- FAIL: TestEarly (0.00s)",
            *(f"ok  \tpackage/number{n}" for n in range(5_000)),
            " 10%\r 50%\r100%",
            "make: *** [test] Error 1\x07",
            "section_start:2:cleanup_file_variables\rCleaning up",
        ]
    )

    part = failing_part(log)

    assert part.startswith("--- FAIL: TestEarly") and len(part) < 2_000
    assert part.endswith("number4999\n100%\nmake: *** [test] Error 1\\x07")


def test_the_steps_that_actions_runs_after_a_failure_are_left_out():
    failure = "make: *** Error 1\n##[error]Process completed with exit code 2."

    assert failing_part(failure + "\nUploaded bytes 1024" * 50) == failure
