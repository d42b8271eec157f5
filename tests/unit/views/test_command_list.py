"""Every command is listed and explained, and imports only what it needs."""

import re
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from nightcrew.cli import app
from tests.support.cli import Cli
from tests.support.paths import ROOT


def with_subcommands(command):
    yield command
    for inner in getattr(command, "commands", {}).values():
        yield from with_subcommands(inner)


def test_every_file_is_a_command():
    files = (ROOT / "nightcrew/cli/commands").glob("*/[!_]*.py")

    assert {f.stem.replace("_", "-") for f in files} == set(typer.main.get_command(app).commands)


def test_every_command_and_flag_has_help():
    for command in with_subcommands(typer.main.get_command(app)):
        assert command.help, command.name
        assert [parameter.name for parameter in command.params if not parameter.help] == []


@pytest.mark.parametrize("command", ["", "status", "web token list"])
def test_help_shows_no_value_for_a_flag(command):
    shown = CliRunner().invoke(app, [*command.split(), "--help"]).output

    assert "Show this message" in shown and "bool" not in shown.lower()


@pytest.mark.parametrize(
    ("args", "unwanted"),
    [
        (["--help"], {"sqlalchemy", "pydantic", "temporalio", "fastapi"}),
        (["status"], {"temporalio", "fastapi"}),
        (["stop", "--all"], {"temporalio", "fastapi"}),
    ],
)
def test_a_quick_command_skips_the_slow_imports(args, unwanted, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "nightcrew", *args]

    done = subprocess.run(
        command, env=Cli(tmp_path).env, capture_output=True, text=True, check=True
    )

    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "typer" in imported
    assert imported & unwanted == set()
