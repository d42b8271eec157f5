"""Each task gets one draft pull request, whatever fails, and nobody's commits are lost."""

import subprocess
from contextlib import contextmanager

import pytest

from nightcrew.core.errors import Problem
from nightcrew.intake.forge_checks import check_branches_are_free, check_token
from nightcrew.intake.pinning import pin
from nightcrew.intake.settings_file import from_file
from tests.support.approvals import Pushes, asked, coders, hook, statuses
from tests.support.cli import Repo, tasks
from tests.support.github_server import TOKEN, Answer, error
from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.pull_requests import ENV, UNGATED, with_pull_requests


class Clone(Repo):
    """A person's own copy of what is on GitHub."""

    def __init__(self, github):
        self.path = github.git_dir.with_name("clone")
        subprocess.run(["git", "clone", "-q", github.git_dir, self.path], check=True)

    @contextmanager
    def on(self, branch, *options):
        self.git("fetch", "-q")
        self.git("checkout", "-q", "--detach", f"origin/{branch}")
        yield
        self.git("push", "-q", *options, "origin", f"HEAD:refs/heads/{branch}")


def files(github, branch):
    return github.git("ls-tree", "-r", "--name-only", branch).split()


def test_an_issue_becomes_a_pull_request_that_its_review_improves(scenario, repo, model, github):
    number = github.add_issue("Add a greeting", "cc @grace. This also fixes #77.", ["night"])
    summary = "Greet, and fix #78\n\nThanks @grace! Closes acme/other#79 <img src=x>"
    model.respond = plays(
        *(bash("echo hi > hi.txt"), call("submit", summary=summary, notes="Mind the gap.")),
        *(bash("cat theirs.txt >> hi.txt"), call("submit", summary="Greet twice")),
    )
    pushes, branch = Pushes(github.git_dir), scenario.branch(f"issue-{number}")
    config = scenario.configure(**with_pull_requests(github))
    run = ("run", "--config", config, "--id", scenario.id, "--label", "night")

    (request,) = scenario.cli.json(*run, code=3, env=ENV)["requests"]

    assert request["kind"] == "pull-request" and "hi.txt" in repo.files(branch)
    assert github.tip(branch) is None and not github.writes()

    scenario.cli("approve", request["id"])
    github.issues[number]["body"] = "Edited since."
    scenario.cli(*run)

    pull = github.pull_from(branch)
    assert pull["draft"] and pull["base"]["ref"] == "main"
    assert pull["title"] == "Greet, and fix the issue #78"
    assert "notes for you: Mind the gap." in pull["body"]
    for evidence in (f"Closes #{number}\n", "No tests were run", "reviewer accepted", "Cost: "):
        assert evidence in pull["body"]
    published = pull["body"] + github.git("log", "-1", "--format=%B", branch)
    for live in ("@grace", "fixes #77", "fix #78", "Closes acme/other"):
        assert live not in published
    assert "<img" not in pull["body"]

    person = Clone(github)
    with person.on(branch):
        person.commit({"theirs.txt": "hello\n"})
    theirs = github.tip(branch)
    repo.commit({"private.txt": "not pushed\n"})
    pull |= {"title": "Their title", "body": f"Their note\n{pull['body']}", "state": "closed"}
    github.add_post(f"pulls/{pull['number']}/reviews", "Say it twice", state="CHANGES_REQUESTED")
    scenario.cli("steer", scenario.id, f"issue-{number}", "--from-pr")
    scenario.cli("approve", *asked(scenario.wait(code=3)).values())
    scenario.wait()

    pull = github.pull_from(branch)
    assert "> Say it twice" in model.of("coder")[-1].text
    assert github.git("show", f"{branch}:hi.txt") == "hi\nhello"
    assert github.git("rev-parse", f"{branch}^") == theirs and pushes.to(branch) == 3
    assert "private.txt" not in files(github, branch)
    assert (pull["title"], pull["state"]) == ("Their title", "open")
    assert pull["body"].startswith("Their note") and "Thanks" not in pull["body"]
    assert "Edited since" not in model.requests[-1].text
    assert TOKEN not in str(scenario.events())


@pytest.mark.slow
def test_chained_pull_requests_target_the_work_below_them(scenario, model, github):
    model.respond = coders()
    after = {"a": [], "b": ["a"], "c": ["a", "b"], "d": [], "e": ["b", "d"]}
    backlog = [{"id": id, "brief": id, "after": ids} for id, ids in after.items()]

    status = scenario.run(env=ENV, **with_pull_requests(github, gate=UNGATED, tasks=backlog))

    pulls = {id: github.pull_from(scenario.branch(id)) for id in after}
    targets = {id: pull["base"]["ref"].rpartition("/")[2] for id, pull in pulls.items()}
    assert targets == {"a": "main", "b": "a", "c": "b", "d": "main", "e": "main"}
    assert (
        github.git("diff", "--name-only", f"{scenario.branch('b')}...{scenario.branch('c')}")
        == "c.txt"
    )
    assert f"builds on #{pulls['b']['number']}, #{pulls['d']['number']}," in pulls["e"]["body"]
    assert not status["requests"] and not scenario.events("request.opened")

    for id, merged_at in (("a", "2026-01-01T00:00:00Z"), ("d", None)):
        if merged_at:
            github.git("update-ref", "refs/heads/main", github.tip(scenario.branch(id)))
        pulls[id] |= {"state": "closed", "merged_at": merged_at}
        github.git("branch", "-D", scenario.branch(id))
        scenario.cli("add", scenario.id, f"after-{id}", "--after", id)
    status = scenario.wait(code=1)

    assert github.pull_from(scenario.branch("after-a"))["base"]["ref"] == "main"
    assert "builds on d, whose branch is gone" in status["tasks"][-1]["reason"]


@pytest.mark.slow
def test_a_failure_at_github_waits_or_asks_and_a_refused_push_keeps_the_work(
    scenario, repo, model, github
):
    model.respond = coders()
    refusal = 'case $ref in */refused) echo "Sign your commits"; exit 1;; esac'
    guard = hook(github.git_dir, "pre-receive", refusal)
    ids = ("one", "two", "refused")
    requests = asked(scenario.run(code=3, env=ENV, **with_pull_requests(github, tasks=tasks(*ids))))
    github.token = "a-new-token"
    scenario.cli("approve", *requests.values())

    status = scenario.wait(code=3)

    assert [request["kind"] for request in status["requests"]] == ["provider"]
    assert set(statuses(status).values()) == {"waiting"}
    assert (
        "Export a valid token as GITHUB_TOKEN" in scenario.events("request.opened")[-1]["summary"]
    )

    github.intercept = lambda call, serve: Answer(503)
    scenario.cli("resume", scenario.id, env={"GITHUB_TOKEN": github.token})
    assert set(statuses(scenario.wait(code=3)).values()) == {"waiting"}

    limits = [error(403, "You have exceeded a secondary rate limit", retry_after=2)]
    github.intercept = lambda call, serve: limits.pop() if call.body and limits else serve()
    scenario.cli("resume", scenario.id)
    status = scenario.wait(code=1)

    assert statuses(status) == {"one": "done", "two": "done", "refused": "shelved"}
    assert "Sign your commits" in status["tasks"][2]["reason"]
    assert scenario.delivered("refused.txt", "refused") == "refused\n"
    assert "rate_limit" in [event["fault"] for event in scenario.events("step.failed")]

    guard.unlink()
    scenario.cli("retry", scenario.id, "refused")
    scenario.wait()
    assert len(github.pulls) == 3


@pytest.mark.slow
def test_commits_that_a_person_rewrites_or_pushes_at_the_last_moment_are_kept(
    scenario, model, github
):
    model.respond = plays(bash("echo one > job.txt"), SUBMIT, bash("echo 2 > more.txt"), SUBMIT)
    scenario.run(env=ENV, **with_pull_requests(github, gate=UNGATED))
    person, branch = Clone(github), scenario.branch()
    with person.on(branch, "--force"):
        person.git("reset", "-q", "--soft", "HEAD^")
        person.commit({"job.txt": "amended\n"})

    def push_first(call, serve):
        if call.path.endswith("/pulls") and "late.txt" not in files(github, branch):
            with person.on(branch):
                person.commit({"late.txt": "late\n"})
        return serve()

    github.intercept, pushes = push_first, Pushes(github.git_dir)
    scenario.cli("steer", scenario.id, "job", "Add more")
    scenario.wait()

    assert files(github, branch) == ["app.py", "job.txt", "late.txt", "more.txt"]
    assert github.git("show", f"{branch}:job.txt") == "amended"
    assert pushes.to(branch) == 2 and len(github.pulls) == 1
    assert "late.txt" in scenario.events("workspace.synced")[-1]["change"]["files"]


@pytest.mark.slow
def test_a_file_amended_out_of_the_local_branch_leaves_the_pull_request(
    scenario, repo, model, github
):
    model.respond = coders(job=["echo 1 | tee job.txt stray.txt", "echo 2 >> job.txt"])
    scenario.run(env=ENV, **with_pull_requests(github, gate=UNGATED))
    repo.git("switch", "-q", branch := scenario.branch())
    repo.git("rm", "-q", "stray.txt")
    repo.git("commit", "-q", "--amend", "--no-edit")
    repo.git("switch", "-q", "main")
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "-q", "--prune=now")

    scenario.cli("steer", scenario.id, "job", "Add more")
    scenario.wait()

    assert files(github, branch) == ["app.py", "job.txt"]
    assert github.git("show", f"{branch}:job.txt") == "1\n2"


def test_a_fork_whose_branch_the_forge_has_is_refused(scenario, model, github):
    model.respond = plays(call("answer", text="Nothing is wrong."))
    config = scenario.configure(**with_pull_requests(github))
    scenario.cli("run", "--config", config, "--id", scenario.id, env=ENV)
    github.git("branch", "nightcrew/again/job", "main")

    refusal = scenario.cli("fork", scenario.id, "job@0", "--id", "again", code=2).stderr

    assert "has a branch `nightcrew/again/job` already" in refusal


def test_what_would_fail_at_delivery_is_refused_at_the_start(scenario, repo, github):
    def start(env=ENV, **settings):
        pins = pin(from_file(scenario.configure(**with_pull_requests(github) | settings)), {}).pins
        check_branches_are_free(scenario.id, pins, {})
        return check_token(pins, env), pins

    def refusal(**options):
        with pytest.raises(Problem) as caught:
            start(**options)
        return str(caught.value)

    assert "GITHUB_TOKEN is not set" in refusal(env={})
    assert "Bad credentials" in refusal(env={"GITHUB_TOKEN": "stale"})
    assert "Did you mean `origin`?" in refusal(github=github.settings(remote="orign"))
    assert "Set `forge.repository" in refusal(github={"api_url": github.url})

    repo.commit({"private.txt": "not pushed\n"})
    repo.git("branch", "topic")
    assert "main has commits that origin lacks" in refusal()
    assert "`topic` is not one" in refusal(base="topic")

    address = f"{github.origin}/acme/widgets.git"
    repo.git("remote", "set-url", "origin", address)
    repo.git("config", f"url.{github.git_dir}.insteadOf", address)
    person = Clone(github)
    with person.on("main"):
        person.commit({"newer.txt": "The remote may be ahead.\n"})
    warnings, pins = start(base="origin/main", github={"api_url": github.url})
    assert (warnings, pins.pull_base, pins.settings.forge.repository) == ([], "main", github.name)

    github.intercept = lambda call, serve: Answer(200, {"full_name": call.path[14:]})
    repo.git("config", "--add", f"url.{github.git_dir}.insteadOf", f"{github.origin}/up/stream.git")
    unrelated = github.settings(repository="up/stream")
    assert "not a fork of up/stream" in refusal(base="origin/main", github=unrelated)
    github.intercept = lambda call, serve: Answer(503)
    assert "could not be tried" in start()[0][0]
    github.git("branch", scenario.branch(), "main")
    assert "Choose another --id" in refusal()


@pytest.mark.slow
def test_a_chain_is_revised_and_merged_work_gets_a_new_pull_request(scenario, repo, model, github):
    model.respond = coders(a=["echo 1 > a.txt", "echo 2 >> a.txt"], b=["touch b", "touch more"])
    backlog = [{"id": "a", "brief": "a"}, {"id": "b", "brief": "b", "after": "a"}]
    a, b, github.drafts = scenario.branch("a"), scenario.branch("b"), False
    guard = hook(repo.path / ".git", "pre-push", "echo Run the linter; exit 1")

    status = scenario.run(
        code=1, env=ENV, **with_pull_requests(github, gate=UNGATED, tasks=backlog)
    )
    assert "Run the linter" in status["tasks"][0]["reason"] and github.tip(a) is None
    guard.unlink()
    scenario.cli("retry", scenario.id, "a")
    assert "Draft pull requests are not supported" in scenario.wait(code=1)["tasks"][0]["reason"]
    github.drafts = True
    scenario.cli("retry", scenario.id, "a")
    scenario.wait()

    scenario.cli("steer", scenario.id, "a", "Add a line")
    scenario.wait()

    assert len(github.pulls) == 2 and github.git("show", f"{b}:a.txt") == "1\n2"
    assert github.git("diff", "--name-only", f"{a}...{b}") == "b"

    person = Clone(github)
    with person.on("main"):
        person.git("merge", "-q", "--squash", f"origin/{b}")
        person.git("commit", "-q", "-m", "Squashed")
    for branch in (a, b):
        github.pull_from(branch).update(state="closed", merged_at="2026-01-01T00:00:00Z")
        github.git("branch", "-D", branch)
    scenario.cli("steer", scenario.id, "b", "One more thing")
    scenario.wait()

    assert (github.pulls[3]["head"]["ref"], github.pulls[3]["base"]["ref"]) == (b, "main")
    assert "more" in files(github, b)
