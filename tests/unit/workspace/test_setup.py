"""What `setup` is trusted with, what it leaves, and when it runs again."""

import os
import socket
import subprocess
from dataclasses import replace

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.core.manifests import is_manifest, requirements
from nightcrew.host.files import remove_tree
from nightcrew.workspace.cache import discard_pristine
from nightcrew.workspace.git.command import Git
from nightcrew.workspace.setup.copied_files import place_copied, read_copied
from nightcrew.workspace.setup.recipe import SetupFailed
from tests.support.workspaces import PATIENCE, TaskFiles, isolating_kinds

TOKEN = "made-up-1ndex-token"
INSTALL = "mkdir -p .venv; cp requirements.txt .venv/installed"


@pytest.fixture
def spying():
    """A `setup` that installs, and notes in `.venv/log` what it was trusted with."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"""{INSTALL}
            (: <> /dev/tcp/127.0.0.1/{server.getsockname()[1]}) 2>/dev/null && had=network
            echo "[$had${{INDEX_TOKEN:+ secret}}]" >> .venv/log
            mkdir -p $PIP_CACHE_DIR $GOMODCACHE
            cat requirements.txt | tee -a $PIP_CACHE_DIR/seen >> $GOMODCACHE/seen
            cp $PIP_CACHE_DIR/seen .venv/cached
        """


def trusted_files(repo, setup, **sandbox):
    repo.commit({"requirements.txt": "one\n"})
    variables = {"INDEX_TOKEN": TOKEN}
    return TaskFiles(repo, setup, variables=variables, setup_secrets=("INDEX_TOKEN",), **sandbox)


def in_copy(task_files, command):
    with task_files.open("test", fresh=True) as workspace:
        assert not workspace.failed_setup
        return workspace.bash(command, PATIENCE).output.decode()


def cached(task_files):
    return [path.read_text() for path in task_files.home.path.glob("caches/*/*/*/seen")]


@pytest.mark.parametrize("hosts", [(), ("localhost:1",)], ids=["offline", "with hosts"])
@isolating_kinds
def test_downloads_last_between_runs_and_only_setup_can_change_them(repo, spying, hosts, kind):
    task_files = trusted_files(repo, spying, allow_hosts=hosts, kind=kind)
    assert task_files.bash("cat $GOMODCACHE/seen") == "one\n"
    task_files.bash("mkdir -p $PIP_CACHE_DIR; echo bad > $PIP_CACHE_DIR/seen")
    assert (task_files.attempt("echo bad > $GOMODCACHE/seen").end == 0) == bool(hosts)
    assert set(in_copy(task_files, "cat $GOMODCACHE/seen").split()) == {"one"}
    task_files.lose_workspaces()
    remove_tree(task_files.home.path / "caches/setups")
    assert task_files.bash("cat .venv/cached") == "one\n" * (3 if kind == "srt" else 2)


def test_a_changed_manifest_is_installed_with_no_network_secret_or_shared_cache(repo, spying):
    task_files = trusted_files(repo, spying)
    task_files.bash("echo '# A comment' >> requirements.txt; echo 2 > app.py")
    assert task_files.bash("cat .venv/log; echo two > requirements.txt") == "[network secret]\n"
    expected = "[network secret]\n[]\ntwo\none\ntwo\n"
    look = "cat .venv/log .venv/installed .venv/cached"
    assert [task_files.bash(look), task_files.bash(look), in_copy(task_files, look)] == [
        expected
    ] * 3
    assert cached(task_files) == ["one\n"] * 2
    task_files.bash("git checkout -q requirements.txt")
    assert task_files.bash("cat .venv/log .venv/installed app.py") == "[network secret]\none\n2\n"


def test_of_what_setup_writes_again_only_lock_files_are_delivered_and_none_is_tested(repo):
    repo.commit({"uv.lock": "one\n"})
    setup = "grep -q one requirements.txt || tee uv.lock app.py stray < requirements.txt"
    task_files = trusted_files(repo, setup)
    task_files.bash("echo two > requirements.txt")
    assert in_copy(task_files, "cat uv.lock app.py stray") == "one\nVALUE = 1\ntwo\n"
    task_files.bash(":")
    two = b"two\n"
    assert task_files.delivered() == {
        "app.py": b"VALUE = 1\n",
        "requirements.txt": two,
        "uv.lock": two,
    }


@pytest.mark.parametrize(("kind", "runs"), [("bubblewrap", 1), ("srt", 2), ("none", 2)])
def test_setup_is_shared_by_the_roles_and_every_copy_starts_from_its_result(repo, kind, runs):
    count = "mkdir -p $GOMODCACHE; echo ran >> $GOMODCACHE/seen"
    task_files = TaskFiles(repo, f"{count}; mkdir .venv; pwd > .venv/path", kind=kind)
    look = "[ $(cat .venv/path) = $PWD ] && cat app.py ~/left; rm .venv/path; echo x | tee ~/left"
    for turn in (1, 2, 3):
        task_files.bash(f"echo {turn} > app.py")
        for name in ("test", f"review-{turn}"):
            with task_files.open(name, fresh=name == "test") as workspace:
                said = workspace.bash(f"exec 2>/dev/null; {look} >> app.py", PATIENCE)
                workspace.keep()
            assert said.output == b"%d\n" % turn
        task_files.workspaces.discard("test")
    with task_files.open("review-3") as workspace:
        assert workspace.bash("cat app.py", PATIENCE).output == b"3\nx\n"
    assert cached(task_files) == ["ran\n" * runs]


def followed(task_files, repo, task, files):
    """Workspaces for a task that stands on these changes, as earlier tasks' work."""
    repo.commit(files)
    commit = repo.git("rev-parse", "HEAD").strip()
    pack = Git(repo.path)("pack-objects", "--revs", "--stdout", input=f"{commit}\n".encode())
    recipe = replace(
        task_files.workspaces.recipe, mirror=task_files.mirror.extended(commit, lambda: pack)
    )
    return replace(task_files.workspaces, task=task, recipe=recipe)


def test_a_chain_shares_one_trusted_setup_and_moves_on_from_it(repo, spying):
    task_files = trusted_files(repo, spying + "\n! grep -q three requirements.txt")
    look = "cat .venv/log .venv/installed app.py; git status --short; git rev-list --count HEAD"
    links = [
        ({"app.py": "2\n"}, "[network secret]\none\n2\n3\n"),
        ({"requirements.txt": "two\n"}, "[network secret]\n[]\ntwo\n2\n4\n"),
    ]
    for number, (files, expected) in enumerate(links):
        workspaces = followed(task_files, repo, f"task-{number}", files)
        for name in ("coder", "test"):
            with workspaces.open(name, None, list) as workspace:
                assert workspace.bash(look, PATIENCE).output.decode() == expected
                assert workspace.snapshot() == (repo.git("rev-parse", "HEAD^{tree}").strip(), None)
        discard_pristine(workspaces.root, keep={task_files.mirror.commit})
    broken = followed(task_files, repo, "last", {"requirements.txt": "three\n"})
    with pytest.raises(SetupFailed), broken.open("coder", None, list):
        pass
    assert cached(task_files) == ["one\n"] * 2


@pytest.mark.linux
def test_a_secret_that_setup_writes_down_is_not_left_for_the_agent(repo):
    places = "~/.netrc .npmrc app.py /tmp/log /cache/modules/origin"
    task_files = trusted_files(repo, f"echo token=$INDEX_TOKEN | tee {places}; chmod 400 ~/.netrc")
    assert (
        task_files.bash(f"cat {places}; echo $INDEX_TOKEN")
        == f"token={'x' * len(TOKEN)}\n" * 5 + "\n"
    )
    assert TOKEN.encode() not in task_files.saved()["app.py"]


def test_a_setup_secret_that_is_not_set_is_named(repo):
    with pytest.raises(BadInput, match="NOT_SET is not set"):
        TaskFiles(repo, ":", setup_secrets=("NOT_SET",))


@pytest.mark.parametrize(
    ("name", "why"),
    [("absent", "not a file"), ("app.py", "is tracked"), ("big", "over 1 MB"), ("link/x", "link")],
)
def test_a_file_that_cannot_be_copied_is_refused(repo, tmp_path, name, why):
    (repo.path / "big").write_bytes(bytes(2**20 + 1))
    (repo.path / "link").symlink_to(tmp_path)
    (tmp_path / "x").touch()
    with pytest.raises(BadInput, match=why):
        place_copied(read_copied(repo.path, [name]), repo.path, tracked=["app.py"])


@pytest.mark.parametrize(
    ("path", "old", "new", "matters"),
    [
        ("pyproject.toml", "[project]\nversion='1'", "[project]\nversion='2'\n[tool.ruff]", False),
        ("pyproject.toml", "", "[dependency-groups]\ndev=['a']", True),
        ("pyproject.toml", "", "[broken", True),
        ("web/package.json", "{}", '{"scripts": {"lint": "x"}}', False),
        ("web/package.json", "[]", '{"devDependencies": {"a": "1"}}', True),
        ("setup.cfg", "", "[flake8]\nmax=1", False),
        ("setup.cfg", "", "[options]\ninstall_requires=a", True),
        ("requirements/dev.txt", "a", "b", True),
        ("named.txt", "a", "b", True),
        ("notes.txt", "a", "b", False),
        ("tests/fixtures/app/go.mod", "a", "b", False),
        ("crates/a/Cargo.toml", "a", "b", True),
    ],
)
def test_only_a_change_to_what_is_installed_calls_for_setup(path, old, new, matters):
    differs = requirements(path, old.encode()) != requirements(path, new.encode())
    assert (is_manifest(path, "pip install -r named.txt") and differs) == matters


def test_toolchains_in_the_home_run_and_the_credentials_beside_them_stay_hidden(repo, tmp_path):
    user, node = tmp_path / "user", ".nvm/versions/node/v22"
    python, venv = ".local/share/uv/python/cpython-3.99", ".local/share/uv/tools/poetry"
    pnpm = ".npm-global/lib/node_modules/pnpm"
    programs = {  # Each prints a file that lies elsewhere in its installation.
        ".pyenv/shims/pypy": ".pyenv/versions/9/name",
        f"{node}/bin/node": f"{node}/lib/name",
        f"{python}/bin/python3.99": f"{python}/lib/name",
        f"{venv}/bin/poetry": f"{venv}/lib/python3.12/name",
        f"{pnpm}/bin/pnpm": f"{pnpm}/dist/name",
        "sdk/go/bin/go": "sdk/go/lib/name",
        ".cargo/bin/cargo": ".rustup/toolchains/stable/name",
    }
    secrets = [".cargo/credentials.toml", f"{node}/etc/npmrc", f"{venv}/pip.conf", ".npmrc"]
    secrets += [".local/share/uv/credentials/credentials.toml", ".npm-global/etc/npmrc"]
    files = {f"{venv}/pyvenv.cfg": "", f"{python}/bin/python3": ""} | dict.fromkeys(secrets, TOKEN)
    for program, data in programs.items():
        files |= {program: f"#!/bin/sh\ncat {user / data}\n", data: f"{program}\n"}
    for name, text in files.items():
        (user / name).parent.mkdir(parents=True, exist_ok=True)
        (user / name).write_text(text)
        (user / name).chmod(0o755)
    links = {".local/bin/poetry": f"{user / venv}/bin/poetry"}
    for link, target in (
        links | {".npm-global/bin/pnpm": "../lib/node_modules/pnpm/bin/pnpm"}
    ).items():
        (user / link).parent.mkdir()
        (user / link).symlink_to(target)
    on_path = [".pyenv/shims", f"{node}/bin", ".local/bin", ".npm-global/bin", "sdk/go/bin"]
    path = os.pathsep.join(str(user / folder) for folder in [*on_path, ".cargo/bin"])
    unset = dict.fromkeys(("RUSTUP_HOME", "XDG_DATA_HOME", "UV_PYTHON_INSTALL_DIR"), "")
    task_files = TaskFiles(repo, variables={"HOME": str(user), "PATH": path} | unset)

    assert task_files.bash("; ".join(p.rpartition("/")[2] for p in programs)).split() == list(
        programs
    )
    assert task_files.attempt(f"grep -rs {TOKEN} {user}").output == b""
    assert len(subprocess.check_output(["grep", "-rl", TOKEN, user]).split()) == len(secrets)
