"""A night as its user sees it: tasks in, branches out, and the morning's commands."""

import json
import re
import shlex
import subprocess

import pytest

from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.service.embedded.record import read_record
from tests.support.cli import NIGHTCREW, Cli, Repo, Scenario, write_toml
from tests.support.model_server import ACCEPT, SUBMIT, ModelServer, bash, call, plays, reject

BRIEFS = {
    "easy": "Add a greeting.",
    "hard": "Make VALUE two.\n\nKeep the tests green.",
    "stuck": "Follow the style guide.",
}


def checkout(repo):
    """All that a user would notice if it changed."""
    files = {
        path: path.read_bytes()
        for path in repo.path.rglob("*")
        if path.is_file() and ".git" not in path.relative_to(repo.path).parts
    }
    own = [(repo.path / ".git" / name).read_bytes() for name in ("HEAD", "index", "config")]
    return files, own, repo.git("rev-parse", "main"), repo.git("stash", "list")


def printed(scenario, *args):
    """As bytes, since a patch need not be UTF-8."""
    return subprocess.check_output([NIGHTCREW, *args], env=scenario.cli.env)


@pytest.fixture(scope="module")
def morning(tmp_path_factory):
    """Three tasks have been worked beside uncommitted work, and the service is down."""
    folder, model = tmp_path_factory.mktemp("morning"), ModelServer()
    repo = Repo(folder / "répo one", {"app.py": "VALUE = 1\n", "notes.txt": "old\n"})
    (repo.path / "notes.txt").write_text("staged\n")
    repo.git("add", "notes.txt")
    (repo.path / "app.py").write_text("VALUE = 'unstaged'\n")
    (repo.path / "untracked.txt").write_text("untracked\n")
    scripts = {
        BRIEFS["easy"]: plays(
            bash("echo hello > greeting.txt"),
            call("submit", summary="Add a greeting\n\nVisitors had none."),
        ),
        BRIEFS["hard"]: plays(
            *(bash("echo 'VALUE = broken' > app.py"), SUBMIT),
            *(bash("echo 'VALUE = 3' > app.py"), SUBMIT),
            *(bash("echo 'VALUE = 2' > app.py"), call("submit", summary="Make VALUE two")),
            reviews=[reject("Three is not two."), ACCEPT],
        ),
        BRIEFS["stuck"]: plays(
            bash(r"printf 'caf\351\r\n' > draft.txt; printf '\0\1' > draft.bin; rm notes.txt"),
            call("give_up", reason="There is no style guide."),
        ),
    }
    model.respond = lambda request: scripts[request.brief](request)
    scenario = Scenario(Cli(folder / "home"), repo, model)
    scenario.before = checkout(repo)
    scenario.configure(
        test="! grep broken app.py", tasks=[{"id": id, "brief": b} for id, b in BRIEFS.items()]
    )
    try:
        scenario.done = scenario.cli(
            "run", "--config", scenario.config, "--id", scenario.id, code=1
        )
        scenario.cli("down")
        yield scenario
    finally:
        scenario.cli("down")
        model.close()
    assert not model.refused


def test_each_task_ends_on_its_branch_or_on_the_shelf(morning):
    status = morning.status()

    assert (status["id"], status["status"], status["requests"]) == (morning.id, "finished", [])
    assert [(t["id"], t["status"], t["branch"], t["turns"]) for t in status["tasks"]] == [
        ("easy", "done", morning.branch("easy"), 3),
        ("hard", "done", morning.branch("hard"), 8),
        ("stuck", "shelved", None, 2),
    ]
    assert "There is no style guide." in status["tasks"][2]["reason"]
    branches = morning.repo.git("branch", "--format=%(refname:short)").split()
    assert branches == ["main", morning.branch("easy"), morning.branch("hard")]


def test_the_checkout_is_untouched_and_none_of_it_is_delivered(morning):
    assert checkout(morning.repo) == morning.before
    assert morning.repo.files(morning.branch("easy")) == ["app.py", "greeting.txt", "notes.txt"]
    assert morning.delivered("app.py", "easy") == "VALUE = 1\n"
    assert morning.delivered("notes.txt", "easy") == "old\n"
    assert morning.repo.git("rev-parse", "main")[:10] in morning.done.stderr
    assert "uncommitted work is left alone" in morning.done.stderr


def test_an_accepted_change_is_one_well_described_commit(morning):
    def log(task, format):
        return morning.repo.git("log", f"--format={format}", f"main..{morning.branch(task)}")

    assert log("easy", "%s") == "Add a greeting\n"
    assert log("easy", "%b").startswith("Visitors had none.\n")
    assert log("hard", "%s") == "Make VALUE two\n"
    assert log("hard", "%P") == morning.repo.git("rev-parse", "main")
    assert "> Keep the tests green." in log("hard", "%b")
    assert f"Nightcrew-Run: {morning.id}" in log("hard", "%(trailers)")
    assert morning.delivered("app.py", "hard") == "VALUE = 2\n"


def test_red_tests_and_findings_go_back_to_the_coder_and_each_review_is_fresh(morning):
    coder, reviews = (morning.model.of(role, BRIEFS["hard"]) for role in ("coder", "reviewer"))

    assert "VALUE = broken" in coder[2].messages[-1][1]
    assert "Three is not two." in coder[4].messages[-1][1]
    assert [review.turn for review in reviews] == [0, 0]
    assert "+VALUE = 3" in reviews[0].text
    assert "+VALUE = 2" in reviews[1].text


def test_the_report_says_what_is_done_what_is_not_and_what_it_cost(morning):
    report = morning.report()

    assert report == morning.done.stdout
    assert "2 of 3 tasks done, 1 shelved" in report
    done, shelf, bill = re.split("On the shelf|The bill", report)
    assert morning.branch("easy") in done
    assert "There is no style guide." in shelf
    assert f"nightcrew retry {morning.id} stuck" in shelf
    total = sum(request.input_tokens for request in morning.model.requests)
    assert re.search(f"Total +13 +13 +{total:,} .*price unknown", bill)


def test_the_reading_commands_in_the_report_work_as_printed_and_start_no_service(morning):
    commands = re.findall(r"nightcrew ((?:diff|trace) .*)", morning.report())

    assert len(commands) == 4
    for command in commands:
        assert printed(morning, *shlex.split(command, comments=True))
    assert morning.wait(code=1)["status"] == "finished"
    assert [run["id"] for run in morning.cli.json("status")] == [morning.id]
    assert morning.cli.json("status", morning.id) == morning.status()
    logged = morning.cli("log", morning.id, "--json").stdout.splitlines()
    assert list(map(json.loads, logged)) == morning.events()
    assert read_record(Home(morning.cli.home)).supervisor is None


def test_the_diff_of_done_or_shelved_work_applies(morning, tmp_path):
    clone = tmp_path / "clone"
    morning.repo.git("clone", "-q", ".", str(clone))
    for task in ("hard", "stuck"):
        patch = printed(morning, "diff", morning.id, task)
        subprocess.run(["git", "apply"], cwd=clone, input=patch, check=True)

    assert {path.name: path.read_bytes() for path in clone.iterdir() if path.is_file()} == {
        "app.py": b"VALUE = 2\n",
        "draft.txt": b"caf\xe9\r\n",
        "draft.bin": b"\0\1",
    }


def test_the_log_holds_every_event_and_the_exact_bytes_of_every_request(morning):
    events, journal = morning.events(), Journal(Home(morning.cli.home).journal)

    assert all({"v", "t", "kind", "run"} <= event.keys() for event in events)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["kind"], events[-1]["kind"]) == ("run.started", "run.finished")
    sent = [journal.blob(event["request"]) for event in events if event["kind"] == "model.sent"]
    assert sorted(sent) == sorted(request.body for request in morning.model.requests)


def test_a_mistyped_run_or_task_gets_a_suggestion(morning):
    assert f"`{morning.id}`?" in morning.cli("report", morning.id[:-1], code=2).stderr
    assert "`stuck`?" in morning.cli("diff", morning.id, "stuk", code=2).stderr


def test_running_a_finished_run_again_starts_nothing(morning):
    events, calls = morning.events(), len(morning.model.requests)

    assert morning.run(code=1)["status"] == "finished"
    assert (morning.events(), len(morning.model.requests)) == (events, calls)


def test_running_it_again_with_other_settings_is_refused(morning, tmp_path):
    changed = write_toml(tmp_path / "changed.toml", morning.settings | {"test": "make check"})

    refusal = morning.cli("run", "--config", changed, "--id", morning.id, code=2).stderr

    assert '-> "make check"' in refusal
    assert f"nightcrew retry {morning.id} TASK --reload-config" in refusal
