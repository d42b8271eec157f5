"""Other installs of nightcrew: a copy whose code a test may change, and a release."""

import shutil
import subprocess
import tomllib

from nightcrew.host.programs import find_program
from nightcrew.service.deploys.build import copy_install
from tests.support.cli import Cli
from tests.support.paths import ROOT

RELEASES = {"0.1.0": "b284b40", "0.2.0": "140f877"}


class Install:
    def __init__(self, folder, cli):
        self.python, self._code, self._cli = copy_install(folder), folder / "code", cli

    def __call__(self, *args, code=0):
        command = [self.python, "-P", "-m", "nightcrew", *map(str, args)]
        done = subprocess.run(command, env=self._cli.env, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def append(self, name, line):
        with (self._code / name).open("a") as file:
            file.write(f"\n{line}\n")

    def replace(self, name, old, new):
        text = (self._code / name).read_text()
        assert old in text
        (self._code / name).write_text(text.replace(old, new))


class Release(Cli):
    """A home whose commands, service and workers run the code of a commit, on today's libraries."""

    def __init__(self, home, folder, commit):
        super().__init__(home)
        self.python, code = copy_install(folder), folder / "code"
        shutil.rmtree(code)
        code.mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
        self.version = tomllib.loads((code / "pyproject.toml").read_text())["project"]["version"]

    def command(self, *args):
        return [self.python, "-P", "-m", "nightcrew", *map(str, args)]

    def __call__(self, *args, code=0, cwd=None, env=None):
        where = {"cwd": cwd or self.home.parent, "env": self.env | (env or {})}
        done = subprocess.run(self.command(*args), **where, capture_output=True, text=True)
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    # Today's code must not touch this home: it might migrate the journal or replace the service.

    def temporal(self, *args):
        up = self.json("up")
        command = [
            find_program("temporal"),
            *args,
            "--address",
            up.get("cli_address", up["address"]),
        ]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=200)

    def status(self, run):
        return self.json("status", run)
