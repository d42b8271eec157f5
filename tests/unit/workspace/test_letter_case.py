"""Each holds on any file system. With `--basetemp`, they run on one that ignores letter case."""

import os

import pytest

from nightcrew.core.errors import BadInput, Missing
from nightcrew.core.test_integrity.layout import Layout
from nightcrew.intake.new_run import prepare_run, record_start
from nightcrew.intake.pinning import Pinned
from nightcrew.intake.settings_file import from_file
from nightcrew.workspace.files import Files
from nightcrew.workspace.git.command import Git
from nightcrew.workspace.git.merge import InTheWay, land, update_checkouts
from nightcrew.workspace.git.repository import Repository
from tests.support.cli import Repo, tasks, write_toml
from tests.support.soak import first_in_ci
from tests.support.workspaces import TaskFiles, on_disk

FILES = {"a": "a\n", "dir/c": "c\n", "caf\u00e9": "composed\n", "the\u0301": "decomposed\n"}
RENAMES = [
    "mv dir x; mv x Dir; echo more >> Dir/c",
    "mv a x; mv x A",
    "mv caf\u00e9 x; mv x cafe\u0301",
]


@pytest.mark.parametrize("command", first_in_ci(RENAMES))
def test_a_rename_that_changes_only_the_spelling_is_delivered_and_undone(tmp_path, command):
    task = TaskFiles(Repo(tmp_path / "repo", FILES), setup="touch dir/.DS_Store", kind="none")

    def names(files):
        return {name for name in files if not name.endswith(".DS_Store")}

    task.bash(command)
    after, renamed = names(on_disk(task.files)), task.snapshot
    task.bash("touch other")
    assert FILES.keys() != after == task.delivered().keys() - {"other"}

    for snapshot, expected in [(task.origin, FILES.keys()), (renamed, after)]:
        task.snapshot = snapshot
        task.bash(":")
        assert (names(on_disk(task.files)), task.snapshot) == (expected, snapshot)


@pytest.mark.slow
@pytest.mark.parametrize("twin", ["A", "Dir/d"])
def test_paths_that_differ_only_in_case_are_kept_apart_or_refused(tmp_path, twin):
    repo = Repo(tmp_path / "repo", {"a": "a\n", "dir/c": "c\n"})
    entry = ("--add", "--cacheinfo", f"100644,{repo.git('rev-parse', 'HEAD:dir/c').strip()},{twin}")
    repo.git("-c", "core.ignoreCase=false", "update-index", *entry)
    repo.git("commit", "-qm", "Add a twin")

    if (repo.path / "A").exists():
        with pytest.raises(Missing, match="NIGHTCREW_HOME"):
            TaskFiles(repo, kind="none")
    else:
        (task := TaskFiles(repo, kind="none")).bash(f"echo 1 > a; echo 2 > {twin}")
        assert task.delivered() == {"a": b"1\n", "dir/c": b"c\n", twin: b"2\n"}


def test_a_path_counts_only_as_its_folders_spell_it(tmp_path):
    (tmp_path / "dir").mkdir()
    (tmp_path / "dir/c").touch()

    assert Files(tmp_path).misspelled(["dir/c", "Dir/c", "dir/C"]) == ["Dir/c", "dir/C"]


@pytest.mark.parametrize("edited", first_in_ci([False, True]))
def test_such_a_rename_is_merged_into_a_checkout_unless_the_file_is_being_edited(tmp_path, edited):
    repo, other = Repo(tmp_path / "repo", {"readme": "old\n"}), Repo(tmp_path / "other")
    other.git("fetch", "-q", repo.path, "main")
    other.git("reset", "-q", "--hard", "FETCH_HEAD")
    other.git("mv", "readme", "x")
    other.git("mv", "x", "README")
    other.git("commit", "-qm", "Rename")
    old, new = other.git("rev-parse", "HEAD~", "HEAD").split()
    repository = Repository(str(repo.path), os.environ | {"HOME": str(tmp_path)})
    source = Git(other.path, other.path / ".git")

    if edited:
        (repo.path / "readme").write_text("mine\n")
        with pytest.raises(InTheWay):
            land(repository, source, old, new, "main")
        assert (repo.path / "readme").read_text() == "mine\n"
    else:
        land(repository, source, old, new, "main")
        assert update_checkouts(repository, old, new, "main") == []
        assert on_disk(repo.path).keys() == {"README"}


def test_a_guarded_path_is_guarded_in_any_spelling(sim):
    sim.start(gate={"paths": ["Deploy/", "caf\u00e9", "!Deploy/notes"]})
    gated = ["deploy/run.sh", "DEPLOY/run.sh", "CAFE\u0301"]

    assert sim.journal.run("night").settings.gated([*gated, "Deploy/notes", "app.py"]) == gated
    assert Layout("pytest").kind("PYTEST.INI") == "config"


def test_two_runs_do_not_share_a_folder(sim, tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTCREW_HOME", str(tmp_path))
    sim.start("night")
    pinned = Pinned(pins=sim.journal.run("night").pins, blobs=[])
    if not (tmp_path / "JOURNAL.DB").exists():
        with sim.journal.write() as tx:
            record_start(tx, "Night", pinned)
        monkeypatch.setattr("nightcrew.intake.new_run.ignores_case", lambda _: True)

    with pytest.raises(BadInput, match="ignores letter case"), sim.journal.write() as tx:
        record_start(tx, "NIGHT", pinned)


@pytest.mark.slow
def test_a_branch_in_another_case_is_in_the_way_where_case_is_ignored(repo, tmp_path, monkeypatch):
    monkeypatch.setattr("nightcrew.intake.new_run.ignores_case", lambda _: True)
    model = {"name": "openai-chat:local", "base_url": "http://127.0.0.1:1/v1"}
    settings = {"repo": str(repo.path), "test": "true", "model": model, "tasks": tasks("job")}
    repo.git("branch", "nightcrew/Night/JOB")

    with pytest.raises(BadInput, match="`nightcrew/Night/JOB` is in the way"):
        prepare_run("night", from_file(write_toml(tmp_path / "s.toml", settings)), os.environ)
