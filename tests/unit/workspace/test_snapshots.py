import os
import random
import subprocess
import sys

import pytest

from nightcrew.workspace.sandbox.bubblewrap import find_bwrap
from nightcrew.workspace.snapshots import selection, snapshots
from tests.support.cli import Repo
from tests.support.paths import ROOT
from tests.support.workspaces import PATIENCE, Workshop, on_disk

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
    "odd names": r"touch -- -rf '*' ':(top)x' ' a ' 'q\"' é $'new\nline' $'t\tb' $'\xff' '#' '!'",
    "everything gone": "rm -rf ./* .git",
}


@pytest.fixture
def shop(tmp_path):
    return Workshop(Repo(tmp_path / "repo", FILES))


@pytest.mark.parametrize("command", CHANGES.values(), ids=CHANGES)
def test_a_change_is_saved_undone_in_place_and_restored_from_packs(shop, command):
    shop.bash(":")
    before = on_disk(shop.files)
    shop.bash(command)
    after, changed = on_disk(shop.files), shop.snapshot
    assert before != after == shop.saved() == shop.delivered()

    for snapshot, expected in [(shop.origin, before), (changed, after)]:
        shop.snapshot = snapshot
        shop.bash(":")
        assert (on_disk(shop.files), shop.rebuilt) == (expected, False)

    shop.lose_workspaces()
    shop.bash(":")
    assert (on_disk(shop.files), shop.rebuilt, shop.snapshot) == (after, True, changed)


def test_random_changes_and_cut_attempts_always_leave_the_files_of_the_snapshot(shop):
    dice = random.Random(7)
    for step in range(20):
        path = dice.choice(["a", "b", "dir", "dir/c", "dir/deep", "dir/deep/d", "a/x"])
        make = dice.choice(["echo $N > $P", "mkdir $P; echo $N > $P/c", "ln -s $N $P", ":"])
        room = "D=$(dirname $P); for d in ${D%/*} $D; do [ -d $d ] || { rm -f $d; mkdir $d; }; done"
        command = f"P={path} N={step}; {room}; rm -rf $P; {make}"
        if step and dice.random() < 0.4:
            before = on_disk(shop.files)
            shop.cut(command)
            shop.bash(":")
            assert on_disk(shop.files) == before, command
        else:
            shop.bash(command)
    assert shop.saved() == on_disk(shop.files)


def test_a_cut_attempt_is_undone_but_ignored_files_stay(shop):
    shop.bash("echo cache > .gitignore; echo kept > cache")
    shop.cut("echo more >> a; echo stray >> .gitignore; echo x > stray; touch .git/index.lock")
    shop.cut("touch .git/refs/heads/work.lock")
    assert (
        shop.bash("cat a cache; ls; git add -A && git commit -qm x")
        == "a\nkept\na\nb\ncache\ndir\n"
    )


def test_a_death_in_the_middle_of_a_snapshot_does_not_double_the_edit(shop):
    with shop.open() as workspace:
        workspace.marker.index.fresh = {}  # As it is once the checkout is a second old.
        workspace.bash("echo more >> new", PATIENCE)
        workspace.snapshots.take()  # Git's index has moved on, and the marker has not.
    shop.bash("echo more >> new")
    assert shop.saved()["new"] == b"more\n"


def test_a_nested_repositorys_edits_are_seen_and_its_config_is_never_run(shop, tmp_path):
    ran = tmp_path / "ran"
    for folder in ("nested", "."):
        shop.bash(
            f"git init -q {folder}; cd {folder}; echo 1 > x; git add x; {COMMIT} -m x;"
            f"git config core.fsmonitor 'touch {ran}'; git config filter.f.clean 'touch {ran}';"
            "echo '* filter=f' > .gitattributes"
        )
    shop.bash("echo 2 > nested/x")
    assert shop.saved()["nested/x"] == b"2\n"
    assert not ran.exists()


def test_attributes_change_no_byte_of_a_snapshot(shop):
    rules = r"*.txt text eol=lf ident\n*.u16 working-tree-encoding=UTF-16\n"
    shop.bash(rf"printf '{rules}' > .gitattributes; printf '$Id: x $\r\n' | tee x.txt x.u16")
    shop.lose_workspaces()
    shop.bash(":")
    assert on_disk(shop.files)["x.txt"] == shop.saved()["x.u16"] == b"$Id: x $\r\n"


def test_the_delivered_commit_follows_the_repositorys_line_end_rules(tmp_path):
    repo = Repo(tmp_path / "repo", {"old.txt": "stored\r\nwith CRLF\r\n"})
    rules = "* text=auto\n*.bat text eol=crlf\n"
    repo.commit({".gitattributes": rules, "run.bat": "one\r\n", "idle.bat": "idle\r\n"})
    shop = Workshop(repo)
    shop.bash(r"printf 'two\r\n' | tee -a run.bat old.txt new.bat")
    assert shop.saved()["run.bat"] == b"one\r\ntwo\r\n"
    assert shop.delivered() == {
        ".gitattributes": rules.encode(),
        "old.txt": b"stored\r\nwith CRLF\r\ntwo\r\n",
        "run.bat": b"one\ntwo\n",
        "idle.bat": b"idle\n",
        "new.bat": b"two\n",
    }


def test_a_tracked_file_counts_although_it_is_ignored_even_after_it_was_gone(tmp_path):
    shop = Workshop(Repo(tmp_path / "repo", {".gitignore": "*.log\n", "kept.log": "1\n"}))
    shop.bash("echo 2 | tee kept.log other.log")
    assert shop.saved() == {".gitignore": b"*.log\n", "kept.log": b"2\n"}
    shop.bash("rm kept.log")
    shop.bash("echo 3 > kept.log")
    assert shop.saved()["kept.log"] == b"3\n"


def test_a_new_file_leaves_the_snapshot_once_it_is_ignored(shop):
    shop.bash("echo x > out.bin")
    shop.bash("echo '*.bin' > .gitignore")
    assert shop.saved().keys() == {*FILES, ".gitignore"}


@pytest.mark.parametrize("rules", ["", "!*"])
def test_what_setup_made_is_not_delivered_whatever_gitignore_says(tmp_path, rules):
    repo = Repo(tmp_path / "repo", {".gitignore": "env\n", "lock": "1\n"})
    shop = Workshop(repo, setup="mkdir env; touch env/tool 'made [1]'; echo 2 > lock")
    shop.bash(f"echo '{rules}' > .gitignore; touch env/more 'made 1'")
    own = {".gitignore": f"{rules}\n".encode(), "made 1": b"", "env/more": b""}
    assert shop.delivered() == {"lock": b"1\n", **own}


def test_a_snapshot_survives_a_setup_that_gives_other_files_the_second_time(tmp_path):
    shop = Workshop(Repo(tmp_path / "repo", FILES), setup="date +%N > a")
    shop.bash("echo x >> a")
    before = on_disk(shop.files)
    shop.lose_workspaces()
    shop.bash(":")
    assert on_disk(shop.files) == before


def test_the_users_global_ignore_rules_have_no_say(tmp_path, monkeypatch):
    (tmp_path / "config/git").mkdir(parents=True)
    (tmp_path / "config/git/ignore").write_text("new\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    shop = Workshop(Repo(tmp_path / "repo", FILES))
    shop.bash("touch new")
    assert "new" in shop.saved()


def overwrite_keeping_size_and_mtime(path, content):
    path.write_bytes(content)
    os.utime(path, (10**9, 10**9))


def test_a_copy_with_the_same_size_and_mtime_is_seen(shop):
    with shop.open() as workspace:
        for number in range(10, 30):
            overwrite_keeping_size_and_mtime(workspace.path / "files/a", b"%d" % number)
            tree = workspace.snapshots.take()
            assert workspace.git("cat-file", "blob", f"{tree}:a") == b"%d" % number


def test_such_a_copy_is_seen_straight_after_a_restore_of_other_files(shop):
    with shop.open() as workspace:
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
    shop = Workshop(Repo(folder / "repo", FILES), kind="none")
    for name, command in UNREADABLE.items():
        shop.bash(command)
        assert shop.saved().get(name) == b"1\n", command
    before = on_disk(shop.files)
    shop.cut("echo 2 > dir/c; touch dir/stray; chmod 500 dir")
    shop.bash(":")
    assert on_disk(shop.files) == before


def test_unreadable_files_and_folders_are_saved_for_a_user_who_is_not_root(tmp_path):
    plain_user = [find_bwrap(), "--unshare-user", "--uid", "1000", "--cap-drop", "ALL"]
    folder = f"pathlib.Path({str(tmp_path)!r})"
    script = f"import pathlib, {__name__} as t; t.save_unreadable_things({folder})"
    command = [*plain_user, "--dev-bind", "/", "/", sys.executable, "-c", script]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_agent_cannot_lock_itself_out_of_the_workspace(shop):
    shop.bash("chmod 000 .")
    assert shop.bash("cat a") == "a\n"


@pytest.mark.timeout(120)
@pytest.mark.parametrize("fifo", [".gitignore", "dir/.gitattributes", "new/.git/HEAD"])
def test_a_fifo_where_git_expects_a_file_does_not_hang_the_snapshot(shop, fifo, monkeypatch):
    monkeypatch.setattr(snapshots, "_SHORT_TIMEOUT", 0.5)
    shop.bash(f"git init -q new; rm -f {fifo}; mkfifo {fifo}; echo x | tee new/x dir/c")
    assert shop.saved()["new/x"] == shop.saved()["dir/c"] == b"x\n"


def test_a_file_over_the_cap_is_left_out_and_named_until_it_shrinks(shop):
    shop.bash("truncate -s 1G huge a; echo x > b")
    assert shop.left_out == ["a (over 20 MB)", "huge (over 20 MB)"]
    assert shop.saved() == {"a": b"a\n", "b": b"x\n", "dir/c": b"c\n", "dir/deep/d": b"d\n"}
    shop.bash("echo small | tee huge a")
    assert (shop.left_out, shop.saved()["huge"]) == ([], b"small\n")


def test_a_large_file_of_the_base_is_not_lost_or_named_for_being_touched(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MAX_FILE_BYTES", 10)
    shop = Workshop(Repo(tmp_path / "repo", {"large": "x" * 11}))
    with shop.open() as workspace:
        for _ in range(5):
            os.utime(workspace.path / "files/large", (10**9, 10**9))
            workspace.snapshots.adopt_copy()
            (workspace.path / "files/large").chmod(0o644)
            assert workspace.snapshots.take() == shop.origin
    shop.bash("touch large")
    assert shop.left_out == []


def test_a_flood_of_files_does_not_crowd_out_an_edit(shop, monkeypatch):
    monkeypatch.setattr(selection, "MAX_STEP_FILES", 5)
    shop.bash("mkdir 0; touch 0/{1..40}; echo x > dir/deep/d")
    assert shop.saved()["dir/deep/d"] == b"x\n"
    assert "too much was added" in shop.left_out[0]
    assert shop.left_out[-1] == "and 16 more"


def test_a_name_that_git_refuses_is_reported(shop):
    shop.bash("mkdir .GIT; touch .GIT/x fine")
    assert shop.left_out == [".GIT/x (git refuses the name)"]
    assert "fine" in shop.saved()


def test_a_path_too_long_for_the_system_does_not_stop_the_snapshot(shop):
    shop.bash("echo x > a; n=$(printf %0200d 0); for i in {1..25}; do mkdir $n; cd $n; done; : > x")
    assert shop.saved()["a"] == b"x\n"


def test_workspaces_may_lie_behind_a_link_to_another_disk(tmp_path):
    for name in ("state", "disk"):
        (tmp_path / name).mkdir()
    (tmp_path / "state/workspaces").symlink_to(tmp_path / "disk")
    shop = Workshop(Repo(tmp_path / "repo", FILES))
    shop.bash("echo x > a")
    assert shop.saved().get("a") == b"x\n"


def test_packs_grow_with_the_change_and_not_with_the_file(tmp_path):
    noise = random.Random(1).randbytes(100_000).hex("\n", 40)
    shop = Workshop(Repo(tmp_path / "repo", {"src/long.txt": noise}))
    for number in range(10):
        shop.bash(f"echo {number} >> src/long.txt")
    shop.bash("cat src/long.txt > /dev/null; touch src/long.txt")
    shop.bash("mv src lib")
    assert len(shop.packs) == 11
    assert max(map(len, shop.packs)) < 1_000
    assert shop.saved() == on_disk(shop.files)


def test_a_workspace_that_is_still_held_is_left_to_its_holder(shop):
    with shop.open() as ghost:
        shop.bash("echo once >> a")
        ghost.bash("echo ghost >> a", PATIENCE)
    assert shop.bash("cat a") == "a\nonce\n"
