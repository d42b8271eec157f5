"""`nightcrew chaos` passes on this code, fails on broken code, and leaves nothing behind."""

import json
import select
import signal
import subprocess
from random import Random

import pytest

from nightcrew.chaos import injections
from nightcrew.chaos.model import UsageLimit
from nightcrew.chaos.processes import kill
from nightcrew.chaos.pull_requests import PullRequestScenario
from nightcrew.chaos.testbed import open_testbed
from nightcrew.service.deploys.build import copy_install
from tests.support.cli import wait_for
from tests.support.postgres import postgres_programs
from tests.support.processes import processes_in, running, taken_port, wait_until_gone

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def chaos(cli, scratch, *args, env=None, **options):
    env = {"TMPDIR": str(scratch)} | (env or {})
    return running(cli, "chaos", *args, env=env, **options)


@pytest.mark.slow  # tests/e2e/crashes makes the same kills, more cheaply.
def test_the_injections_pass_and_keep_to_their_own_server_and_journal(own_cli, scratch, tmp_path):
    with taken_port() as theirs:
        address = f"127.0.0.1:{theirs.getsockname()[1]}"
        (profiles := tmp_path / "temporal.toml").write_text(
            f'[profile.default]\naddress = "{address}"\n'
        )
        env = {
            "TEMPORAL_ADDRESS": address,
            "TEMPORAL_CONFIG_FILE": str(profiles),
            "NIGHTCREW_JOURNAL": f"postgresql://someone@{address}/theirs",
            "HTTP_PROXY": f"http://{address}",
        }
        with chaos(own_cli, scratch, "--seed", 1, env=env) as command:
            lines = command.communicate()[0].splitlines()
        assert not select.select([theirs], [], [], 0)[0]

    assert [line.partition(":")[0] for line in lines] == [
        f"ok       {name}" for name in injections.INJECTIONS
    ], "\n".join(lines)
    assert (len(lines), command.returncode) == (6, 0)
    assert not own_cli.home.exists()
    assert not processes_in(scratch)
    assert not list(scratch.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_nothing_outlives_a_chaos_command_that_is_cut_short(own_cli, scratch, ending):
    with chaos(own_cli, scratch) as command:
        wait_for(lambda: list(scratch.glob("*/hosts/home/logs/worker.log")))
        started = processes_in(scratch)
        command.send_signal(getattr(signal, ending))
        assert command.wait() == {"SIGINT": 130, "SIGKILL": -9}[ending]

    assert len(started) >= 2
    wait_until_gone(started)
    assert not processes_in(scratch)


@pytest.mark.slow
def test_a_few_random_faults_end_well(own_cli, scratch):
    path = {"PATH": f"{postgres_programs()}:{own_cli.env['PATH']}"}
    with chaos(own_cli, scratch, "--faults", 15, "--seed", 1, "--json", env=path) as command:
        report = json.loads(command.communicate()[0])

    assert [result["surprises"] for result in report["results"]] == [[]] * 9
    assert (report["passed"], sum(report["faults"].values()), command.returncode) == (True, 15, 0)
    assert not processes_in(scratch)


def without(guard, folder):
    """A Python that runs a copy of the code, from which the guard is gone."""
    file, old, new = guard
    python = copy_install(folder)
    source = (folder / "code" / file).read_text()
    assert source.count(old) == 1
    (folder / "code" / file).write_text(source.replace(old, new))
    return str(python)


def kill_the_worker_in_an_effect(experiment):
    worker, scenario = experiment.service()["worker"], experiment.scenario("effect", "job")
    point, effect = scenario.break_at("job", 1), scenario.effect("deploy")
    point.file.unlink()
    scenario.start(deliver="merge", effects=[effect | {"run": f"{effect['run']}; {point.command}"}])
    merge = scenario.wait_for("request.opened", about="merge")
    point.file.touch()
    scenario.answer(merge)
    scenario.answer(scenario.wait_for("request.opened", about="effect"))
    point.wait_until_hit()
    kill(worker)
    scenario.finish()


def leave_an_effect_unanswered(experiment):
    scenario = experiment.scenario("effect", "job")
    scenario.start(deliver="merge", effects=[scenario.effect("deploy")])
    scenario.answer(scenario.wait_for("request.opened", about="merge"))
    scenario.wait_for("effect.ended")


def spend_freely(experiment):
    scenario = experiment.scenario("spend", "job")
    scenario.start(replies=2)
    scenario.finish()


def ask_a_question(experiment):
    scenario = experiment.scenario("ask", "job")
    scenario.ask("job", 1, guess=False)
    scenario.start()
    scenario.finish()


def meet_a_usage_limit(experiment):
    experiment.testbed.sign_in()
    scenario = experiment.scenario("limit", "job")
    scenario.subscribe("coder", UsageLimit(calls=0, seconds=10))
    scenario.start()
    scenario.finish()


def lose_the_forges_reply_to_a_comment(experiment):
    experiment.service()
    experiment.scenarios.append(run := PullRequestScenario(experiment.testbed, "pull", {"job": 1}))
    run.start()
    run.answer(run.wait_for("request.opened", about="pull-request"))
    run.wait_for("change.proposed")
    experiment.testbed.forge.faults.extend([None, "lost reply"])  # The description comes first.
    run.finish()


GUARDS = {
    "the restore of a workspace": (
        ("nightcrew/workspace/cache.py", "marker.clean and marker.index", "marker.index"),
        injections.kill_the_worker,
        "nothing doubled: run kill: editing.txt holds",
    ),
    "the query before an effect runs again": (
        ("activities/effects.py", "(end == 0) != self.effect.undoing", "False"),
        kill_the_worker_in_an_effect,
        "nothing doubled: run effect: effect deploy happened 2 times",
    ),
    "the wait at the gate": (
        ("nightcrew/core/fold/effects.py", 'else "asked"', 'else "approved"'),
        leave_an_effect_unanswered,
        "nothing unapproved: run effect: effect deploy happened with no approval",
    ),
    "the check of budgets": (
        ("nightcrew/journal/admission.py", "if fit.shortfalls:", "if False:"),
        spend_freely,
        "no budget passed: run spend: the model server billed $0.30 when $0.20",
    ),
    "the folding of what a failed attempt cost": (
        (
            "nightcrew/core/fold/run.py",
            "if not isinstance(event, e.StepFact):",
            "if not isinstance(event, e.Outcome):",
        ),
        injections.kill_the_worker,
        "fold matches workflow: run kill: at event",
    ),
    "the sandbox's tie to its worker": (
        ("nightcrew/workspace/sandbox/bubblewrap.py", '"--die-with-parent", ', ""),
        injections.kill_the_worker,
        "no orphan: run kill: still running",
    ),
    "the wait for an answer": (
        (
            "nightcrew/core/fold/questions.py",
            "question.answer is None and not question.guess",
            "False",
        ),
        ask_a_question,
        "each answer heard once: run ask: in turn 2, job's coder had answers for []",
    ),
    "the wait for a reset": (
        ("nightcrew/journal/admission.py", "if limit and limit.wait(run, tx.now):", "if False:"),
        meet_a_usage_limit,
        "usage limits waited out: run limit: job called again before",
    ),
    "the search for a reply's mark": (
        ("activities/follow/poll.py", "if not posted and any(", "if any("),
        lose_the_forges_reply_to_a_comment,
        "one pull request for each task: run pull: the comment on job's pull request has 2 replies",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", GUARDS)
def test_a_checker_fails_without(name, tmp_path):
    guard, injection, said = GUARDS[name]

    with open_testbed(without(guard, tmp_path / "build")) as testbed:
        verdict = injections.inject(injections.Experiment(testbed, Random(1)), name, injection)

    assert any(failure.startswith(said) for failure in verdict.surprises), verdict.surprises


@pytest.mark.slow
def test_a_failed_check_exits_1_and_keeps_the_evidence(own_cli, scratch, tmp_path):
    python = without(GUARDS["the restore of a workspace"][0], tmp_path / "build")
    command = [python, "-P", "-m", "nightcrew", "chaos", "--seed", "1", "--json"]

    done = subprocess.run(command, env=own_cli.env | {"TMPDIR": str(scratch)}, capture_output=True)

    report = json.loads(done.stdout)
    assert (done.returncode, report["passed"]) == (1, False)
    assert "editing.txt holds" in report["results"][0]["surprises"][0]
    assert [str(path.parents[1]) for path in scratch.glob("*/kill/evidence.json")] == [
        report["folder"]
    ]
    assert not processes_in(scratch)
