import os
import random
import subprocess
import sys

import pytest

from nightcrew.workspace.sandbox.bubblewrap import find_bwrap
from nightcrew.workspace.snapshots import selection, snapshots
from tests.support.cli import Repo
from tests.support.paths import ROOT
from tests.support.workspaces import PATIENCE, TaskFiles, on_disk

FILES = {"a": "a\n", "b": "b\n", "dir/c": "c\n", "dir/deep/d": "d\n"}
COMMIT = "git -c user.name=n -c user.email=n@example.invalid commit -q"
CHANGES = {
    "content and modes": r"printf 'x\r\n\0\xe9' > a; chmod +x b; : > empty; rm dir/c",
    "file to folder": "rm a; mkdir a; echo x > a/x",
    "folder to file": "rm -r dir; echo x > dir",
    "file to link": "ln -sf b a; ln -s nowhere dangling",
    "folder to link": "mv dir moved; ln -s moved dir",
    "folder to a link out of the workspace": "rm -r dir; ln -s ../home dir; echo x > ~/c",
    "file to repository": f"rm a; git init -q a; cd a; echo x > x; git add x; {COMMIT} -m x",
    "repositories with no commit": "git init -q n; git init -q n/m; echo x | tee n/x n/m/x",
    "file to FIFO": "rm a; mkfifo a",
    "odd names": r"touch -- -rf '*' ':(top)x' ' a ' 'q\"' é $'new\nline' $'t\tb' '#' '!'"
    r"; touch $'\xff' || :",  # APFS takes only UTF-8.
    "everything gone": "rm -rf ./* .git",
}


@pytest.fixture
def task_files(tmp_path):
    return TaskFiles(Repo(tmp_path / "repo", FILES))


@pytest.mark.parametrize("command", CHANGES.values(), ids=CHANGES)
def test_a_change_is_saved_undone_in_place_and_restored_from_packs(task_files, command):
    task_files.bash(":")
    before = on_disk(task_files.files)
    task_files.bash(command)
    after, changed = on_disk(task_files.files), task_files.snapshot
    assert before != after == task_files.saved() == task_files.delivered()

    for snapshot, expected in [(task_files.origin, before), (changed, after)]:
        task_files.snapshot = snapshot
        task_files.bash(":")
        assert (on_disk(task_files.files), task_files.rebuilt) == (expected, False)

    task_files.lose_workspaces()
    task_files.bash(":")
    assert (on_disk(task_files.files), task_files.rebuilt, task_files.snapshot) == (
        after,
        True,
        changed,
    )


def test_random_changes_and_cut_attempts_always_leave_the_files_of_the_snapshot(task_files):
    dice = random.Random(7)
    for step in range(20):
        path = dice.choice(["a", "b", "dir", "dir/c", "dir/deep", "dir/deep/d", "a/x"])
        make = dice.choice(["echo $N > $P", "mkdir $P; echo $N > $P/c", "ln -s $N $P", ":"])
        room = "D=$(dirname $P); for d in ${D%/*} $D; do [ -d $d ] || { rm -f $d; mkdir $d; }; done"
        command = f"P={path} N={step}; {room}; rm -rf $P; {make}"
        if step and dice.random() < 0.4:
            before = on_disk(task_files.files)
            task_files.cut(command)
            task_files.bash(":")
            assert on_disk(task_files.files) == before, command
        else:
            task_files.bash(command)
    assert task_files.saved() == on_disk(task_files.files)


def test_a_cut_attempt_is_undone_but_ignored_files_stay(task_files):
    task_files.bash("echo cache > .gitignore; echo kept > cache")
    task_files.cut(
        "echo more >> a; echo stray >> .gitignore; echo x > stray; touch .git/index.lock"
    )
    task_files.cut("touch .git/refs/heads/work.lock")
    assert (
        task_files.bash("cat a cache; ls; git add -A && git commit -qm x")
        == "a\nkept\na\nb\ncache\ndir\n"
    )


def test_a_death_in_the_middle_of_a_snapshot_does_not_double_the_edit(task_files):
    with task_files.open() as workspace:
        workspace.marker.index.fresh = {}  # As it is once the checkout is a second old.
        workspace.bash("echo more >> new", PATIENCE)
        workspace.snapshots.take()  # Git's index has moved on, and the marker has not.
    task_files.bash("echo more >> new")
    assert task_files.saved()["new"] == b"more\n"


def test_a_nested_repositorys_edits_are_seen_and_its_config_is_never_run(task_files, tmp_path):
    ran = tmp_path / "ran"
    for folder in ("nested", "."):
        task_files.bash(
            f"git init -q {folder}; cd {folder}; echo 1 > x; git add x; {COMMIT} -m x;"
            f"git config core.fsmonitor 'touch {ran}'; git config filter.f.clean 'touch {ran}';"
            "echo '* filter=f' > .gitattributes"
        )
    task_files.bash("echo 2 > nested/x")
    assert task_files.saved()["nested/x"] == b"2\n"
    assert not ran.exists()


def test_attributes_change_no_byte_of_a_snapshot(task_files):
    rules = r"*.txt text eol=lf ident\n*.u16 working-tree-encoding=UTF-16\n"
    task_files.bash(rf"printf '{rules}' > .gitattributes; printf '$Id: x $\r\n' | tee x.txt x.u16")
    task_files.lose_workspaces()
    task_files.bash(":")
    assert on_disk(task_files.files)["x.txt"] == task_files.saved()["x.u16"] == b"$Id: x $\r\n"


def test_the_delivered_commit_follows_the_repositorys_line_end_rules(tmp_path):
    repo = Repo(tmp_path / "repo", {"old.txt": "stored\r\nwith CRLF\r\n"})
    rules = "* text=auto\n*.bat text eol=crlf\n"
    repo.commit({".gitattributes": rules, "run.bat": "one\r\n", "idle.bat": "idle\r\n"})
    task_files = TaskFiles(repo)
    task_files.bash(r"printf 'two\r\n' | tee -a run.bat old.txt new.bat")
    assert task_files.saved()["run.bat"] == b"one\r\ntwo\r\n"
    assert task_files.delivered() == {
        ".gitattributes": rules.encode(),
        "old.txt": b"stored\r\nwith CRLF\r\ntwo\r\n",
        "run.bat": b"one\ntwo\n",
        "idle.bat": b"idle\n",
        "new.bat": b"two\n",
    }


def test_a_tracked_file_counts_although_it_is_ignored_even_after_it_was_gone(tmp_path):
    task_files = TaskFiles(Repo(tmp_path / "repo", {".gitignore": "*.log\n", "kept.log": "1\n"}))
    task_files.bash("echo 2 | tee kept.log other.log")
    assert task_files.saved() == {".gitignore": b"*.log\n", "kept.log": b"2\n"}
    task_files.bash("rm kept.log")
    task_files.bash("echo 3 > kept.log")
    assert task_files.saved()["kept.log"] == b"3\n"


def test_a_new_file_leaves_the_snapshot_once_it_is_ignored(task_files):
    task_files.bash("echo x > out.bin")
    task_files.bash("echo '*.bin' > .gitignore")
    assert task_files.saved().keys() == {*FILES, ".gitignore"}


@pytest.mark.parametrize("rules", ["", "!*"])
def test_what_setup_made_is_not_delivered_whatever_gitignore_says(tmp_path, rules):
    repo = Repo(tmp_path / "repo", {".gitignore": "env\n", "lock": "1\n"})
    task_files = TaskFiles(repo, setup="mkdir env; touch env/tool 'made [1]'; echo 2 > lock")
    task_files.bash(f"echo '{rules}' > .gitignore; touch env/more 'made 1'")
    own = {".gitignore": f"{rules}\n".encode(), "made 1": b"", "env/more": b""}
    assert task_files.delivered() == {"lock": b"1\n", **own}


def test_a_snapshot_survives_a_setup_that_gives_other_files_the_second_time(tmp_path):
    task_files = TaskFiles(Repo(tmp_path / "repo", FILES), setup="date +%N > a")
    task_files.bash("echo x >> a")
    before = on_disk(task_files.files)
    task_files.lose_workspaces()
    task_files.bash(":")
    assert on_disk(task_files.files) == before


def test_the_users_global_ignore_rules_have_no_say(tmp_path, monkeypatch):
    (tmp_path / "config/git").mkdir(parents=True)
    (tmp_path / "config/git/ignore").write_text("new\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    task_files = TaskFiles(Repo(tmp_path / "repo", FILES))
    task_files.bash("touch new")
    assert "new" in task_files.saved()


def overwrite_keeping_size_and_mtime(path, content):
    path.write_bytes(content)
    os.utime(path, (10**9, 10**9))


def test_a_copy_with_the_same_size_and_mtime_is_seen(task_files):
    with task_files.open() as workspace:
        for number in range(10, 30):
            overwrite_keeping_size_and_mtime(workspace.path / "files/a", b"%d" % number)
            tree = workspace.snapshots.take()
            assert workspace.git("cat-file", "blob", f"{tree}:a") == b"%d" % number


def test_such_a_copy_is_seen_straight_after_a_restore_of_other_files(task_files):
    with task_files.open() as workspace:
        files = workspace.path / "files"
        for number in range(10, 18):
            overwrite_keeping_size_and_mtime(files / "a", b"--")
            tree = workspace.snapshots.take()
            (files / "b").write_text("undone")
            assert workspace.snapshots.restore(tree)
            overwrite_keeping_size_and_mtime(files / "a", b"%d" % number)
            assert workspace.snapshots.take() != tree


UNREADABLE = {
    "a": "echo 1 > a; chmod 000 a",
    "dir/c": "echo 1 > dir/c; chmod 000 dir",
    "new/x": "mkdir new; echo 1 > new/x; chmod 000 new",
    "listed/x": "mkdir listed; echo 1 > listed/x; chmod 400 listed",
    "b": "echo 1 > b; chmod 000 .",
}


def save_unreadable_things(folder):
    (folder / "probe").touch(mode=0)
    assert not os.access(folder / "probe", os.R_OK)
    task_files = TaskFiles(Repo(folder / "repo", FILES), kind="none")
    for name, command in UNREADABLE.items():
        task_files.bash(command)
        assert task_files.saved().get(name) == b"1\n", command
    before = on_disk(task_files.files)
    task_files.cut("echo 2 > dir/c; touch dir/stray; chmod 500 dir")
    task_files.bash(":")
    assert on_disk(task_files.files) == before


@pytest.mark.linux
def test_unreadable_files_and_folders_are_saved_for_a_user_who_is_not_root(tmp_path):
    plain_user = [find_bwrap(), "--unshare-user", "--uid", "1000", "--cap-drop", "ALL"]
    folder = f"pathlib.Path({str(tmp_path)!r})"
    script = f"import pathlib, {__name__} as t; t.save_unreadable_things({folder})"
    command = [*plain_user, "--dev-bind", "/", "/", sys.executable, "-c", script]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_agent_cannot_lock_itself_out_of_the_workspace(task_files):
    task_files.bash("chmod 000 .")
    assert task_files.bash("cat a") == "a\n"


@pytest.mark.timeout(120)
@pytest.mark.parametrize("fifo", [".gitignore", "dir/.gitattributes", "new/.git/HEAD"])
def test_a_fifo_where_git_expects_a_file_does_not_hang_the_snapshot(task_files, fifo, monkeypatch):
    monkeypatch.setattr(snapshots, "_SHORT_TIMEOUT", 0.5)
    task_files.bash(f"git init -q new; rm -f {fifo}; mkfifo {fifo}; echo x | tee new/x dir/c")
    assert task_files.saved()["new/x"] == task_files.saved()["dir/c"] == b"x\n"


def test_a_file_over_the_cap_is_left_out_and_named_until_it_shrinks(task_files):
    task_files.bash("truncate -s 1G huge a; echo x > b")
    assert task_files.left_out == ["a (over 20 MB)", "huge (over 20 MB)"]
    assert task_files.saved() == {"a": b"a\n", "b": b"x\n", "dir/c": b"c\n", "dir/deep/d": b"d\n"}
    task_files.bash("echo small | tee huge a")
    assert (task_files.left_out, task_files.saved()["huge"]) == ([], b"small\n")


def test_a_large_file_of_the_base_is_not_lost_or_named_for_being_touched(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MAX_FILE_BYTES", 10)
    task_files = TaskFiles(Repo(tmp_path / "repo", {"large": "x" * 11}))
    with task_files.open() as workspace:
        for _ in range(5):
            os.utime(workspace.path / "files/large", (10**9, 10**9))
            workspace.snapshots.adopt_copy()
            (workspace.path / "files/large").chmod(0o644)
            assert workspace.snapshots.take() == task_files.origin
    task_files.bash("touch large")
    assert task_files.left_out == []


def test_a_flood_of_files_does_not_crowd_out_an_edit(task_files, monkeypatch):
    monkeypatch.setattr(selection, "MAX_STEP_FILES", 5)
    task_files.bash("mkdir 0; touch 0/{1..40}; echo x > dir/deep/d")
    assert task_files.saved()["dir/deep/d"] == b"x\n"
    assert "too much was added" in task_files.left_out[0]
    assert task_files.left_out[-1] == "and 16 more"


def test_a_name_that_git_refuses_is_reported(task_files):
    task_files.bash("mkdir .GIT; touch .GIT/x fine")
    assert task_files.left_out == [".GIT/x (git refuses the name)"]
    assert "fine" in task_files.saved()


def test_a_path_too_long_for_the_system_does_not_stop_the_snapshot(task_files):
    task_files.bash(
        "echo x > a; n=$(printf %0200d 0); for i in {1..25}; do mkdir $n; cd $n; done; : > x"
    )
    assert task_files.saved()["a"] == b"x\n"


def test_workspaces_may_lie_behind_a_link_to_another_disk(tmp_path):
    for name in ("state", "disk"):
        (tmp_path / name).mkdir()
    (tmp_path / "state/workspaces").symlink_to(tmp_path / "disk")
    task_files = TaskFiles(Repo(tmp_path / "repo", FILES))
    task_files.bash("echo x > a")
    assert task_files.saved().get("a") == b"x\n"


def test_packs_grow_with_the_change_and_not_with_the_file(tmp_path):
    noise = random.Random(1).randbytes(100_000).hex("\n", 40)
    task_files = TaskFiles(Repo(tmp_path / "repo", {"src/long.txt": noise}))
    for number in range(10):
        task_files.bash(f"echo {number} >> src/long.txt")
    task_files.bash("cat src/long.txt > /dev/null; touch src/long.txt")
    task_files.bash("mv src lib")
    assert len(task_files.packs) == 11
    assert max(map(len, task_files.packs)) < 1_000
    assert task_files.saved() == on_disk(task_files.files)


def test_a_workspace_that_is_still_held_is_left_to_its_holder(task_files):
    with task_files.open() as ghost:
        task_files.bash("echo once >> a")
        ghost.bash("echo ghost >> a", PATIENCE)
    assert task_files.bash("cat a") == "a\nonce\n"
