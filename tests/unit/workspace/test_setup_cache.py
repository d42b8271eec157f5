"""When a later run is given what `setup` made for an earlier one."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.setup import footprint, results
from nightcrew.workspace.setup.copied_files import Copied
from nightcrew.workspace.setup.recipe import SetupFailed
from nightcrew.workspace.setup.results import kept_results, trim_results
from tests.support.workspaces import PATIENCE, TaskFiles, program, write

COUNT = "mkdir -p $GOMODCACHE; echo ran >> $GOMODCACHE/seen"
INSTALL = "mkdir .venv; cp requirements.txt .venv/installed"


class Nights:
    """Each call is a new run on the repository's latest commit, in one home."""

    def __init__(self, repo, setup, **options):
        self.repo, self._ids = repo, count()
        self._first = TaskFiles(repo, **options).workspaces
        self.recipe = replace(self._first.recipe, setup=f"set -e; {COUNT}; {setup}")
        self.caches = self.recipe.sandbox.downloads.path.parent

    def __call__(self, look=":", **changes):
        old = self.recipe.mirror
        mirror = Mirror.fetch(old.home, old.source, old.source.resolve(None)[1])
        recipe = replace(self.recipe, mirror=mirror, **changes)
        root = self._first.root.with_name(f"night-{next(self._ids)}")
        with replace(self._first, root=root, recipe=recipe).open("coder", None, list) as workspace:
            finished = workspace.bash(look, PATIENCE)
        assert finished.end == 0, finished
        return finished.output.decode()

    @property
    def setups(self):
        return sum(len(path.read_text().split()) for path in self.caches.glob("*/*/*/seen"))


@pytest.fixture
def repo(repo):
    repo.commit({"requirements.txt": "one\n", "src/a.py": "a\n", "tests/test_a.py": "a\n"})
    return repo


def test_a_base_that_moved_in_what_setup_did_not_use_gets_the_same_result(repo):
    repo.commit({"old.txt": "old\n", "stamped.txt": "x\n"})
    extras = "echo tool > ~/tool; rm old.txt; echo y >> stamped.txt; ln -s installed .venv/link"
    night = Nights(repo, f"{INSTALL}; {extras}")
    night("echo poison > .venv/installed; echo poison > ~/tool")
    repo.commit({"app.py": "2\n", "src/a.py": "b\n", "tests/test_b.py": "b\n"})
    look = "cat .venv/link ~/tool app.py src/a.py tests/test_b.py stamped.txt; git status --short"
    built = "[ ! requirements.txt -nt .venv/installed ]"

    assert night(f"{look}; {built}") == "one\ntool\n2\nb\nb\nx\ny\n D old.txt\n M stamped.txt\n"
    assert night.setups == 1


@pytest.mark.parametrize(
    ("setup", "change"),
    [
        ("cat requirements.txt", {"requirements.txt": "two\n"}),
        ("cat src/a.py", {"src/a.py": "b\n"}),
        ("ls src", {"src/b.py": ""}),
        ("git rev-parse HEAD", {"src/a.py": "b\n"}),
        ("[ ! -e src/extra ] || echo extra", {"src/extra": ""}),
        ("sh tests/build.sh", {"src/plugin": ""}),
        ("n=pm; [ ! -e n${n}rc ] || echo set", {"npmrc": ""}),
        ("echo made >> src/a.py; wc -c < src/a.py", {"src/a.py": "longer\n"}),
    ],
    ids=["manifest", "read", "listed", "git", "named", "named by a script", "top", "written"],
)
def test_a_change_to_what_setup_used_gives_a_new_result(repo, setup, change):
    repo.commit({"tests/build.sh": "[ ! -e src/plugin ] || echo plugin\n"})
    night = Nights(repo, f"({setup}) > ~/made")
    first = night("cat ~/made")
    assert (night("cat ~/made"), night.setups) == (first, 1)
    repo.commit(change)

    assert night("cat ~/made") != first and night.setups == 2


def test_an_installer_that_only_lists_folders_minds_a_new_package_and_no_other_file(repo):
    night = Nights(repo, f"{INSTALL}; touch .venv/pyvenv.cfg; ls src tests")
    for files, setups in [({"src/a.py": ""}, 1), ({"src/b.py": ""}, 1), ({"src/c/d.py": ""}, 2)]:
        repo.commit(files)
        night()
        assert night.setups == setups


def test_an_installer_that_asks_git_for_a_version_runs_again_only_for_a_tag(repo):
    script = f"{INSTALL}; touch .venv/pyvenv.cfg; git describe --tags --dirty > src/_version.py"
    repo.commit({"tools/install.sh": f"{script}; git config core.hooksPath hooks"})
    repo.git("tag", "v1")
    night = Nights(repo, "sh tools/install.sh")
    look = "cat src/_version.py src/a.py; git config core.hooksPath; git status --short -uno"
    night()
    repo.commit({"src/a.py": "b\n"})
    assert (night(look), night.setups) == ("v1\nb\nhooks\n", 1)
    repo.commit({"app.py": "2\n"})
    repo.git("tag", "v2")
    assert night(look) == "v2\nb\nhooks\n"


@pytest.mark.parametrize(
    ("setup", "cache", "look"),
    [
        ("sh tools/export.sh", "auto", "cat /tmp/src/a.py"),
        ("git log -p -1 > /tmp/log", "auto", "grep -x +b /tmp/log | tr -d +"),
        ("git tag built", "manifests", "git show built:src/a.py"),
    ],
    ids=["by a script", "by the command", "written"],
)
def test_any_other_use_of_git_holds_only_for_its_commit(repo, setup, cache, look):
    repo.commit({"tools/export.sh": "git archive HEAD | tar -xC /tmp"})
    night = Nights(repo, setup)
    night(cache=cache)
    repo.commit({"src/a.py": "b\n"})
    assert night(look, cache=cache) == "b\n"


def test_odd_names_and_links_that_lead_out_are_kept_as_they_are(repo, tmp_path):
    outside = write(tmp_path / "outside/private", "made-up-private-text")
    names = r"""-C $'a\nb' 'a\tb' $'\xff' '*'"""
    setup = f"touch -- {names}; ln -s {outside.parent} out; echo $TOKEN > ~/token"
    night = Nights(repo, setup, variables={"TOKEN": "made-up-token-1"}, setup_secrets=("TOKEN",))
    night()
    night(f"rm -- {names}; [ -L out ]")

    assert night.setups == 1
    assert b"made-up" not in kept_results(night.caches)[0].read_bytes()


def test_a_sparse_file_counts_at_the_size_that_an_archive_would_give_it(repo, monkeypatch):
    usage = shutil.disk_usage(repo.path)._replace(free=2**26)
    monkeypatch.setattr(results, "shutil", SimpleNamespace(disk_usage=lambda path: usage))
    night = Nights(repo, "truncate -s 32M ~/sparse")
    night()
    assert not kept_results(night.caches)


def test_without_tar_setup_runs_each_time(repo, monkeypatch):
    night = Nights(repo, INSTALL)
    night()
    monkeypatch.setattr(os, "defpath", str(repo.path))
    assert (night("cat .venv/installed"), night.setups) == ("one\n", 2)
    assert not kept_results(night.caches)


def test_with_no_access_times_only_the_same_commit_shares_a_result(repo, monkeypatch):
    monkeypatch.setattr(footprint, "_keeps_access_times", lambda probe: False)
    night = Nights(repo, INSTALL)
    night(), night()
    assert night.setups == 1
    repo.commit({"src/a.py": "b\n"})
    night()
    assert night.setups == 2


def test_a_change_to_what_setup_is_given_gives_a_new_result(repo, tmp_path):
    tool, wheel = program(tmp_path / "tools/bin/tool", ":"), write(tmp_path / "wheels/a/b", "1")
    variables = {"PATH": f"{tool.parent}:/usr/bin:/bin", "TOKEN": "made-up-token-1"}
    options = {"read": (str(tmp_path / "wheels"),), "setup_secrets": ("TOKEN",)}
    night = Nights(repo, INSTALL, variables=variables, **options)

    def runs(variables=None, settings=None, **changes):
        box, before = night.recipe.sandbox, night.setups
        box = replace(box, variables={**box.variables, **(variables or {})})
        night(sandbox=replace(box, settings=box.settings.but(**settings or {})), **changes)
        return night.setups > before

    assert runs() and not runs(settings={"allow_hosts": ("localhost:1",)})
    assert runs(settings={"env": {"CFLAGS": "-O0"}})
    assert runs(variables={"TOKEN": "made-up-token-2"})
    assert runs(setup=f"{night.recipe.setup}; :")
    assert not runs() and runs(anew=True) and runs(cache="off")
    assert runs(settings={"forward_ports": (5999,)})
    program(tool, "echo upgraded")
    assert runs()
    write(wheel, "22")
    assert runs()
    assert runs(copied={".env": Copied(b"A=1", 0o600)})
    assert len(kept_results(night.caches)) == 4


def test_a_branch_leaves_nothing_for_a_base_that_lacks_it_nor_for_another_repository(repo):
    night = Nights(repo, f"{INSTALL}; [ -s src/a.py ] || echo poison > .venv/installed")
    repo.git("checkout", "-qb", "unreviewed")
    repo.commit({"src/a.py": ""})
    assert night("cat .venv/installed") == "poison\n"
    repo.git("clone", "-q", ".", "../other")
    (other := copy(repo)).path = repo.path.with_name("other")
    Nights(other, "")(setup=night.recipe.setup)
    repo.git("checkout", "-q", "-")

    assert night("cat .venv/installed") == "one\n" and night.setups == 3


def test_a_user_can_say_that_only_the_manifests_matter(repo):
    night = Nights(repo, f"{INSTALL}; git status; cat src/a.py > ~/made")
    night(cache="manifests")
    repo.commit({"src/a.py": "b\n", "new.py": ""})
    assert night("cat ~/made src/a.py; git status --short", cache="manifests") == "a\nb\n"
    repo.commit({"requirements.txt": "two\n"})
    assert night("cat ~/made .venv/installed", cache="manifests") == "b\ntwo\n"


def test_a_result_is_never_unpacked_through_a_link(repo, tmp_path):
    night = Nights(repo, "echo made > src/made || :")
    night(cache="manifests")
    outside = write(tmp_path / "outside/made", "mine")
    repo.git("rm", "-qr", "src")
    (repo.path / "src").symlink_to(outside.parent)
    repo.git("add", "src")
    repo.commit({"app.py": ""})
    night(cache="manifests")
    assert (outside.read_text(), night.setups) == ("mine", 2)


def test_a_failure_and_a_setup_that_leaves_no_file_are_not_cached(repo):
    night = Nights(repo, ":")
    night()
    with pytest.raises(SetupFailed):
        night(setup=f"{INSTALL}; false")
    assert not kept_results(night.caches)


def test_a_result_lasts_a_week_however_often_it_is_used(repo, monkeypatch):
    night = Nights(repo, INSTALL)
    night()
    [result] = kept_results(night.caches)
    draft = write(result.with_suffix(".cut-short"), "{")
    for days, setups in ((6, 1), (8, 2)):
        os.utime(result, (made := time.time() - days * 86_400, made))
        night()
        assert night.setups == setups
    os.utime(draft, (0, 0))
    assert list(trim_results(night.caches)) == [draft]
    monkeypatch.setattr(results, "_LIFETIME", 0)
    assert list(trim_results(night.caches)) == [result]


@pytest.mark.parametrize("kept", [10, -12_000], ids=["record", "archive"])
def test_a_damaged_result_is_replaced(repo, kept):
    night = Nights(repo, f"{INSTALL}; seq 9999 > .venv/large")
    night()
    [result] = kept_results(night.caches)
    result.write_bytes(result.read_bytes()[:kept])

    assert [night("tail -1 .venv/large") for _ in range(2)] == ["9999\n"] * 2
    assert night.setups == 2


@pytest.mark.parametrize("kind", ["none", pytest.param("srt", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("make", "setups"),
    [("pwd", 2), ("pwd | cksum", 3), ("printf '%s\\0' $PWD", 3)],
    ids=["as text", "hashed", "compiled"],
)
def test_a_result_moves_to_another_path_once_two_paths_have_given_the_same(
    repo, kind, make, setups
):
    night = Nights(repo, f"mkdir .venv; {make} > .venv/path; ln -s $PWD/src ~/src", kind=kind)
    for _ in range(3):
        night(f"{make} | cmp - .venv/path && [ $(readlink ~/src) = $PWD/src ]")
    assert night.setups == setups


def test_tasks_that_start_together_wait_to_learn_whether_a_result_moves(repo):
    night = Nights(repo, INSTALL, kind="none")
    night()
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(night, ["cat .venv/installed"] * 3)) == {"one\n"}
    assert night.setups == 2
