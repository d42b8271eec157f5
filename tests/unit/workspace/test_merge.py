"""A merge moves the ref first, and only then touches a checkout."""

import os

import pytest

from nightcrew.workspace.git.command import Git, GitError
from nightcrew.workspace.git.merge import InTheWay, land, update_checkouts
from nightcrew.workspace.git.repository import Repository
from tests.support.approvals import hook
from tests.support.cli import Repo


class Merge:
    """A change that edits `app.py`, adds `lib/new` and deletes `local.cfg`."""

    def __init__(self, tmp_path):
        files = {"app.py": "old\n", "local.cfg": "shared\n", "notes": "old\n"}
        self.repo, other = Repo(tmp_path / "repo", files), Repo(tmp_path / "other")
        other.git("fetch", "-q", self.repo.path, "main")
        other.git("reset", "-q", "--hard", "FETCH_HEAD")
        other.git("rm", "-q", "local.cfg")
        other.commit({"app.py": "new\n", "lib/new": "new\n"})
        self.old, self.new = other.git("rev-parse", "HEAD~", "HEAD").split()
        self.source = Git(other.path, other.path / ".git")
        self.repository = Repository(str(self.repo.path), os.environ | {"HOME": str(tmp_path)})

    def land(self):
        land(self.repository, self.source, self.old, self.new, "main")

    def follow(self):
        left = update_checkouts(self.repository, self.old, self.new, "main")
        return [path.removeprefix(f"{self.repo.path}/") for path in left]

    def write(self, name, text="mine\n"):
        (self.repo.path / name).parent.mkdir(exist_ok=True)
        (self.repo.path / name).write_text(text)

    def read(self, name):
        return (self.repo.path / name).read_text()

    def untrack(self, name):
        self.repo.git("rm", "-q", "--cached", name)
        self.write(".git/info/exclude", name)
        self.write(name)

    def seen(self):
        files = {p: (p.read_text(), p.stat().st_mtime_ns) for p in self.repo.path.glob("*.*[gy]")}
        status = self.repo.git("status", "--porcelain", "--ignored")
        return files, status, self.repo.git("rev-parse", "main")


@pytest.fixture
def merge(tmp_path):
    return Merge(tmp_path)


@pytest.mark.parametrize("refusing", ["pre-receive", "update", "reference-transaction"])
def test_a_refused_merge_touches_nothing_and_a_later_one_spares_an_untracked_file(merge, refusing):
    merge.untrack("local.cfg")
    (script := hook(merge.repo.path / ".git", refusing, ":")).write_text("#!/bin/sh\nexit 1\n")
    before = merge.seen()

    with pytest.raises(GitError, match="hook"):
        merge.land()
    assert merge.seen() == before

    script.unlink()
    merge.land()
    assert merge.follow() == merge.follow() == []
    assert [*map(merge.read, ["app.py", "lib/new", "local.cfg"])] == ["new\n", "new\n", "mine\n"]
    assert merge.repo.git("status", "--porcelain") == ""


@pytest.mark.parametrize("how", ["untracked", "--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_status_does_not_show_is_still_in_the_way(merge, how):
    if how == "untracked":
        merge.untrack("app.py")
    else:
        merge.repo.git("update-index", how, "app.py")
        merge.write("app.py")
    before = merge.seen()

    with pytest.raises(InTheWay, match=r"app\.py"):
        merge.land()
    assert merge.seen() == before


@pytest.mark.parametrize(
    "command", ["am ../empty.patch", "rebase --exec false --root", "merge --no-commit --no-ff side"]
)
def test_nothing_lands_while_git_is_in_the_middle_of_something(merge, tmp_path, command):
    repo = merge.repo
    repo.git("switch", "-qc", "side")
    repo.git("commit", "-q", "--allow-empty", "-m", "Nothing")
    (tmp_path / "empty.patch").write_text(repo.git("format-patch", "-1", "--always", "--stdout"))
    repo.git("switch", "-q", "main")
    Git(repo.path).attempt(*command.split())
    before = merge.seen()

    with pytest.raises(InTheWay, match="under way"):
        merge.land()
    assert merge.seen() == before


def test_work_done_between_the_ref_and_the_files_is_kept_and_named(merge):
    merge.land()
    assert merge.read("app.py") == "old\n"
    merge.write("app.py")
    merge.write("lib/new")

    assert merge.follow() == ["app.py", "lib/new"]
    assert merge.read("app.py") == merge.read("lib/new") == "mine\n"
    assert merge.repo.git("status", "--porcelain") == " M app.py\n M lib/new\n"


def test_an_ignored_file_made_meanwhile_where_a_folder_belongs_is_kept(merge):
    merge.land()
    merge.write(".git/info/exclude", "lib")
    merge.write("lib")

    assert merge.follow() == ["lib/new"]
    assert (merge.read("lib"), merge.read("app.py")) == ("mine\n", "new\n")


def test_a_commit_between_the_ref_and_the_files_is_named_for_undoing_the_change(merge):
    merge.land()
    merge.repo.commit({"notes": "mine\n"})

    assert merge.follow() == ["app.py", "lib/new", "local.cfg"]
    assert merge.repo.git("status", "--porcelain") == ""


def test_a_sparse_checkout_stays_sparse(merge):
    merge.repo.git("sparse-checkout", "set", "--sparse-index", "other")

    merge.land()

    assert merge.follow() == []
    assert sorted(path.name for path in merge.repo.path.iterdir()) == [".git", "app.py", "notes"]
    assert (merge.read("app.py"), merge.repo.git("status", "--porcelain")) == ("new\n", "")


@pytest.mark.parametrize("refused_first", [False, True])
def test_a_checkout_into_which_a_person_merged_the_change_is_left_alone(merge, refused_first):
    if refused_first:
        hook(merge.repo.path / ".git", "pre-receive", "exit 1")
        with pytest.raises(GitError):
            merge.land()
    merge.repo.git("pull", "-q", "--ff-only", merge.source.cwd, "main")
    merge.repo.git("restore", "-SW", "--source=HEAD~", "app.py", "lib")
    before = merge.seen()
    assert merge.follow() == [] and merge.seen() == before


def test_a_broken_worktree_of_another_commit_holds_up_no_merge(merge, tmp_path):
    merge.repo.git("worktree", "add", "-q", "--detach", tmp_path / "old")
    (tmp_path / "old/.git").unlink()
    merge.land()
    assert merge.follow() == [] and merge.read("app.py") == "new\n"
    assert not list(merge.repo.path.glob(".git/nightcrew-*"))
