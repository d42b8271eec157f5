"""One run as its user sees it: tasks in, branches out, and the commands that show what happened."""

import json
import re
import shlex
import subprocess

import pytest

from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.service.embedded.record import read_record
from tests.support.cli import Cli, Repo, Scenario, write_toml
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
    return scenario.cli(*args).stdout.encode(errors="surrogateescape")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Three tasks have been worked beside uncommitted work, and the service is down."""
    folder, model = tmp_path_factory.mktemp("finished"), ModelServer()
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


def test_each_task_ends_on_its_branch_or_on_the_shelf(finished):
    status = finished.status()

    assert (status["id"], status["status"], status["requests"]) == (finished.id, "finished", [])
    assert [(t["id"], t["status"], t["branch"], t["turns"]) for t in status["tasks"]] == [
        ("easy", "done", finished.branch("easy"), 3),
        ("hard", "done", finished.branch("hard"), 8),
        ("stuck", "shelved", None, 2),
    ]
    assert "There is no style guide." in status["tasks"][2]["reason"]
    branches = finished.repo.git("branch", "--format=%(refname:short)").split()
    assert branches == ["main", finished.branch("easy"), finished.branch("hard")]


def test_the_checkout_is_untouched_and_none_of_it_is_delivered(finished):
    assert checkout(finished.repo) == finished.before
    assert finished.repo.files(finished.branch("easy")) == ["app.py", "greeting.txt", "notes.txt"]
    assert finished.delivered("app.py", "easy") == "VALUE = 1\n"
    assert finished.delivered("notes.txt", "easy") == "old\n"
    assert finished.repo.git("rev-parse", "main")[:10] in finished.done.stderr
    assert "uncommitted work is left alone" in finished.done.stderr


def test_an_accepted_change_is_one_well_described_commit(finished):
    def log(task, format):
        return finished.repo.git("log", f"--format={format}", f"main..{finished.branch(task)}")

    assert log("easy", "%s") == "Add a greeting\n"
    assert log("easy", "%b").startswith("Visitors had none.\n")
    assert log("hard", "%s") == "Make VALUE two\n"
    assert log("hard", "%P") == finished.repo.git("rev-parse", "main")
    assert "Keep the tests green." not in log("hard", "%b")
    assert f"Nightcrew-Run: {finished.id}" in log("hard", "%(trailers)")
    assert finished.delivered("app.py", "hard") == "VALUE = 2\n"


def test_red_tests_and_findings_go_back_to_the_coder_and_each_review_is_fresh(finished):
    coder, reviews = (finished.model.of(role, BRIEFS["hard"]) for role in ("coder", "reviewer"))

    assert "VALUE = broken" in coder[2].messages[-1][1]
    assert "Three is not two." in coder[4].messages[-1][1]
    assert [review.turn for review in reviews] == [0, 0]
    assert "+VALUE = 3" in reviews[0].text
    assert "+VALUE = 2" in reviews[1].text


def test_the_report_says_what_is_done_what_is_not_and_what_it_cost(finished):
    report = finished.report()

    assert report == finished.done.stdout
    assert "2 of 3 tasks done, 1 shelved" in report
    done, shelf, bill = re.split("On the shelf|The bill", report)
    assert finished.branch("easy") in done
    assert "There is no style guide." in shelf
    assert f'nightcrew steer {finished.id} stuck "..."' in shelf
    total = sum(request.input_tokens for request in finished.model.requests)
    assert re.search(f"Total +13 +13 +{total:,} .*price unknown", bill)


def test_the_reading_commands_in_the_report_work_as_printed_and_start_no_service(finished):
    commands = re.findall(r"nightcrew ((?:diff|trace) .*)", finished.report())

    assert len(commands) == 4
    for command in commands:
        assert printed(finished, *shlex.split(command, comments=True))
    assert finished.wait(code=1)["status"] == "finished"
    assert [run["id"] for run in finished.cli.json("status")] == [finished.id]
    assert finished.cli.json("status", finished.id) == finished.status()
    logged = finished.cli("log", finished.id, "--json").stdout.splitlines()
    assert list(map(json.loads, logged)) == finished.events()
    assert read_record(Home(finished.cli.home)).supervisor is None


def test_the_diff_of_done_or_shelved_work_applies(finished, tmp_path):
    clone = tmp_path / "clone"
    finished.repo.git("clone", "-q", ".", str(clone))
    for task in ("hard", "stuck"):
        patch = printed(finished, "diff", finished.id, task)
        subprocess.run(["git", "apply"], cwd=clone, input=patch, check=True)

    assert {path.name: path.read_bytes() for path in clone.iterdir() if path.is_file()} == {
        "app.py": b"VALUE = 2\n",
        "draft.txt": b"caf\xe9\r\n",
        "draft.bin": b"\0\1",
    }


def test_the_log_holds_every_event_and_the_exact_bytes_of_every_request(finished):
    events, journal = finished.events(), Journal(Home(finished.cli.home).journal)

    assert all({"v", "t", "kind", "run"} <= event.keys() for event in events)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["kind"], events[-1]["kind"]) == ("run.started", "run.finished")
    sent = [journal.blob(event["request"]) for event in events if event["kind"] == "model.sent"]
    assert sorted(sent) == sorted(request.body for request in finished.model.requests)


def test_the_run_replays(finished):
    assert finished.cli.json("replay", finished.id)["same"]


def test_a_mistyped_run_or_task_gets_a_suggestion(finished):
    assert f"`{finished.id}`?" in finished.cli("report", finished.id[:-1], code=2).stderr
    assert "`stuck`?" in finished.cli("diff", finished.id, "stuk", code=2).stderr


def test_running_a_finished_run_again_starts_nothing(finished):
    events, calls = finished.events(), len(finished.model.requests)

    assert finished.run(code=1)["status"] == "finished"
    assert (finished.events(), len(finished.model.requests)) == (events, calls)


def test_running_it_again_with_other_settings_is_refused(finished, tmp_path):
    changed = write_toml(tmp_path / "changed.toml", finished.settings | {"test": "make check"})

    refusal = finished.cli("run", "--config", changed, "--id", finished.id, code=2).stderr

    assert '-> "make check"' in refusal
    assert f"nightcrew retry {finished.id} TASK --reload-config" in refusal
