"""Runs that take the workflows down each of their paths. The replies are model-written."""

import copy
import json
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError

from tests.journals.record import STAGE
from tests.support import databases
from tests.support.approvals import asked, coders, scripts
from tests.support.cli import tasks, wait_for
from tests.support.following import followed
from tests.support.model_server import ACCEPT, SUBMIT, Say, bash, call, plays, refuse
from tests.support.processes import HeldReply

EDIT = bash("echo new > new.txt")
SHORT_HISTORY = {"history_events": 100}


def approval(request):
    return {"request": request, "by": "maintainer"}


def time_in(seconds):
    return time.strftime("%H:%M", time.localtime(time.time() + seconds))


def mcp(stage):
    server = shutil.copy(Path(databases.__file__).with_name("mcp_server.py"), STAGE)
    return {"tracker": {"command": f"{stage.cli.python} {server} {STAGE}"}}


def pull_requests(stage):
    stage.repo.git("push", "-q", "origin", "main")
    return {"deliver": "pull-request", "github": stage.github.settings()}


@contextmanager
def mid_turn(stage, id, **settings):
    """Start a run, and hold the model's first reply, which has two calls. Yields the `Task`."""
    stage.model.respond = plays(Say(EDIT.calls * 2), SUBMIT)
    held = HeldReply(stage.model, turn=0)
    stage.start(id, **settings)
    held.reached()
    yield stage.running("Task", f"{id}/")
    held.release()


@contextmanager
def waiting_to_retry(stage, id, seconds):
    """Start a run whose first call to the model is rate limited. Yields the `Task`."""
    replies = [refuse(429, headers={"Retry-After": seconds})]
    stage.model.respond = lambda request: replies.pop() if replies else plays(EDIT, SUBMIT)(request)
    stage.start(id, retry={"backoff": "0.1s"})
    task = stage.running("Task", f"{id}/")
    stage.wait_until_shown(task, "TIMER_STARTED")
    yield task


def outgrow(stage, id):
    """Signal the run until its history is so long that it continues as new."""
    run, first = stage.workflow(id), stage.latest(id)
    wait_for(lambda: stage.call(run.signal("wake")) or stage.latest(id).run_id != first.run_id)


def gate_and_effect(stage):
    """Signals, updates, a cancellation, a rework, two merges, an effect and notifications."""
    stage.model.respond = coders(one=["echo 1 > one.txt", "echo 2 > one.txt"])
    status = stage.run(
        "gated",
        code=3,
        tasks=tasks("one", "two"),
        deliver="merge",
        effects=[{"name": "announce", "run": "cat one.txt"}],
        notify={"urls_env": "URLS"},
        timeouts={"curfew": time_in(3600)},
    )
    run = stage.workflow("gated")
    stage.call(run.signal("misspelt"))
    with suppress(WorkflowUpdateFailedError):
        stage.call(run.execute_update("approve", approval("none-such")))
    stage.call(run.execute_update("reject", approval(asked(status)["one"]) | {"reason": "No."}))
    stage.wait("gated", code=3)
    stage.call(run.cancel())
    wait_for(lambda: stage.cli.status("gated")["status"] == "stopped")
    stage.cli("resume", "gated")
    for request in asked(stage.wait("gated", code=3)).values():
        stage.call(run.signal("approve", approval(request)))
    wait_for(lambda: [r["kind"] for r in stage.cli.status("gated")["requests"]] == ["effect"])
    stage.call(run.execute_update("approve", approval(*asked(stage.wait("gated", 3)).values())))
    stage.wait("gated")


def tester_mcp_and_compaction(stage):
    stage.repo.commit({"test_old.sh": "true\n"})
    wordy = [bash(f"seq {start} 3000") for start in range(3)]
    first = {"coder": [*wordy, EDIT], "tester": [bash("echo ls new.txt > test_new.sh")]}
    then = {"coder": SUBMIT, "tester": SUBMIT, "reviewer": ACCEPT, "summary": Say(text="So far.")}

    def respond(request):
        return first[request.role].pop(0) if first.get(request.role) else then[request.role]

    stage.model.respond = respond
    stage.run(
        "team",
        test='for test in test_*.sh; do sh "$test" || exit 1; done',
        roles={"tester": {}},
        mcp=mcp(stage),
        limits={"context_tokens": 2000},
    )
    assert stage.model.of("summary")


def pull_request(stage):
    stage.model.respond = coders()
    stage.cli("approve", *asked(stage.run("proposed", code=3, **pull_requests(stage))).values())
    stage.wait("proposed")


def declined_budget(stage):
    stage.model.respond = plays(EDIT, SUBMIT)
    status = stage.run("declined", code=3, budget={"turns": 1})
    stage.cli("reject", *asked(status).values(), "--reason", "Enough.")
    stage.wait("declined", code=1)


def shelved_and_retried(stage):
    stage.model.respond = plays(call("give_up", reason="Too hard."), EDIT, SUBMIT)
    stage.run("shelved", code=1)
    stage.cli("retry", "shelved", "job")
    stage.wait("shelved")


def retry_waits(stage):
    """One wait runs out, one is cut short by a command, and one by a wind-down."""
    with waiting_to_retry(stage, "waited", 1):
        stage.wait("waited")
    with waiting_to_retry(stage, "nudged", 3600) as task:
        stage.call(stage.workflow("nudged").signal("stop", {"by": "maintainer"}))
        stage.call(task.result())
    with waiting_to_retry(stage, "wound-down", 3600) as task:
        stage.call(task.signal("wind_down"))  # As a deploy does.
        stage.call(task.result())


def wind_down_in_mid_turn(stage):
    with mid_turn(stage, "migrated") as task:
        stage.call(task.signal("wind_down"))  # As a deploy does.
    stage.wait("migrated")


def handed_over_tasks(stage):
    """One outlasts two histories and ends its turn. One fails after it has been adopted."""
    with mid_turn(stage, "long", limits=SHORT_HISTORY):
        for _ in range(2):
            outgrow(stage, "long")
    stage.wait("long")
    with mid_turn(stage, "adopted", limits=SHORT_HISTORY) as task:
        outgrow(stage, "adopted")
        stage.fail_activity(task, "call_model")
        stage.wait_until_closed(task)
    stage.wait("adopted")


def handed_over_effect(stage):
    stage.model.respond = coders()
    effect = {"name": "slow", "run": f"until [ -e {STAGE}/go ]; do sleep 0.1; done"}
    settings = {"tasks": tasks("slow"), "effects": [effect], "limits": SHORT_HISTORY}
    status = stage.run("deploying", code=3, deliver="merge", **settings)
    stage.cli("approve", *asked(status).values())
    stage.cli("approve", *asked(stage.wait("deploying", code=3)).values())
    stage.running("Effect")
    outgrow(stage, "deploying")
    (STAGE / "go").touch()
    stage.wait("deploying")


def terminated_and_reset(stage):
    """The terminated run's task was adopted. The other is left behind, and the run finds it."""
    with mid_turn(stage, "terminated", limits=SHORT_HISTORY) as task:
        outgrow(stage, "terminated")
        stage.call(stage.workflow("terminated").terminate())
        stage.wait_until_closed(task)
        stage.call(
            stage.client.start_workflow(
                "Run", id="terminated", task_queue="nightcrew", start_signal="wake"
            )
        )
    stage.wait("terminated")
    with mid_turn(stage, "reset") as task:
        way = ("--type", "FirstWorkflowTask", "--reason", "To record it.")
        stage.cli.temporal("workflow", "reset", "-w", "reset", *way).check_returncode()
        stage.wait_until_closed(task)
    stage.wait("reset")


def questions(stage):
    """One is answered by an update. The other has a guess, and is answered by a signal."""
    ask = {"question": "Which unit?", "options": ["metres", "feet"]}
    stage.model.respond = scripts(
        waits=[call("ask", **ask), EDIT, SUBMIT],
        guesses=[call("ask", **ask, guess="metres"), EDIT, SUBMIT, bash("echo > feet"), SUBMIT],
    )
    requests = asked(stage.run("asking", code=3, tasks=tasks("waits", "guesses")))
    run, feet = stage.workflow("asking"), {"text": "feet"}
    stage.call(run.signal("answer", approval(requests["guesses"]) | feet))
    stage.call(run.execute_update("answer", approval(requests["waits"]) | feet))
    stage.wait("asking")


def followed_pull_requests(stage):
    """Polls, a new history, a revision, a pause and a merge. A second run goes on following."""

    def follow(id, every, **more):
        stage.run(id, tasks=tasks("job"), **followed(stage.github, every, **more))
        return stage.github.pulls_of(f"nightcrew/{id}/job")[0].number

    stage.repo.git("push", "-q", "origin", "main")
    stage.model.respond = coders(job=["echo 1 > job.txt", "echo 2 > job.txt"])
    pull = follow("followed", "1s", limits=SHORT_HISTORY)
    outgrow(stage, "followed")
    stage.github.review(pull, "Count higher.")
    wait_for(lambda: stage.github.replies(pull))
    for command in ("pause", "resume"):
        stage.cli(command, "followed")
    stage.github.merge(pull)
    stage.call(stage.workflow("followed").result())
    follow("still-following", "1h")
    stage.wait_until_shown(stage.workflow("still-following"), "TIMER_STARTED")


def curfew(stage):
    with mid_turn(stage, "late", timeouts={"curfew": time_in(75)}):
        stage.wait_until_shown(stage.workflow("late"), "TIMER_FIRED")
    stage.wait("late", code=3)


def cancelled_at_work(stage):
    with mid_turn(stage, "cancelled"):
        stage.call(stage.workflow("cancelled").cancel())
        stage.wait("cancelled", code=3)


def ended_tasks(stage):
    """A task's workflow is terminated, cancelled or fails, and another carries on."""
    endings = {
        "task-terminated": lambda task: stage.call(task.terminate()),
        "task-cancelled": lambda task: stage.call(task.cancel()),
        "task-failed": lambda task: stage.fail_activity(task, "call_model"),
    }
    for id, end in endings.items():
        with mid_turn(stage, id) as task:
            end(task)
            stage.wait_until_closed(task)
        stage.wait(id)


def started_in_temporal(stage):
    """With the settings as the workflow's input, and with a bad input."""
    stage.model.respond = coders()
    settings = json.loads(stage.cli("spec", "--config", stage.config()).stdout)
    execute = stage.client.execute_workflow
    stage.call(execute("Run", settings, id="given", task_queue="nightcrew"))
    with suppress(WorkflowFailureError):
        stage.call(execute("Run", {"misspelt": 1}, id="refused", task_queue="nightcrew"))


def doctor(stage):
    """Every check; a failed setup; a check that breaks off; Ctrl-C."""
    stage.model.respond = lambda request: call(request.tools[0])
    config = stage.config(setup="true", mcp=mcp(stage), **pull_requests(stage))
    stage.cli("doctor", "--config", config, code=None)
    stage.cli("doctor", "--config", stage.config(setup="false"), code=1)
    for interrupted in (False, True):
        command = stage.cli.command("doctor", "--config", stage.config(setup="sleep 15"))
        with subprocess.Popen(command, env=stage.cli.env, stdout=subprocess.DEVNULL) as process:
            checking = stage.running("Doctor")
            stage.wait_until_shown(checking, "check_setup")
            if interrupted:
                process.send_signal(signal.SIGINT)
            else:
                stage.fail_activity(checking, "check_setup")


def scheduled_runs(stage):
    """One is started by hand. Temporal starts the next, which waits for the first to end."""
    stage.model.respond = coders()
    held = HeldReply(stage.model, turn=0)
    config = stage.config(tasks=tasks("scheduled"))
    stage.cli("schedule", "create", "nightly", "--at", time_in(7200), "--config", config)
    stage.cli("schedule", "now", "nightly")
    held.reached()
    [schedule] = stage.schedules()
    stage.call(stage.client.get_schedule_handle(schedule.id).trigger())
    launcher = stage.running("Nightly")
    stage.wait_until_shown(launcher, "TIMER_STARTED")
    held.release()
    stage.call(launcher.result())


def dead_host(stage):
    """A host dies in a step, which times out on that host's queue and goes to another."""
    fleet = {
        "TEMPORAL_ADDRESS": stage.address,
        "NIGHTCREW_TASK_QUEUE": "fleet",
        "NIGHTCREW_JOURNAL": databases.new_database().secret,
    }

    def start_worker(host):
        env = stage.cli.env | {"NIGHTCREW_HOME": str(STAGE / host)}
        worker = subprocess.Popen(stage.cli.command("worker"), env=env, stderr=subprocess.DEVNULL)
        stack.enter_context(worker)
        stack.callback(worker.kill)
        return worker

    stage = copy.copy(stage)
    stage.cli = copy.copy(stage.cli)
    stage.cli.env = stage.cli.env | fleet | {"NIGHTCREW_HOME": str(STAGE / "laptop")}
    with ExitStack() as stack:
        first = start_worker("first")
        with mid_turn(stage, "moved"):
            first.kill()
        start_worker("second")
        stage.wait("moved")


def still_open(stage):
    """One run stays at the gate, and one in a call to the model."""
    stage.model.respond = coders()
    stage.run("parked", code=3, deliver="merge", tasks=tasks("parked"))
    held = HeldReply(stage.model, turn=1)
    stage.start("at-work")
    held.reached()


SCENARIOS = [
    gate_and_effect,
    tester_mcp_and_compaction,
    pull_request,
    declined_budget,
    shelved_and_retried,
    retry_waits,
    wind_down_in_mid_turn,
    handed_over_tasks,
    handed_over_effect,
    terminated_and_reset,
    questions,
    curfew,
    cancelled_at_work,
    ended_tasks,
    started_in_temporal,
    doctor,
    scheduled_runs,
    dead_host,
    followed_pull_requests,  # No scenario can push to the forge after its merge.
    still_open,
]
