"""Installed as a user installs it, into a fresh environment, it works without the checkout."""

import json
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import psutil
import pytest

from nightcrew.service.deploys.build import this_build
from tests.support.cli import Repo, write_toml
from tests.support.paths import ROOT

pytestmark = pytest.mark.timeout(900)

CHECKOUT = ROOT
REPLIES = {
    "coder": [
        {"calls": [{"tool": "bash", "command": "echo new > new.txt"}]},
        {"calls": [{"tool": "submit", "summary": "Add a file"}]},
    ],
    "reviewer": [{"calls": [{"tool": "verdict", "accept": True, "findings": []}]}],
}


def pip(*args):
    done = subprocess.run([sys.executable, "-m", "pip", *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def wheel(source):
    pip("wheel", "--no-deps", "--wheel-dir", source.path / "dist", source.path)
    [built] = (source.path / "dist").glob("*.whl")
    return built


def git_url(source):
    return f"git+{source.path.as_uri()}"


@pytest.fixture
def source(tmp_path):
    """The checkout as it lies, committed or not, in a repository that the test may delete."""
    source = Repo(tmp_path / "source", {".gitignore": (CHECKOUT / ".gitignore").read_text()})
    unwanted = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "dist")
    shutil.copytree(CHECKOUT, source.path, ignore=unwanted, dirs_exist_ok=True)
    source.git("add", "--all")
    source.git("commit", "-q", "-m", "The checkout")
    return source


@pytest.mark.slow
def test_the_sdist_and_its_wheel_hold_the_product_and_nothing_else(source, tmp_path):
    product = source.git("ls-files", "nightcrew", "activities", "workflows", "worker.py").split()
    (source.path / "my-keys.txt").write_text("Not for others.")

    subprocess.run(
        [sys.executable, "-m", "build", "-o", tmp_path / "dist", source.path], check=True
    )

    [sdist], [built] = tmp_path.glob("dist/*.tar.gz"), tmp_path.glob("dist/*.whl")
    with tarfile.open(sdist) as packed, zipfile.ZipFile(built) as zipped:
        in_sdist = {name.partition("/")[2] for name in packed.getnames()}
        assert {name for name in zipped.namelist() if ".dist-info/" not in name} == set(product)
    about = {"PKG-INFO", "pyproject.toml", "README.md", "CHANGELOG.md", ".gitignore"}
    assert in_sdist == {*product, *about}


@pytest.mark.parametrize("package", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_an_installed_copy_runs_a_task(package, source, own_cli, repo, tmp_path):
    environment = tmp_path / "installed"
    venv.create(environment, symlinks=True)
    install = ("install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt")
    [packages] = environment.glob("lib/python*/site-packages")
    if package is wheel:  # Installing the dependencies too takes a minute, so this borrows them.
        (packages / "borrowed.pth").write_text(str(Path(psutil.__file__).parents[1]))
        install += ("--no-deps", "--ignore-installed")
    pip("--python", environment / "bin/python", *install, package(source))
    shutil.rmtree(source.path)
    write_toml(repo.path / "replies.toml", REPLIES)
    for name in ("worker", "workflows", "activities"):
        (repo.path / f"{name}.py").write_text(
            "raise SystemExit('This is the project of the user.')"
        )
    own_cli.env["PYTHONPATH"] = str(repo.path)
    settings = {"test": "test -f new.txt", "model": {"name": "scripted:replies.toml"}}
    write_toml(repo.path / "nightcrew.toml", settings)

    own_cli.env.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each command would compile it all again.

    def installed(program, *args):
        command = [environment / "bin" / program, *args]
        done = subprocess.run(command, cwd=repo.path, env=own_cli.env, stdout=subprocess.PIPE)
        assert done.returncode == 0
        return done.stdout

    [task] = json.loads(installed("nightcrew", "run", "Add a file", "--json"))["tasks"]

    assert repo.show(task["branch"], "new.txt") == "new\n"
    assert f"(build {this_build().id})" in installed("nightcrew", "--version").decode()
    worker = psutil.Process(json.loads(installed("nightcrew", "up", "--json"))["worker_pid"])
    assert Path(worker.cmdline()[0]).is_relative_to(environment)
    demo = CHECKOUT / "nightcrew/demo/project"
    for path in demo.rglob("*"):
        assert "__pycache__" in path.parts or (packages / path.relative_to(CHECKOUT)).exists()
