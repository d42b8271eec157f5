"""The kinds of repository that a user may point a run at."""

import copy
import hashlib
import os

import pytest

from nightcrew.host.capture import FLOOD_BYTES, KEPT_BYTES
from nightcrew.host.files import remove_tree
from nightcrew.host.home import Home
from nightcrew.workspace.git.changes import open_scratch_repo
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.remote import Remote
from nightcrew.workspace.git.repository import Repository
from tests.support.approvals import asked, coders, hook
from tests.support.cli import Repo, Scenario, tasks
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.workspaces import TaskFiles

LOCAL = ("-c", "protocol.file.allow=always")


def at(repo, path):
    """A repository that git has made at `path`."""
    other = copy.copy(repo)
    other.path = path
    return other


def delivers_on(scenario, commit):
    assert scenario.delivered("new.txt") == "new\n"
    assert scenario.repo.git("rev-parse", f"{scenario.branch()}~") == commit
    scenario.repo.git("fsck", "--strict")


def refusal(scenario, **settings):
    done = scenario.cli("run", "--config", scenario.configure(**settings), code=2)
    assert not scenario.model.requests
    return " ".join(done.stderr.split())


def test_a_tip_is_of_exactly_that_branch_by_path_as_by_url(tmp_path):
    repo = Repo(Repo(tmp_path / "outer").path / "inner")
    repo.git("tag", "refs/heads/tagged")
    repo.git("branch", "folder/packed")
    repo.git("pack-refs", "--all")
    head = repo.git("rev-parse", "HEAD").strip()

    for location in (str(repo.path), repo.path.as_uri()):
        tip = Repository(location, os.environ).tip
        assert tip("main") == tip("folder/packed") == head
        assert not any(map(tip, ("main~0", "ma*", "tagged", "folder", "packed", "--all")))
        (repo.path / ".git").rename(away := repo.path / "away")
        with pytest.raises(GitError):
            tip("main")
        away.rename(repo.path / ".git")


def test_a_detached_head_is_the_base_and_stays_where_it_is(scenario, repo):
    repo.git("checkout", "-q", "--detach")
    repo.commit({"only-here": "x"})
    head = repo.git("rev-parse", "HEAD")
    scenario.run(test="test -e only-here")
    delivers_on(scenario, head)
    assert repo.git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD") == f"{head}HEAD\n"


def test_a_shallow_clone_gets_its_branch(cli, repo, model, tmp_path):
    repo.commit({"second": "x"})
    repo.git("clone", "-q", "--depth=1", repo.path.as_uri(), tmp_path / "shallow")
    scenario = Scenario(cli, at(repo, tmp_path / "shallow"), model)
    scenario.run(test="git log")
    delivers_on(scenario, repo.git("rev-parse", "HEAD"))


def partial_clone(repo, path, *options):
    repo.commit({"deep/data": "first\n"})
    repo.commit({"deep/data": "second\n"})
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", *options, repo.path.as_uri(), path)
    return at(repo, path)


@pytest.mark.slow
def test_a_sparse_partial_clone_is_merged_into_and_stays_sparse(cli, repo, model, tmp_path):
    clone = partial_clone(repo, tmp_path / "clone", "--filter=blob:none", "--sparse")
    model.respond = coders(job=["cat deep/data | tee -a deep/data.bak app.py"])
    scenario = Scenario(cli, clone, model)
    request = asked(scenario.run(code=3, deliver="merge"))["job"]
    clone.commit({"mine": "x"})

    cli("approve", request)
    scenario.wait()

    assert clone.show("main", "deep/data.bak") == "second\n"
    assert (clone.path / "app.py").read_text() == "VALUE = 1\nsecond\n"
    assert (clone.git("status", "--porcelain"), (clone.path / "deep").exists()) == ("", False)


@pytest.mark.parametrize(
    "options",
    [
        "--filter=blob:none --sparse",
        "--filter=tree:0 --no-checkout",
        "--filter=blob:limit=1 --depth=1 --sparse",
    ],
)
def test_a_partial_clone_gives_whole_trees_and_its_new_commits_join_on(repo, tmp_path, options):
    clone = partial_clone(repo, tmp_path / "clone", *options.split())
    first = TaskFiles(clone)
    assert first.bash("cat deep/data") == "second\n"

    for content in ("third\n", "fourth\n"):
        repo.commit({"deep/data": content})
    clone.git("fetch", "-q", "--update-head-ok", "origin", "main:main")

    later = TaskFiles(clone)
    assert later.bash("cat deep/data") == "fourth\n"
    assert later.mirror.git.holds(later.mirror.commit, first.mirror.commit)


@pytest.mark.parametrize(
    "config",
    ["[push]\ngpgSign = true", "[push]\npushOption = ci.skip", '[protocol "file"]\nallow = never'],
    ids=["signed", "options", "no file protocol"],
)
def test_the_users_git_config_does_not_stop_a_delivery(repo, tmp_path, config):
    (tmp_path / ".gitconfig").write_text(f"{config}\n")
    repository = Repository(str(repo.path), os.environ | {"HOME": str(tmp_path)})
    mirror = Mirror.fetch(Home(tmp_path), repository, repository.tip("main"))

    with open_scratch_repo(mirror, []) as scratch:
        commit = scratch.commit(scratch.git.tree_of(scratch.base), [scratch.base], "More", at=1)
        repository.push(scratch.git, commit, "nightcrew/job")

    assert repository.tip("nightcrew/job") == commit


def test_a_pull_requests_branch_goes_unsigned_to_a_remote_that_takes_no_signature(repo, tmp_path):
    repo.git("clone", "-q", "--bare", ".", origin := tmp_path / "origin.git")
    repo.git("remote", "add", "origin", origin)
    repo.git("config", "push.gpgSign", "true")
    repository = Repository(str(repo.path), os.environ | {"HOME": str(tmp_path)})
    remote = Remote.of(repository, "origin", None)

    remote.push(head := repository.tip("main"), "nightcrew/job")

    assert remote.tip("nightcrew/job") == head


def test_a_parked_run_follows_its_repository_to_a_new_place(scenario, repo, model, tmp_path):
    def retry(*options, code=0):
        done = scenario.cli("retry", scenario.id, "job", "--reload-config", *options, code=code)
        return " ".join(done.stderr.split())

    scenario.config = repo.path / "nightcrew.toml"
    request = asked(scenario.run(code=3, repo=".", deliver="merge"))["job"]
    calls, old = len(model.requests), repo.path
    repo.path = old.rename(tmp_path / "moved")
    scenario.config = repo.path / "nightcrew.toml"

    scenario.cli("approve", request)
    [task] = scenario.wait(code=1)["tasks"]

    assert f"no longer at {old}" in task["reason"]
    assert "--reload-config --config" in task["reason"]
    assert "name it with --config" in retry(code=2)
    other = Repo(tmp_path / "other", {"other": "x"})
    assert "must be the repository of run" in retry(
        "--config", scenario.configure(repo=str(other.path)), code=2
    )
    retry("--config", scenario.configure(repo="."))
    scenario.wait()
    assert ((repo.path / "new.txt").read_text(), len(model.requests)) == ("new\n", calls)


def test_a_run_parked_in_mid_task_is_moved_before_anything_fails(scenario, repo, model, tmp_path):
    model.respond = plays(bash("echo 1 > new.txt"), bash("git log --format=%s >> new.txt"), SUBMIT)
    scenario.run(code=3, budget={"task": {"turns": 1}})
    repo.git("clone", "-q", ".", moved := tmp_path / "moved")
    reload = ("resume", scenario.id, "--reload-config")
    scenario.configure(repo=str(moved), budget={})
    assert "is still there" in " ".join(scenario.cli(*reload, code=2).stderr.split())

    remove_tree(repo.path / ".git")
    repo.path = moved
    scenario.cli(*reload)
    scenario.wait()

    assert scenario.delivered("new.txt") == "1\nA commit\n"


def test_a_linked_worktree_with_spaces_and_accents_in_its_path(cli, repo, model, tmp_path):
    linked = at(repo, tmp_path / "mes projets/été: l'arbre")
    repo.git("worktree", "add", "-q", "-b", "side", linked.path)
    linked.commit({"only-here": "x"})
    scenario = Scenario(cli, linked, model)
    scenario.run(test="test -e only-here")
    delivers_on(scenario, repo.git("rev-parse", "side"))
    assert linked.git("status", "--porcelain") == ""


def test_state_may_lie_in_a_path_with_spaces_and_accents(repo, tmp_path):
    task_files = TaskFiles(repo, state=tmp_path / "état: à moi")
    assert task_files.bash("git log --format=%s; touch new") == "A commit\n"
    assert "new" in task_files.delivered()


def test_a_file_url_is_fetched_from_and_pushed_to(cli, repo, model, tmp_path):
    bare = at(repo, tmp_path / "far away.git")
    repo.git("clone", "-q", "--bare", ".", bare.path)
    scenario = Scenario(cli, bare, model)
    scenario.run(repo=bare.path.as_uri())
    delivers_on(scenario, repo.git("rev-parse", "HEAD"))


def test_a_sha256_repository_is_restored_from_its_packs(repo, tmp_path):
    repo.git("init", "-q", "--object-format=sha256", tmp_path / "long")
    (long := at(repo, tmp_path / "long")).commit({"a": "1\n"})
    task_files = TaskFiles(long)
    for _ in range(2):
        task_files.bash("echo 2 >> a")
    task_files.lose_workspaces()
    assert task_files.bash("cat a") == "1\n2\n2\n"


def test_the_agent_sees_the_history_and_tags_of_the_base_and_a_clean_status(repo):
    repo.git("tag", "-a", "-m", "One", "v1")
    repo.commit({"second": "x"})
    task_files = TaskFiles(repo, setup="touch made")
    assert task_files.bash("git status --short; git describe --abbrev=0") == "v1\n"


def test_a_new_workspace_has_the_tags_as_they_are_now_though_the_base_is_the_same(
    repo, monkeypatch
):
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'fetch.pruneTags=true'")  # It fetches every tag.
    repo.git("tag", "moved")
    repo.git("tag", "deleted")
    repo.commit({"second": "x"})
    task_files = TaskFiles(repo)
    repo.git("tag", "-d", "deleted")
    repo.git("tag", "-f", "moved")
    repo.git("tag", "-a", "-m", "Two", "v2")
    repo.commit({"later": "x"})
    repo.git("tag", "v3")
    later = repo.git("rev-parse", "v3").strip()

    for _ in ("with the repository", "without it"):
        task_files.lose_workspaces()
        assert task_files.bash("git describe; git tag") == "v2\nmoved\nv2\n"
        assert task_files.bash("git tag --points-at HEAD") == "moved\nv2\n"
        assert task_files.attempt(f"git cat-file -e {later}").end != 0
        remove_tree(repo.path)


def test_what_a_remote_says_is_bounded_and_keeps_both_ends(repo, tmp_path):
    repo.git("clone", "-q", "--bare", ".", origin := tmp_path / "origin.git")
    repo.git("remote", "add", "origin", origin)
    chatter = f"yes {'x' * 999} | head -c {4 * KEPT_BYTES}"
    hook(origin, "pre-receive", f"echo First; {chatter}; echo Last; exit 1")
    repository = Repository(str(repo.path), os.environ)

    with pytest.raises(GitError, match=r"(?s)First.*bytes left out.*Last.*rejected\]") as error:
        Remote.of(repository, "origin").push(repository.tip("main"), "nightcrew/job")

    assert len(str(error.value)) < KEPT_BYTES + 100


@pytest.mark.slow
def test_a_remote_that_never_stops_talking_is_cut_off(repo, tmp_path):
    repo.git("clone", "-q", "--bare", ".", origin := tmp_path / "origin.git")
    repo.git("remote", "add", "origin", origin)
    hook(origin, "pre-receive", f"yes {'x' * 999} | head -c {2 * FLOOD_BYTES}; exit 1")
    repository = Repository(str(repo.path), os.environ)

    with pytest.raises(GitError, match="killed for printing more than 256 MB"):
        Remote.of(repository, "origin").push(repository.tip("main"), "nightcrew/job")


def test_a_repository_with_no_commit_is_refused(scenario, repo, tmp_path):
    repo.git("init", "-q", tmp_path / "empty")
    assert "no commit yet" in refusal(scenario, repo=str(tmp_path / "empty"))


def test_a_folder_that_is_no_repository_is_refused(scenario, tmp_path):
    (tmp_path / "plain").mkdir()
    assert "not a git repository" in refusal(scenario, repo=str(tmp_path / "plain"))


def test_an_unknown_base_is_refused_with_a_suggestion(scenario):
    assert "no branch or commit `mian`. Did you mean `main`?" in refusal(scenario, base="mian")


def test_work_that_a_hook_refuses_is_kept_and_delivered_on_retry(scenario, repo, model):
    hook = repo.path / ".git/hooks/pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\necho 'No branches on Fridays' >&2; exit 1\n")
    hook.chmod(0o755)
    scenario.run(code=1)
    assert "No branches on Fridays" in " ".join(scenario.report().split())
    assert repo.git("branch", "--list", "nightcrew/*") == ""
    calls = len(model.requests)

    hook.unlink()
    scenario.cli("retry", scenario.id, "job")
    scenario.wait()
    delivers_on(scenario, repo.git("rev-parse", "HEAD"))
    assert len(model.requests) == calls


@pytest.mark.slow
def test_five_tasks_at_once_deliver_past_a_lock_that_a_crash_left(scenario, repo):
    lock = repo.path / f".git/refs/heads/{scenario.branch('c')}.lock"
    lock.parent.mkdir(parents=True)
    lock.touch()
    (users := repo.path / ".git/index.lock").touch()
    scenario.run(tasks=tasks(*"abcde"), limits={"concurrency": 5})
    assert [scenario.delivered("new.txt", task) for task in "abcde"] == ["new\n"] * 5
    assert (lock.exists(), users.exists()) == (False, True)


def test_no_git_identity_is_needed_or_written(scenario, repo, model):
    repo.git("config", "user.useConfigOnly", "true")
    repo.git("config", "user.name", "")
    repo.git("config", "user.email", "")
    config = (repo.path / ".git/config").read_bytes()
    model.respond = plays(bash("echo new > new.txt; git add -A; git commit -qm Mine"), SUBMIT)
    scenario.run()
    assert model.of("coder")[1].results[0] == "(no output)"
    delivers_on(scenario, repo.git("rev-parse", "HEAD"))
    assert (repo.path / ".git/config").read_bytes() == config


def test_a_failing_setup_shelves_the_task_with_its_output_before_any_spending(scenario, model):
    scenario.run(code=1, setup="echo 'no such package' | tr a-z A-Z; exit 7")
    report = " ".join(scenario.report().split())
    assert "`setup` exited with code 7. NO SUCH PACKAGE" in report
    assert not model.requests


def add_submodule(repo, library, path):
    repo.git(*LOCAL, "submodule", "add", "-q", library, path)
    repo.git("commit", "-q", "-m", "Add a library")


def test_submodules_that_the_checkout_lacks_are_fetched_or_else_named(repo, tmp_path):
    library, gone = Repo(tmp_path / "library"), Repo(tmp_path / "gone")
    add_submodule(library, Repo(tmp_path / "inner", {"deep": "nested\n"}).path, "inner")
    add_submodule(repo, "../library", "third party/lib")
    add_submodule(repo, gone.path, "optional")
    remove_tree(gone.path)
    repo.git("clone", "-q", ".", clone := tmp_path / "elsewhere/clone")
    task_files = TaskFiles(at(repo, clone))
    assert (
        task_files.bash("cat third*/lib/inner/deep; git status --short; ls optional") == "nested\n"
    )
    with task_files.open() as workspace:
        assert workspace.marker.absent == ["optional (a submodule that could not be fetched)"]


def add_large_files(repo, files):
    repo.git("lfs", "install", "--local", "--skip-repo")
    repo.commit({".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n", **files})
    assert all(repo.show("main", name).startswith("version https") for name in files)


def test_lfs_content_is_fetched_if_need_be_and_stays_out_of_snapshots_until_edited(repo, tmp_path):
    add_large_files(repo, {"a.bin": "first\n", "b.bin": "second\n", "lost.bin": "lost\n"})
    lost = hashlib.sha256(b"lost\n").hexdigest()
    next(repo.path.glob(f".git/lfs/objects/*/*/{lost}")).unlink()
    bare = at(repo, tmp_path / "clone.git")
    repo.git("clone", "-q", "--bare", repo.path.as_uri(), bare.path)
    task_files = TaskFiles(bare)
    with task_files.open() as workspace:
        assert workspace.marker.absent == ["lost.bin (only its Git LFS pointer could be had)"]
        workspace.marker.index.fresh = {}  # As once the copy is a second old.
        workspace.marker.write(workspace.path)
    assert task_files.bash("cat a.bin b.bin; git status --short; touch a.bin") == "first\nsecond\n"
    assert (task_files.snapshot, task_files.packs) == (
        repo.git("rev-parse", "HEAD^{tree}").strip(),
        [],
    )
    task_files.bash("echo other > a.bin; rm b.bin")
    task_files.lose_workspaces()
    assert task_files.bash("cat a.bin") == "other\n"
    assert (task_files.saved()["a.bin"], "b.bin" in task_files.saved()) == (b"other\n", False)


def test_tests_see_submodules_and_lfs_content_and_edits_to_them_are_refused(
    scenario, repo, model, tmp_path
):
    add_submodule(repo, Repo(tmp_path / "library", {"code": "theirs\n"}).path, "lib")
    add_large_files(repo, {"data/a.bin": "content\n"})
    (repo.path / "lib/code").write_text("not committed\n")
    edit = bash("echo new | tee data/new.txt data/a.bin lib/code")
    undo = [bash("git -C lib checkout code"), SUBMIT, bash("git checkout data/a.bin"), SUBMIT]
    model.respond = plays(edit, SUBMIT, *undo)
    test = "grep theirs lib/code && grep content data/a.bin"
    scenario.run(setup="git submodule update --init", test=test)
    assert "lib/code is in the submodule lib" in model.of("coder")[2].results[-1]
    assert "data/a.bin belongs in Git LFS" in model.of("coder")[4].results[-1]
    assert repo.git("diff", "--name-only", "main", scenario.branch()) == "data/new.txt\n"
