"""What is old goes, and what a run can still need stays."""

import os
import tempfile
import time

import pytest

from nightcrew.core.sizes import MB
from nightcrew.core.values import digest
from nightcrew.host import programs
from nightcrew.host.files import SCRATCH, locked
from nightcrew.host.home import Home
from nightcrew.service.disk_space import trim
from nightcrew.service.embedded.log_files import trim_logs
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.mirror_trimming import trim_mirrors
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.setup import downloads
from nightcrew.workspace.setup.downloads import trim_downloads
from tests.support.workspaces import TaskFiles, write

DAY = 86_400


def aged(days, *paths):
    for path in paths:
        os.utime(path, (time.time() - days * DAY,) * 2, follow_symlinks=False)


def test_a_large_cache_goes_once_it_is_idle_and_setup_fills_it_again(repo, monkeypatch):
    task_files = TaskFiles(repo, setup="mkdir -p $GOMODCACHE; echo module > $GOMODCACHE/one")
    task_files.bash("echo work > work")
    cache, caches = task_files.workspaces.recipe.sandbox.downloads, task_files.home.path / "caches"
    aged(8, cache.path / "stamp", *caches.glob(".*"))
    assert not list(trim_downloads(caches))

    monkeypatch.setattr(downloads, "_LARGE", 1)
    with cache.in_use():
        assert not list(trim_downloads(caches))
    assert not list(trim_downloads(caches))
    aged(1, *caches.glob(".*"))
    assert list(trim_downloads(caches)) == [cache.path] and not cache.path.exists()

    assert task_files.bash("cat work $GOMODCACHE/one") == "work\nmodule\n"


def test_a_mirror_keeps_the_commits_that_are_used_or_needed(repo, tmp_path):
    home, source, commits = Home(tmp_path), Repository(str(repo.path), os.environ), []
    for name in ("needed", "used", "old"):
        repo.commit({name: name})
        commits.append((mirror := Mirror.fetch(home, source, source.resolve(None)[1])).commit)
    (needed, used, old), kept = commits, mirror.path / "refs/kept"
    aged(40, *mirror.path.rglob("*"))
    Mirror.fetch(home, source, used)

    assert list(trim_mirrors(tmp_path / "mirrors", time.time() - DAY, lambda: {needed}))

    assert {ref.name for ref in kept.iterdir()} == {needed, used}
    assert "used" in mirror.git.files_of(used) and mirror.git.attempt("show", old).returncode
    aged(40, *kept.iterdir())
    assert list(trim_mirrors(tmp_path / "mirrors", time.time() - DAY, set))
    assert not list((tmp_path / "mirrors").iterdir())
    assert "old" in Mirror.fetch(home, source, old).git.files_of(old)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Home(tmp_path)


def test_only_what_is_left_over_and_old_is_removed(home, sim):
    run = sim.start()[0].run
    going = ["workspaces/doctor-1", "hidden/case", f"{SCRATCH}1", "cache/nightcrew/ripgrep-1.0"]
    staying = [f"workspaces/{run.id}", "nightcrew-checkout", "cache/nightcrew/ripgrep-15.2.0"]
    staying += [f"mirrors/{digest(1)}/refs/kept/{run.pins.commit}"]
    for name in (*going, *staying, "service", *(f"{n}/.pristine-1" for n in going[:2])):
        (home.path / name).mkdir(parents=True)
    locks = [home.path / f"service/effect-{name}.lock" for name in ("ended", "running")]
    locks[0].touch()
    with locked(locks[1]):
        aged(9_000, *locks, *(home.path / name for name in (*going, *staying)))
        (home.path / "workspaces/doctor-2/.pristine-1").mkdir(parents=True)

        removed = set(trim(home, sim.journal))

    assert removed == {locks[0], *(home.path / name for name in going)}


@pytest.mark.parametrize("folder", ["workspaces", "hidden", "caches", "mirrors", "logs"])
def test_the_users_files_stay_in_a_folder_that_the_home_links_to(home, sim, folder):
    disk = home.path / "another disk"
    own = [write(disk / name, "mine") for name in ("project/a/b/2024/notes", "notes")]
    (log := disk / "app.log").write_bytes(bytes(11 * MB))
    (home.path / folder).symlink_to(disk)
    before = set(disk.rglob("*"))

    for _ in range(2):
        aged(9_000, *disk.rglob("*"))
        trim_logs(home.path / "logs")
        assert not list(trim(home, sim.journal))

    assert set(disk.rglob("*")) == before >= set(own) and log.stat().st_size == 11 * MB


def test_a_program_that_another_version_of_nightcrew_uses_stays(home, sim, monkeypatch):
    complete = write(programs.programs_folder() / "sandbox-runtime-9.0/complete", "")
    aged(40, complete, complete.parent)
    with monkeypatch.context() as other:
        other.setattr(programs, "_SRT", "@anthropic-ai/sandbox-runtime@9.0")
        programs.find_srt()
    assert not list(trim(home, sim.journal))


def test_a_log_is_cut_while_its_writer_goes_on(tmp_path):
    with (tmp_path / "worker.log").open("ab", buffering=0) as log:
        log.write(b"x" * 11 * MB + b"last\n")
        trim_logs(tmp_path)
        log.write(b"next\n")
    trim_logs(tmp_path)
    assert (tmp_path / "worker.log").read_bytes() == b"next\n"
    old = (tmp_path / "worker.old.log").read_bytes()
    assert old.endswith(b"last\n") and len(old) == 10 * MB
