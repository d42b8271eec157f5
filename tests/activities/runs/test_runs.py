"""A run from its settings to its report."""

import html
import re
import shlex
import threading

from markdown_it import MarkdownIt

from tests.support.cli import tasks, wait_for, write_toml
from tests.support.model_server import SUBMIT, bash, call, plays, reject
from tests.support.reader import nodes

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])

HOSTILE = (
    "-x <script>alert(1)</script> [bold]b[/bold] [/] \x1b[31m \x1b]0;t\x07 $(touch pwned) `id`"
)


def test_tasks_work_concurrency_at_a_time_and_a_second_start_doubles_none(scenario, model):
    go, play = threading.Event(), model.respond
    model.respond = lambda request: go.wait(200) and play(request)
    try:
        scenario.start(tasks=tasks("a", "b", "c"), limits={"concurrency": 2})
        wait_for(lambda: len(model.requests) >= 2)
        scenario.start()
        states = [task["status"] for task in scenario.status()["tasks"]]
    finally:
        go.set()
    scenario.wait()

    assert states == ["working", "working", "queued"]
    assert sorted(request.brief for request in model.requests) == list("aaabbbccc")
    marks = [(event["kind"], event.get("task")) for event in scenario.events()]
    before_third = marks[: marks.index(("step.started", "c"))]
    assert "change.delivered" in dict(before_third)


def test_a_change_that_is_never_accepted_is_shelved_after_review_rounds(scenario, model):
    model.respond = plays(
        *[bash("echo x >> new.txt"), SUBMIT] * 3, reviews=[reject("No."), reject("Still no.")]
    )

    [task] = scenario.run(code=1, limits={"review_rounds": 2})["tasks"]

    assert (task["status"], task["branch"], len(model.of("reviewer"))) == ("shelved", None, 2)
    assert "limits.review_rounds" in task["reason"]
    assert "Still no." in task["reason"]


def test_a_brief_on_the_command_line_is_run_from_anywhere_in_the_repository(cli, repo, model):
    settings = {"test": "true", "model": model.settings(), "tasks": tasks("other")}
    write_toml(repo.path / "nightcrew.toml", settings)
    (repo.path / "docs").mkdir()

    [task] = cli.json("run", "fix X", cwd=repo.path / "docs")["tasks"]

    assert (task["id"], task["status"]) == ("fix-x", "done")
    assert repo.show(task["branch"], "new.txt") == "new\n"
    assert {request.brief for request in model.requests} == {"fix X"}


def test_hostile_text_stays_text(scenario, model):
    remark = call("verdict", accept=True, findings=[{"file": HOSTILE, "comment": HOSTILE}])
    model.respond = plays(
        call("write_file", path="-x $(touch pwned).txt", content=f"```\n{HOSTILE}\n"),
        call("submit", summary=f"{HOSTILE}\n\n# {HOSTILE}"),
        reviews=[remark],
    )
    red = {"id": "red", "brief": HOSTILE, "test": "cat ./*.txt; false"}
    scenario.id += " [red]$(touch pwned)"
    config = scenario.configure(
        tasks=[{"id": "job", "brief": HOSTILE}, red], limits={"review_rounds": 1}
    )

    done = scenario.cli("run", "--config", config, "--id", scenario.id, code=1)

    report = scenario.cli.json("report", scenario.id)
    commit = scenario.repo.git("log", "-1", "--format=%B", report["tasks"][0]["branch"])
    log, status = (scenario.cli(command, scenario.id).stdout for command in ("log", "status"))
    page = MARKDOWN.render(report["markdown"])
    for shown in (done.stdout, log, commit, html.unescape(page)):
        assert "-x <script>alert(1)</script> [bold]b[/bold] [/] \\x1b[31m" in shown
    assert not re.search("[\x1b\x07]", done.stdout + done.stderr + log + status + commit + page)
    assert "<script" not in page
    assert "\n# -x" in commit
    assert f"nightcrew retry {shlex.quote(scenario.id)} red" in done.stdout
    assert {request.brief for request in model.requests} == {HOSTILE}
    assert not [*scenario.repo.path.parent.rglob("pwned"), *scenario.cli.home.parent.glob("pwned")]


def test_the_trace_tells_a_submission_that_was_turned_back_from_one_that_was_taken(scenario, model):
    model.respond = plays(SUBMIT, bash("echo new > new.txt"), SUBMIT)
    scenario.run()

    submissions = nodes(scenario.cli.json("trace", scenario.id), kind="step", tool="submit")

    assert [step["detail"] for step in submissions] == ["turned back", "1 file, +1 -0"]


def test_the_model_reads_the_warning_and_only_a_task_that_ignores_it_is_shelved(scenario, model):
    def respond(request):
        if request.role != "coder":
            return plays()(request)
        if request.brief == "heeds" and "sees a stall" in request.text:
            return SUBMIT if request.turn > 3 else bash("echo new > new.txt")
        return bash("cat app.py")

    model.respond = respond

    heeds, ignores = scenario.run(code=1, tasks=tasks("heeds", "ignores"))["tasks"]

    assert (heeds["status"], ignores["status"]) == ("done", "shelved")
    assert "detectors.repeats" in ignores["reason"]
    told = [request.text.count("sees a stall") for request in model.of("coder", "ignores")]
    assert told == [0, 0, 0, 1, 1, 1]
