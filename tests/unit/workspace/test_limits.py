"""Each command here asks for a bounded amount, so it is harmless if a limit fails."""

import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
from pydantic import ValidationError

from nightcrew.core.limits.resources import Breach, default_limit
from nightcrew.core.settings import SandboxSettings
from nightcrew.core.sizes import GB, MB
from nightcrew.host.platform import cgroup_limits
from nightcrew.workspace.sandbox.limits import disk, tree, watch
from nightcrew.workspace.setup.recipe import SetupFailed
from tests.support.cli import wait_for
from tests.support.workspaces import Sleepers, TaskFiles

slow = pytest.mark.slow
KINDS = ["bubblewrap", *(pytest.param(kind, marks=slow) for kind in ("srt", "none"))]
SMALL = {"memory": "64MB", "processes": 32, "disk": "20MB"}


def python(script):
    return f"python3 -Ic {shlex.quote(f'import mmap, os, threading, time; {script}')}"


def holding(megabytes):
    return python(f"x = b'x' * {megabytes * MB}; time.sleep(20)")


def stopped_for(finished):
    assert isinstance(finished.end, Breach), finished
    return finished.end.resource


@pytest.mark.parametrize("written", ["4GB", "4 gb", "4G", "4GiB", "4096MB", "4.0 GB", 4 * GB])
def test_a_size_is_read_as_people_write_it(written):
    assert SandboxSettings(memory=written).memory == 4 * GB


@pytest.mark.parametrize("written", [4, "512", "4Gbit", "-1GB", "1KB", True, 4.5, "9999TB"])
def test_any_other_size_is_refused(written):
    with pytest.raises(ValidationError, match=r"write it like|must be from 16 MB"):
        SandboxSettings(disk=written)


def test_unset_limits_change_neither_what_is_stored_nor_its_digests():
    assert "memory" not in f"{SandboxSettings()} {SandboxSettings().model_dump_json()}"
    given = SandboxSettings(**SMALL)
    assert SandboxSettings.model_validate_json(given.model_dump_json()) == given
    assert "memory" in str(given)


def test_the_default_falls_with_concurrency_but_leaves_room_for_a_build():
    assert [default_limit("memory", 16 * GB, n) // GB for n in (1, 4, 50)] == [12, 6, 4]
    assert default_limit("memory", 2 * GB, 50) == GB


def test_a_containers_limits_are_found_in_either_version_of_cgroups(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/box\n0::/slice/unit\n",
        "sys/fs/cgroup/memory/box/old": "5\n",
        "sys/fs/cgroup/slice/unit/new": "max\n",
        "sys/fs/cgroup/slice/new": "7\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_limits("memory", "new", "old", root=tmp_path)) == [5, 7]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.linux
def test_a_command_starts_at_a_low_priority_and_dumps_no_core(repo, kind):
    said = TaskFiles(repo, kind=kind).bash("nice; ionice; ulimit -Hc; cat /proc/self/oom_score_adj")
    assert said.splitlines() == [str(min(os.nice(0) + 10, 19)), "best-effort: prio 7", "0", "1000"]


@slow
@pytest.mark.skipif(not os.access("/proc/self/autogroup", os.R_OK), reason="no autogroups")
def test_a_long_commands_session_is_lowered_too(repo):
    lowered = "until grep -q 'nice 10' /proc/self/autogroup; do sleep 0.2; done"
    assert TaskFiles(repo).attempt(lowered, limit=60).end == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_burst_of_writing_is_taken_back_and_earlier_work_stays(repo, kind):
    task_files = TaskFiles(repo, kind=kind, **SMALL)
    task_files.bash("echo 1 > kept; fallocate -l 12M ~/old; truncate -s 1G $TMPDIR/sparse")
    saved = task_files.saved()
    finished = task_files.attempt("echo 2 > kept; git add kept; fallocate -l 12M new")
    assert "over the limit of 20 MB (`sandbox.disk`)" in finished.ending
    assert task_files.saved() == saved and not task_files.left_out
    task_files.bash("! test -e new && git status && rm ~/old && fallocate -l 12M $TMPDIR/new")


@slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("resource", "command"),
    [
        ("memory", f"for n in 1 2 3 4; do {holding(32)} & done; wait"),
        ("memory", f"(setsid {holding(256)} &); sleep 20"),
        ("memory", python("m = mmap.mmap(-1, 2**27); m[::4096] = bytes(2**15); time.sleep(20)")),
        ("memory", python("os.posix_fallocate(os.memfd_create('m'), 0, 2**28); time.sleep(20)")),
        ("processes", python("[threading.Timer(20, int).start() for _ in range(1200)]")),
        ("processes", "for n in $(seq 128); do (setsid sleep 20 &); done; sleep 20"),
        ("disk", "exec 3> gone; rm gone; head -c 80M /dev/zero >&3; sleep 20"),
        ("disk", "mkdir many; cd many; seq 6000 | xargs touch"),
        ("disk", "seq -f many/%g 6000 | xargs mkdir -p"),
        ("disk", "mkdir many; head -c 80M /dev/zero > many/file; chmod 0 many"),
        ("disk", "head -c 80M /dev/zero > .git/many"),
    ],
    ids=range(11),
)
def test_each_way_to_take_too_much_is_stopped(repo, kind, resource, command):
    task_files = TaskFiles(repo, kind=kind, **SMALL)
    assert stopped_for(task_files.attempt(command)) == resource
    assert task_files.bash("find . -name many; git status --short") == ""


@slow
@pytest.mark.parametrize("kind", ["bubblewrap", "srt"])
def test_the_sandboxs_own_shared_memory_counts(repo, kind):
    finished = TaskFiles(repo, kind=kind, **SMALL).attempt("fallocate -l 256M /dev/shm/x; sleep 20")
    assert stopped_for(finished) == "memory"


@slow
def test_pages_that_forked_children_share_count_once(repo):
    script = "x = b'x' * 2**25; [os.fork() for _ in range(3)]; time.sleep(1)"
    TaskFiles(repo, **SMALL).bash(python(script))


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_command_that_keeps_forking_leaves_nothing(repo, kind):
    with Sleepers() as sleepers:
        forking = (
            f"for n in $(seq 100); do setsid env -i {sleepers.command} & sleep 0.01; done; wait"
        )
        command = f"for n in 1 2 3; do setsid bash -c '{forking}' & done; wait"
        finished = TaskFiles(repo, kind=kind, **SMALL).attempt(command, limit=30)
        assert stopped_for(finished) == "processes"
        wait_for(lambda: not sleepers.alive(), 10)


@slow
def test_the_largest_command_gives_way_when_together_they_take_the_machine(repo, monkeypatch):
    monkeypatch.setattr(watch, "capacity", lambda: {"memory": 200 * MB, "processes": 1000})
    small, large = (TaskFiles(repo, state=repo.path.parent / n, memory="150MB") for n in "ab")
    hold = "x = b'x' * {} * 2**20\nwhile not os.path.exists('done'): time.sleep(0.1)"
    with ThreadPoolExecutor() as pool:
        beside = pool.submit(small.attempt, python(hold.format(60)), 30)
        finished = large.attempt(python(hold.format(110)), 30)
        (next(small.workspaces.root.glob("job/coder/*/files")) / "done").touch()
    assert "the machine was running out" in finished.ending and beside.result().end == 0


@slow
def test_a_command_is_stopped_before_the_disk_is_full(repo, monkeypatch):
    monkeypatch.setattr(disk.DiskWatch, "_space", lambda self: (10 * MB, 0, GB))
    task_files = TaskFiles(repo)
    task_files.bash("echo small > file")
    assert "machine was running out" in task_files.attempt("head -c 80M /dev/zero > big").ending


def test_another_process_may_end_while_it_is_looked_at(monkeypatch):
    def ended(process):  # As on macOS, where psutil asks the kernel again for this.
        raise psutil.NoSuchProcess(process.pid)

    monkeypatch.setattr(psutil.Process, "create_time", ended)
    monkeypatch.setattr(tree, "_census", tree._Census())
    assert tree.Tree(0, None).processes(within=0) == []


def test_a_short_command_does_not_walk_the_workspace(repo, monkeypatch):
    task_files = TaskFiles(repo)
    task_files.bash(":")
    with task_files.open() as workspace:
        workspace.marker.disk.cost = 60  # As for a very large one.
        monkeypatch.setattr(disk, "entries_under", lambda *_: pytest.fail("It was walked."))
        assert workspace.bash("echo a > b", 30).end == 0


@slow
def test_a_workspace_that_is_over_the_limit_can_still_be_cleared(repo):
    task_files = TaskFiles(repo, **SMALL)
    with task_files.open() as workspace:
        (workspace.path / "home/large").write_bytes(bytes(30 * MB))
    task_files.bash("echo small > file")
    assert stopped_for(task_files.attempt("fallocate -l 5M more")) == "disk"
    task_files.bash("rm ~/large && fallocate -l 5M more")


@slow
def test_what_setup_downloads_counts(repo):
    with pytest.raises(SetupFailed) as failed:
        TaskFiles(repo, setup="fallocate -l 80M $PIP_CACHE_DIR", **SMALL)
    assert stopped_for(failed.value.finished) == "disk"
    assert not list(repo.path.parent.glob("state/caches/**/pip"))


@slow
def test_an_overfilled_cache_goes_with_its_last_user_and_the_failure_is_shared(repo, tmp_path):
    fill = f"echo >> {tmp_path}/fills; fallocate -l 80M $PIP_CACHE_DIR"
    task_files = TaskFiles(repo, "echo a > $npm_config_cache", kind="none", **SMALL)
    recipe = replace(task_files.workspaces.recipe, setup=fill)

    def overfill(task):
        greedy = replace(task_files.workspaces, task=task, recipe=recipe, attempt_group=1)
        with pytest.raises(SetupFailed), greedy.open("coder", None, list):
            pass

    with task_files.open() as workspace:
        overfill("first")
        assert workspace.bash("cat $npm_config_cache", 30).output == b"a\n"
    assert task_files.bash("! test -e $PIP_CACHE_DIR && cat $npm_config_cache") == "a\n"
    overfill("second")
    assert (tmp_path / "fills").read_text() == "\n"


@slow
def test_filling_a_copy_of_the_cache_spares_the_shared_one(repo):
    setup = "! test -e requirements.txt || fallocate -l 80M $PIP_CACHE_DIR"
    task_files = TaskFiles(repo, setup, **SMALL)
    cache = task_files.workspaces.recipe.sandbox.downloads
    stamp = cache.stamp()
    task_files.bash("echo large > requirements.txt")
    assert stopped_for(task_files.use(lambda workspace: workspace.failed_setup)) == "disk"
    assert cache.stamp() == stamp and not (cache.path / "condemned").exists()


@slow
@pytest.mark.parametrize(
    ("program", "command"),
    [
        (
            "java",
            "echo 'class A { public static void main(String[] a) throws Exception '"
            "'{ Thread.sleep(900); } }' > A.java; "
            "java -XX:+UseZGC -Xmx8g A.java && java -Xmx8g A.java",
        ),
        (
            "node",
            "node -e 'new WebAssembly.Memory({initial: 1, maximum: 65536}); "
            "setTimeout(() => 0, 900)'",
        ),
        (
            "gcc",
            "echo 'int sleep(int); int main() { sleep(1); }' > a.c; "
            "gcc -fsanitize=address a.c && ./a.out",
        ),
    ],
    ids=["java", "node", "asan"],
)
def test_runtimes_that_reserve_more_than_they_use_still_work(repo, program, command):
    assert shutil.which(program), f"The soak needs {program}."
    TaskFiles(repo, memory="512MB", processes=64, disk="100MB").bash(command)
