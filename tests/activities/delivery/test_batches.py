"""Approved changes are tested and merged as one batch, and a batch that fails is bisected."""

import shutil

import pytest

from nightcrew.host.home import Home
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.repository import Repository
from tests.support.approvals import Pushes, asked, coders, hook, scripts, statuses
from tests.support.cli import tasks, wait_for
from tests.support.merges import approve_at_once, batches, merged_tasks, park
from tests.support.model_server import SUBMIT, bash, call
from tests.support.replays import assert_replays, replay
from tests.support.workspaces import program

LINES = "".join(f"line {n}\n" for n in range(1, 21))
JUNIT = """
fails() { [ -e b.txt -a -e c.txt ] || [ ! -e b.txt ]; }
broken='<testcase name="broken"><failure message="no"/></testcase>'
fails || broken='<testcase name="broken"/>'
echo "<testsuite><testcase name='fine'/>$broken</testsuite>" > report.xml
! fails
"""


@pytest.fixture(autouse=True)
def each_task_adds_a_file(model):
    model.respond = coders()


@pytest.fixture
def pushes(repo):
    return Pushes(repo.path / ".git")


def behind(scenario, *ids, **settings):
    """Parked, and then the base moves, so that none can go in as it is."""
    requests = park(scenario, *ids, **settings)
    scenario.repo.commit({"mine.txt": "mine\n"})
    return requests


def held_in_its_tests(scenario, gate, requests, *ids):
    gate.close()
    approve_at_once(scenario, {id: requests[id] for id in ids})
    gate.reached()


def gated(gate):
    gate.open()
    return {"test": gate.command, "sandbox": {"read": [str(gate.folder)]}}


def verdicts(scenario):
    return [event["failure"] or "passed" for event in scenario.events("batch.tested")]


def retested(scenario):
    return [event["task"] for event in scenario.events("workspace.synced")]


def test_a_batch_is_tested_once_and_lands_in_one_push(scenario, repo, pushes, tmp_path):
    requests = park(scenario, "a", "b", "c", test="test -e app.py")

    approve_at_once(scenario, requests)
    scenario.wait()

    assert (batches(scenario), verdicts(scenario)) == ([["b", "c"]], ["passed"])
    assert len(scenario.events("change.tested")) == 3
    assert (merged_tasks(repo), pushes.to("main")) == (["a", "b", "c"], 2)
    assert repo.git("diff", "--name-only", "main~2", "main~") == "b.txt\n"
    assert (repo.git("status", "--porcelain"), (repo.path / "c.txt").exists()) == ("", True)
    tip, inner = repo.git("rev-parse", "main", "main~").split()
    report = " ".join(scenario.report().split())
    assert f"Merged into main as {inner[:10]}" in report
    assert (
        f"in one batch with c. The tests passed on them all together, at {tip[:10]}, and were not "
        "run on its own commit."
    ) in report
    assert report.count("not run on its own commit") == 1
    audit = scenario.cli("audit", scenario.id).stdout
    assert f"merged as {inner} in one batch with c; tests test -e app.py: passed at {tip}" in audit
    assert_replays(scenario.cli, scenario.id)
    for task in ("b", "c"):
        scenario.cli("bottle", scenario.id, task, bottle := tmp_path / f"{task}.json")
        assert (found := replay(bottle)).same, found.difference


def test_a_base_that_the_run_has_merged_is_not_tested_again(scenario, repo, tmp_path):
    runs = tmp_path / "runs"
    requests = park(scenario, *"abcd", test=f"echo *.txt >> {runs}; true", sandbox={"kind": "none"})
    runs.write_text("")

    approve_at_once(scenario, {id: requests[id] for id in "abc"})
    scenario.wait(code=3)
    approve_at_once(scenario, {"d": requests["d"]})
    scenario.wait()

    assert runs.read_text().splitlines() == ["a.txt b.txt c.txt", "a.txt b.txt c.txt d.txt"]


@pytest.mark.slow
def test_only_the_culprit_goes_back_to_its_coder(scenario, repo, model):
    model.respond = coders(c=["echo c > c.txt", "mv c.txt fixed.txt"])
    requests = behind(scenario, *"abcdef", test="! ls mine.txt c.txt")

    approve_at_once(scenario, requests)
    status = scenario.wait(code=3)

    assert batches(scenario) == [list("abcdef"), list("abc"), list("def")]
    assert retested(scenario) == ["a", "b", "c"]
    assert merged_tasks(repo) == list("abdef")
    assert list(asked(status)) == ["c"] and "failed the tests" in model.of("coder", "c")[-1].text
    assert [len(model.of("coder", id)) for id in "abdef"] == [2] * 5
    assert "A batch that it led failed, and was split, 2 times." in " ".join(
        scenario.report().split()
    )
    for view in ("log", "trace"):
        shown = " ".join(scenario.cli(view, scenario.id, "--task", "a").stdout.split())
        assert "a, b, c, d, e, f" in shown and "failed: `! ls mine.txt c.txt`" in shown
    assert_replays(scenario.cli, scenario.id)


@pytest.mark.slow
def test_of_two_that_fail_only_together_the_later_goes_back(scenario, repo, model):
    model.respond = coders(d=["echo d > d.txt", "mv d.txt fixed.txt"])
    requests = behind(scenario, *"abcd", test="! ls a.txt d.txt")

    approve_at_once(scenario, requests)

    assert list(asked(scenario.wait(code=3))) == ["d"]
    assert batches(scenario) == [list("abcd"), list("ab")]
    assert merged_tasks(repo) == list("abc")


@pytest.mark.slow
def test_a_conflict_another_diff_or_a_moved_branch_leaves_out_only_that_task(scenario, repo, model):
    repo.commit({"lines": LINES})
    model.respond = coders(
        a=["sed -i 's/line 3$/a/' lines"],
        clash=["sed -i 's/line 3$/clash/' lines", "git checkout lines; touch resolved"],
        near=["sed -i 's/line 5$/near/' lines"],
        far=["sed -i 's/line 20/far/' lines"],
    )
    requests = behind(scenario, "a", "clash", "near", "added", "far")
    repo.git("switch", "-q", scenario.branch("added"))
    repo.commit({"more.txt": "more\n"})
    repo.git("switch", "-q", "main")

    approve_at_once(scenario, requests)

    assert set(asked(scenario.wait(code=3))) == {"clash", "near", "added"}
    assert batches(scenario) == [["a", "far"]] and merged_tasks(repo) == ["a", "far"]
    assert repo.show("main", "lines") == LINES.replace("line 3\n", "a\n").replace("line 20", "far")


@pytest.mark.slow
def test_what_is_dropped_or_steered_meanwhile_stays_out_and_a_later_approval_joins(
    scenario, repo, model, gate, pushes
):
    model.respond = coders(c=["echo c > c.txt", "echo more >> c.txt"])
    requests = behind(scenario, *"abcde", **gated(gate))
    held_in_its_tests(scenario, gate, requests, *"abcd")

    scenario.cli("drop", scenario.id, "b")
    scenario.cli("steer", scenario.id, "c", "Add a line.")
    scenario.cli("approve", requests["e"])
    gate.open()

    assert list(asked(scenario.wait(code=3))) == ["c"]
    assert (batches(scenario), verdicts(scenario)) == ([list("abcd"), list("ade")], ["passed"] * 2)
    assert (merged_tasks(repo), pushes.to("main")) == (list("ade"), 1)
    assert_replays(scenario.cli, scenario.id)


@pytest.mark.slow
def test_a_change_that_is_reworded_and_approved_again_meanwhile_lands_as_last_approved(
    scenario, repo, model, gate
):
    reworded = call("submit", summary="Say it better")
    model.respond = scripts(
        a=[bash("touch a.txt"), SUBMIT], b=[bash("touch b.txt"), SUBMIT, reworded]
    )
    only_together = gated(gate) | {"test": f"! ls a.txt b.txt || {gate.command}"}
    held_in_its_tests(scenario, gate, behind(scenario, *"ab", **only_together), *"ab")

    scenario.cli("steer", scenario.id, "b", "Reword the message.")
    [again] = wait_for(lambda: scenario.state().open_requests, seconds=150)
    scenario.cli("approve", again.id)
    gate.open()
    scenario.wait()

    assert merged_tasks(repo) == ["a", "b"]
    assert repo.git("log", "-1", "--format=%s") == "Say it better\n"


@pytest.mark.slow
def test_what_a_person_has_squashed_in_and_reverted_is_not_merged_again(scenario, repo):
    requests = park(scenario, *"abc")
    repo.git("merge", "--squash", scenario.branch("b"))
    repo.git("commit", "-q", "-C", scenario.branch("b"))
    repo.git("branch", "-D", scenario.branch("b"))
    repo.git("revert", "--no-edit", "HEAD")

    approve_at_once(scenario, requests)
    scenario.wait()

    assert "b.txt" not in repo.files("main")
    assert batches(scenario) == [["a", "c"]]


@pytest.mark.slow
def test_a_task_in_a_pushed_batch_is_merged_though_one_that_it_follows_is_being_revised(
    scenario, repo, model, holds
):
    before, _, _ = holds
    model.respond = coders(a=["echo 1 > a.txt", "echo 2 >> a.txt"])
    backlog = [*tasks("a", "b"), {**tasks("after")[0], "after": ["a"]}]
    scenario.cli("approve", asked(scenario.run(code=3, deliver="merge", tasks=backlog))["a"])
    requests = asked(scenario.wait(code=3))
    before.close()
    approve_at_once(scenario, {id: requests[id] for id in ("b", "after")})
    before.reached()

    scenario.cli("steer", scenario.id, "a", "Add a line.")
    before.open()
    status = scenario.wait(code=3)

    assert (batches(scenario), merged_tasks(repo)) == ([["b", "after"]], ["a", "b", "after"])
    assert statuses(status) == {"a": "waiting", "b": "done", "after": "done"}


@pytest.mark.slow
def test_approvals_that_come_one_by_one_during_a_run_share_the_next(scenario, repo, gate):
    first, second, *others = park(scenario, *"abcd", **gated(gate)).values()
    gate.close()
    scenario.cli("approve", first)
    scenario.cli("approve", second)
    gate.reached()

    for request in others:
        scenario.cli("approve", request)
    gate.open()
    scenario.wait()

    assert (retested(scenario), batches(scenario)) == (["b"], [["c", "d"]])
    assert merged_tasks(repo) == list("abcd")


@pytest.mark.slow
def test_the_leader_can_be_dropped_while_its_batch_is_tested(scenario, repo, gate):
    requests = behind(scenario, *"abc", **gated(gate))
    held_in_its_tests(scenario, gate, requests, *"abc")

    scenario.cli("drop", scenario.id, "a")
    gate.open()
    scenario.wait(code=None)

    assert merged_tasks(repo) == batches(scenario)[-1] == ["b", "c"]


@pytest.mark.slow
def test_a_commit_to_the_base_meanwhile_is_tested_with_the_changes(scenario, repo, gate):
    requests = behind(scenario, *"abc", **gated(gate))
    held_in_its_tests(scenario, gate, requests, *"abc")

    repo.commit({"later.txt": "later\n"})
    gate.open()
    scenario.wait()

    assert (batches(scenario), retested(scenario)) == ([list("abc"), list("bc")], ["a"])
    assert merged_tasks(repo) == list("abc")
    assert repo.git("diff", "--name-only", "main~4", "main~3") == "later.txt\n"


@pytest.mark.slow
def test_a_stop_during_the_push_leaves_the_whole_batch_and_none_can_be_dropped(
    scenario, repo, holds
):
    before, _, pushes = holds
    requests = behind(scenario, *"abc", effects=[{"name": "deploy", "run": "true"}])
    before.close()
    approve_at_once(scenario, requests)
    before.reached()

    scenario.cli("stop", scenario.id)
    assert "may already have happened" in scenario.cli("drop", scenario.id, "c", code=2).stderr
    before.open()
    scenario.wait(code=3)
    scenario.cli.settle()

    assert merged_tasks(repo) == list("abc")
    assert "it may be in main as" in " ".join(scenario.report().split())
    scenario.cli("resume", scenario.id)
    assert set(statuses(scenario.wait(code=3)).values()) == {"done"}
    assert (pushes.to("main"), repo.git("status", "--porcelain")) == (1, "")
    assert scenario.state().effects_on == repo.git("rev-parse", "main").strip()
    scenario.cli("clean", scenario.id)
    assert repo.git("branch", "--list", "nightcrew/*") == ""


@pytest.mark.slow
def test_a_hook_that_refuses_one_change_shelves_only_that(scenario, repo):
    requests = behind(scenario, *"abcd")
    refusal = "[ $ref != refs/heads/main ] || ! git cat-file -e $new:c.txt || exit 1"
    hook(repo.path / ".git", "pre-receive", refusal)

    approve_at_once(scenario, requests)

    assert list(statuses(scenario.wait(code=1)).values()) == ["done", "done", "shelved", "done"]
    assert (batches(scenario), merged_tasks(repo)) == ([list("abcd"), list("ab")], list("abd"))
    assert_replays(scenario.cli, scenario.id)


def refuse(repo, *branches):
    refs = "|".join(f"refs/heads/{branch}" for branch in branches)
    hook(repo.path / ".git", "pre-receive", f"case $ref in {refs}) echo Not here; exit 1;; esac")


def test_a_task_that_has_landed_is_done_though_its_own_branch_is_refused(scenario, repo):
    requests = behind(scenario, "a", "b", gate={"paths": ["b.txt"]})  # So b has no branch yet.
    refuse(repo, scenario.branch("b"))

    approve_at_once(scenario, requests)
    status = scenario.wait(code=None)

    assert (merged_tasks(repo), statuses(status)) == (["a", "b"], {"a": "done", "b": "done"})
    assert [task["branch"] for task in status["tasks"]] == [scenario.branch("a"), None]
    report = " ".join(scenario.report().split())
    assert f"Merged into main as {repo.git('rev-parse', 'main')[:10]}" in report
    assert f"{scenario.branch('b')} could not be written. remote: Not here" in report
    assert_replays(scenario.cli, scenario.id)


@pytest.mark.slow
def test_a_task_whose_branch_and_batch_are_both_refused_is_not_in_doubt(scenario, repo):
    requests = behind(scenario, "a", "b", gate={"paths": ["b.txt"]})
    refuse(repo, scenario.branch("b"), "main")

    approve_at_once(scenario, requests)

    assert statuses(scenario.wait(code=1)) == {"a": "shelved", "b": "shelved"}
    assert (batches(scenario), merged_tasks(repo)) == ([["a", "b"]], [])
    assert "may be in main" not in " ".join(scenario.report().split())


@pytest.mark.slow
def test_a_task_whose_own_base_git_has_lost_fails_alone(scenario, repo):
    requests = park(scenario, "a", "c", gate={"paths": ["b.txt"]}, retry={"attempts": 2})
    repo.commit({"regretted.txt": "no\n"})
    scenario.cli("add", scenario.id, "b")
    [(added, request)] = asked(scenario.wait(code=3)).items() - requests.items()
    requests = {"a": requests["a"], added: request, "c": requests["c"]}
    repo.git("reset", "--hard", "HEAD~")
    repo.commit({"mine.txt": "mine\n"})
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "--prune=now")
    mirror = Mirror(
        Home(scenario.cli.home),
        Repository(str(repo.path), {}),
        repo.git("rev-parse", "HEAD").strip(),
    )
    shutil.rmtree(mirror.path)  # Another host would have none either.

    approve_at_once(scenario, requests)

    assert statuses(scenario.wait(code=1)) == {"a": "done", added: "shelved", "c": "done"}
    assert batches(scenario) == [["a", "c"]]
    assert {event["task"] for event in scenario.events("step.failed")} == {added}


@pytest.mark.slow
def test_a_task_that_cannot_be_signed_fails_alone(scenario, repo, tmp_path):
    signs = "echo '[GNUPG:] BEGIN\n[GNUPG:] SIG_CREATED ' >&2; echo signature"
    repo.git("config", "gpg.program", program(tmp_path / "signer", f"cat > /dev/null; {signs}"))
    requests = behind(scenario, *"abc", commit={"sign": True})
    program(tmp_path / "signer", f"grep -q 'Task: b' && exit 1; {signs}")

    approve_at_once(scenario, requests)

    assert statuses(scenario.wait(code=1)) == {"a": "done", "b": "shelved", "c": "done"}
    assert batches(scenario) == [["a", "c"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "failure"),
    [
        ({"tasks": [*tasks("b"), {**tasks("c")[0], "test": "! ls b.txt c.txt"}]}, "`! ls b.txt"),
        ({"check": ["! ls b.txt c.txt"]}, "`! ls b.txt"),
        ({"check": ["! ls b.txt c.txt || echo both > c.txt"]}, "The checks rewrote c.txt"),
        ({"test": "sh suite.sh", "tests": {"junit": "report.xml"}}, "which b had fixed"),
    ],
    ids=["its own test command", "a check", "a formatter", "a known failure that was fixed"],
)
def test_a_batch_is_held_to_all_that_each_change_was(scenario, repo, model, settings, failure):
    repo.commit({"suite.sh": JUNIT, ".gitignore": "report.xml\n"})
    model.respond = coders(c=["echo c > c.txt", "mv c.txt fixed.txt"])
    settings = {"tasks": tasks("b", "c")} | settings
    requests = asked(scenario.run(code=3, deliver="merge", **settings))
    repo.commit({"mine.txt": "mine\n"})

    approve_at_once(scenario, {id: requests[id] for id in "bc"})

    assert list(asked(scenario.wait(code=3))) == ["c"]
    assert failure in verdicts(scenario)[0]
    assert merged_tasks(repo) == ["b"]


@pytest.mark.slow
def test_a_batch_runs_setup_for_its_manifests_and_may_fail_as_the_base_does(scenario, repo, model):
    installed = "cmp -s requirements.txt .venv/installed || exit 9\n"
    suite = installed + JUNIT.replace("fails() {", "fails() { true ||")
    repo.commit({"suite.sh": suite, "requirements.txt": "", ".gitignore": "report.xml\n.venv\n"})
    model.respond = coders(b=["echo left-pad > requirements.txt"])
    setup = "mkdir -p .venv && cp requirements.txt .venv/installed"
    requests = behind(
        scenario, "a", "b", setup=setup, test="sh suite.sh", tests={"junit": "report.xml"}
    )

    approve_at_once(scenario, requests)
    scenario.wait()

    [tested] = scenario.events("batch.tested")
    assert (tested["failure"], tested["results"][0]["cases"]["known"]) == ("", ["broken"])


@pytest.mark.slow
def test_a_task_lands_after_those_that_it_follows(scenario, repo):
    backlog = [*tasks("a"), {**tasks("after")[0], "after": ["a"]}, *tasks("b")]
    requests = asked(
        scenario.run(code=3, deliver="merge", tasks=backlog, gate={"paths": ["after.txt", "b.txt"]})
    )
    repo.commit({"mine.txt": "mine\n"})

    approve_at_once(scenario, {id: requests[id] for id in ("a", "after", "b")})
    scenario.wait()

    assert (batches(scenario), merged_tasks(repo)) == ([["a", "b"]], ["a", "b", "after"])
    assert scenario.delivered("b.txt", "b") == "b\n"


@pytest.mark.slow
def test_no_batch_lets_a_change_reach_a_host_that_was_opened_for_another(scenario, repo, model):
    ask = call("request_host", host="packages.test", reason="It needs a package.")
    writes = {id: [bash(f"touch {id}.txt"), SUBMIT] for id in "abc"}
    model.respond = scripts(**writes | {"a": [ask, *writes["a"]]})
    scenario.cli("approve", park(scenario, *"abc")["a"])
    requests = asked(scenario.wait(code=3))
    repo.commit({"mine.txt": "mine\n"})

    approve_at_once(scenario, {id: requests[id] for id in "abc"})
    scenario.wait()

    assert (batches(scenario), merged_tasks(repo)) == ([["b", "c"]], list("abc"))


@pytest.mark.slow
def test_a_task_that_was_merged_in_a_batch_can_be_steered_and_forked(scenario, repo, model):
    model.respond = coders(a=["echo 1 > a.txt", "echo 2 >> a.txt"])
    approve_at_once(scenario, behind(scenario, "a", "b"))
    scenario.wait()

    scenario.cli("steer", scenario.id, "a", "Add a line.")
    scenario.cli("approve", asked(scenario.wait(code=3))["a"])
    scenario.wait()

    assert (merged_tasks(repo), repo.show("main", "a.txt")) == (["a", "b", "a"], "1\n2\n")
    assert scenario.report().count("in one batch with") == 1
    fork = scenario.cli.json("fork", scenario.id, "a@5")
    scenario.cli("wait", fork["id"], code=3)
    assert "batch.sent" in {
        event["of"] for event in scenario.cli.events(fork["id"], "fork.inherited")
    }
    assert_replays(scenario.cli, fork["id"])
