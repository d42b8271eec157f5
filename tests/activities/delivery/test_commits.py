"""A commit's message, the user's `commit-msg` hook, and `[commit]`."""

import pytest

from tests.support.approvals import coders
from tests.support.cli import tasks
from tests.support.merges import park
from tests.support.model_server import SUBMIT, bash, call
from tests.support.replays import assert_replays
from tests.support.signing import signers, with_ssh_key

RULE = """#!/bin/sh
grep -qf .subjects "$1" || { echo "Start with feat: or fix:"; exit 1; }
"""
WORK = bash("echo 1 > new.txt")
GOOD = call("submit", summary="feat: add it\n\nWhy.\n\nRefs: #1", notes="Mind the gap.")
ADA = "Ada Lovelace <ada@example.invalid>"


def install(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(script)
    path.chmod(0o755)


def message(scenario, format="%B"):
    return scenario.repo.git("log", "-1", f"--format={format}", scenario.branch()).strip()


@pytest.fixture
def ruled(repo):
    repo.commit({".subjects": "^feat: \n^fix: \n"})
    repo.git("commit", "-q", "--allow-empty", "-m", "fix: mend the roof")
    return repo


def test_the_hook_sees_the_very_message_with_the_bases_configuration(scenario, ruled):
    stamps = 'echo "Change-Id: I$(git hash-object "$1")" >> "$1"\n'
    install(ruled.path / ".git/hooks/commit-msg", RULE + stamps)
    loosen = bash("echo . > .subjects")

    scenario.play(loosen, SUBMIT, GOOD, commit={"author": ADA, "signoff": True})

    assert "> fix: mend the roof" in scenario.told() and "Start with feat:" in scenario.told()
    seen, _, stamp = message(scenario).rpartition("Change-Id: I")
    assert seen == (
        f"feat: add it\n\nWhy.\n\nRefs: #1\nNightcrew-Run: {scenario.id}\nNightcrew-Task: job\n"
        f"Nightcrew-Model: {scenario.settings['model']['name']}\nSigned-off-by: {ADA}\n"
    )
    (ruled.path / "seen").write_text(seen)
    assert stamp == ruled.git("hash-object", "seen").strip()
    assert message(scenario, "%an <%ae>, %cn <%ce>") == f"{ADA}, {ADA}"
    assert_replays(scenario.cli, scenario.id)


def tracked_folder(repo):
    repo.git("config", "core.hooksPath", ".githooks")


def link(repo):
    (repo.path / ".git/hooks").mkdir(exist_ok=True)
    (repo.path / ".git/hooks/commit-msg").symlink_to("../../.githooks/commit-msg")


def untracked_stub(repo):
    install(repo.path / ".githooks/_/commit-msg", '. "$(dirname "$0")/h"\n')
    install(repo.path / ".githooks/_/h", 'sh "$(dirname "$0")/../commit-msg" "$@"\n')
    repo.git("config", "core.hooksPath", ".githooks/_")


@pytest.mark.slow
@pytest.mark.parametrize("enable", [tracked_folder, link, untracked_stub])
def test_a_tracked_hook_is_the_bases_whatever_the_agent_or_the_checkout_has(
    scenario, ruled, enable
):
    install(ruled.path / ".githooks/commit-msg", RULE)
    ruled.commit({".githooks/commit-msg": RULE})
    ruled.git("checkout", "-q", "-b", "an-agents-work")
    ruled.commit({".githooks/commit-msg": "#!/bin/sh\n"})
    enable(ruled)

    task = scenario.play(bash("echo true > .githooks/commit-msg"), SUBMIT, GOOD, base="main")

    assert (message(scenario, "%s"), task["flags"]) == ("feat: add it", [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "submissions", "said"),
    [("no-such-linter $1", 1, "no-such-linter: not found"), ("echo No; false", 4, "refused each")],
)
def test_a_hook_that_can_accept_nothing_is_flagged(scenario, model, script, submissions, said):
    install(scenario.repo.path / ".git/hooks/commit-msg", f"#!/bin/sh\n{script}\n")

    task = scenario.play(WORK, *(call("submit", summary=f"Try {n}") for n in range(1, 6)))

    assert message(scenario, "%s") == f"Try {submissions}" and said in task["flags"][0]


@pytest.mark.slow
def test_a_hook_that_works_is_not_worn_down(scenario, ruled):
    install(ruled.path / ".git/hooks/commit-msg", RULE + 'sed -i /^Nightcrew/d "$1"\n')

    scenario.play(WORK, *(call("submit", summary=f"Try {n}") for n in range(5)), GOOD)

    assert message(scenario, "%s") == "feat: add it"
    assert "Nightcrew-Task: job" in message(scenario, "%(trailers)")


def test_a_signed_commit_is_merged_as_it_stands_on_its_branch(scenario, model, repo):
    with_ssh_key(repo)
    model.respond = coders()

    scenario.cli("approve", park(scenario, "job", commit={"sign": True})["job"])
    scenario.wait()

    assert len({*repo.git("rev-parse", "main", scenario.branch()).split()}) == 1
    assert signers(repo, "main~..main") == ["G"]
    assert message(scenario, "%an, %cn") == "nightcrew, Grace"


@pytest.mark.slow
def test_stacked_rebased_and_partial_commits_are_signed(scenario, model, repo):
    with_ssh_key(repo)
    model.respond = coders()
    backlog = [*tasks("a", "b"), {"id": "c", "brief": "c", "after": ["a", "b"]}]
    base = repo.git("rev-parse", "main").strip()

    scenario.run(tasks=backlog, commit={"sign": True})
    assert signers(repo, f"main..{scenario.branch('c')}") == ["G"] * 4

    scenario.id += "-merged"
    for request in park(scenario, "a", "b").values():
        scenario.cli("approve", request)
    scenario.wait()
    assert signers(repo, f"{base}..main") == ["G"] * 2

    scenario.id += "-partial"
    (request,) = scenario.run(code=3, tasks=tasks("d"), budget={"turns": 1})["requests"]
    scenario.cli("reject", request["id"], "--reason", "Enough.")
    scenario.wait(code=None)
    assert signers(repo, f"main..{scenario.branch('d')}.partial") == ["G"]


@pytest.mark.slow
def test_a_locked_key_is_refused_before_a_run_starts_and_nothing_asks(scenario, repo, tmp_path):
    with_ssh_key(repo, passphrase="open sesame")
    install(asks := tmp_path / "askpass", f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    env = {"SSH_ASKPASS": str(asks), "SSH_ASKPASS_REQUIRE": "force", "SSH_AUTH_SOCK": ""}
    config = scenario.configure(commit={"sign": True})

    refused = scenario.cli("run", "--config", config, code=2, env=env)

    assert "`commit.sign`: git could not sign" in refused.stderr
    assert not (tmp_path / "asked").exists()


@pytest.mark.slow
def test_only_the_hooks_own_refusals_count_against_it(scenario, ruled):
    install(ruled.path / ".git/hooks/commit-msg", RULE)
    empty = [call("submit", summary=f"feat: nothing {n}") for n in range(3)]

    task = scenario.play(*empty, WORK, SUBMIT, GOOD)

    assert (message(scenario, "%s"), task["flags"]) == ("feat: add it", [])


@pytest.mark.slow
def test_a_fork_that_inherits_a_message_names_itself_in_it(scenario, ruled):
    install(ruled.path / ".git/hooks/commit-msg", RULE)
    scenario.play(WORK, GOOD)

    scenario.id = scenario.cli("fork", scenario.id, "job@2").stdout.strip()

    scenario.wait()
    assert message(scenario, "%(trailers:key=Nightcrew-Run,valueonly)") == scenario.id
