"""Under the home, a sandbox is shown recognised toolchains and nothing else that is on PATH."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.workspaces import TaskFiles, isolating_kinds

pytestmark = isolating_kinds

SECRET = "hunter2-of-the-user"
EXPORT = f"export TOKEN={SECRET}"


@pytest.fixture
def user(tmp_path):
    (tmp_path / "user").mkdir()
    return tmp_path / "user"


def script(path, text=EXPORT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def compiled(path, tail=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(Path(shutil.which("bash")).read_bytes() + tail.encode())
    path.chmod(0o755)
    return path


@pytest.fixture
def files_with(repo, user, kind):
    def make(*folders, **sandbox):
        path = os.pathsep.join(str(user / folder) for folder in folders)
        unset = dict.fromkeys(("RUSTUP_HOME", "XDG_DATA_HOME", "UV_PYTHON_INSTALL_DIR"), "")
        variables = {"HOME": str(user), "PATH": path} | unset
        return TaskFiles(repo, variables=variables, kind=kind, **sandbox)

    return make


def leaks(task_files, root):
    return task_files.attempt(f"grep -Rsl {SECRET} {root}").output.decode().split()


@pytest.mark.parametrize("folder", ["bin", "scripts", ".local/bin", "work/project/bin"])
def test_of_a_folder_of_ones_own_only_known_tools_are_shown(files_with, user, folder):
    own = user / folder
    for name in ("deploy", "node", ".env", "../lib/keys"):
        script(own / name)
    compiled(own / "vpn", SECRET)
    compiled(own / "uv")
    (own / "linked").symlink_to(script(user / "dotfiles/linked"))
    (own / "tunnel").symlink_to(compiled(user / "dotfiles/tunnel", SECRET))
    (own / "just").symlink_to(compiled(user / "downloads/just-1.0"))
    task_files = files_with(folder)

    assert leaks(task_files, user) == []
    assert task_files.bash("uv -c 'echo uv'; just -c 'echo just'") == "uv\njust\n"


def test_what_go_install_built_is_shown_and_a_script_beside_it_is_not(files_with, user):
    compiled(user / "go/bin/mockgen")
    script(user / "go/bin/deploy")
    task_files = files_with("go/bin")

    assert (task_files.bash("mockgen -c 'echo ran'"), leaks(task_files, user)) == ("ran\n", [])


def test_a_folder_in_the_home_that_leads_elsewhere_is_still_ones_own(files_with, user, tmp_path):
    (user / "bin").symlink_to(script(tmp_path / "disk/bin/git").parent)

    assert leaks(files_with("bin"), tmp_path) == []


def test_a_hidden_program_is_named_and_sandbox_read_shows_it(files_with, user):
    greet = script(user / "bin/greet", "echo hello")
    (user / "bin/wave").symlink_to(script(user / "dotfiles/wave"))

    noise = r"""printf "No such file or directory: 'a\0b'" """
    said = files_with("bin").attempt(f"greet; wave; unknown; {noise}").output.decode()

    assert f"{greet} is hidden" in said
    assert said.count("sandbox.read") == 2
    assert files_with("bin", read=(str(greet),)).bash("greet") == "hello\n"


@pytest.mark.parametrize("place", [".virtualenvs/api", "project", ".pyenv/versions/3/envs/api"])
def test_a_virtualenv_works_without_its_hooks(files_with, user, place, kind):
    venv = user / place
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "tool.py").write_text("print('installed')")
    script(packages / "tool-1.dist-info/RECORD", "../../../bin/tool,,")
    script(venv / "bin/tool", "exec python -m tool")
    for name in ("bin/postactivate", "bin/predeactivate", "bin/activate", "bin/activate.fish"):
        script(venv / name)
    script(venv / ".env")
    (user / ".pyenv/shims").mkdir(parents=True)
    task_files = files_with(f"{place}/bin", ".pyenv/shims")

    assert leaks(task_files, user) == []
    activate = f"source {venv}/bin/activate &&" if kind == "bubblewrap" else ""
    assert task_files.bash(f"{activate} tool") == "installed\n"


def test_conda_works_without_the_variables_of_its_environments(files_with, user):
    for root in (user / "conda", user / "conda/envs/api"):
        script(root / "conda-meta/history", "")
        script(root / "bin/tool", f"echo {root.name}")
        for name in ("bin/python", "lib/libpython3.so"):
            script(root / name, "")
        script(root / "conda-meta/state")
        script(root / "etc/conda/activate.d/env_vars.sh")
    task_files = files_with("conda/envs/api/bin", "conda/bin")

    assert leaks(task_files, user) == []
    assert task_files.bash("tool") == "api\n"


def test_of_a_prefix_that_holds_other_things_only_the_runtime_is_shown(files_with, user):
    script(user / "local/lib/python3.12/os.py", "echo library")
    python = compiled(user / "local/bin/python3.12")
    (user / "local/bin/python3").symlink_to(python.name)
    (user / "local/bin/pip").write_text(f"#!{python}\nsh {user}/local/lib/python3.12/os.py\n")
    (user / "local/bin/pip").chmod(0o755)
    for own in ("bin/deploy", "share/app/token", "lib/keys"):
        script(user / "local" / own)
    task_files = files_with("local/bin")

    assert leaks(task_files, user) == []
    assert task_files.bash("pip") == "library\n"


def test_a_virtualenv_made_in_a_projects_folder_shows_none_of_the_project(files_with, user):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", user / "project"], check=True)
    script(user / "project/lib/settings.py")
    assert leaks(files_with("project/bin"), user) == []


def test_the_settings_of_maven_and_conda_are_hidden(files_with, user, kind):
    maven = ".sdkman/candidates/maven/3.9.6"
    for file in (f"{maven}/bin/mvn", "conda/conda-meta/history", "conda/bin/python"):
        script(user / file, "")
    for file in (f"{maven}/conf/settings.xml", "conda/condarc", "conda/condarc.d/own.yml"):
        script(user / file)
    task_files = files_with(f"{maven}/bin", "conda/bin")

    assert leaks(task_files, user) == []
    said = task_files.attempt(f"cat {user}/{maven}/conf/settings.xml").output
    assert said.endswith(b"Permission denied\n" if kind == "srt" else b"<settings/>\n")
