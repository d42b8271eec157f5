import os
import sys
from pathlib import Path
from typing import get_args

import pytest

from nightcrew.core.errors import Unavailable
from nightcrew.core.settings import SandboxSettings
from nightcrew.workspace.sandbox.registry import BACKENDS
from nightcrew.workspace.sandbox.sandbox import Sandbox
from tests.support.workspaces import TaskFiles, isolating_kinds, program, write

PRIVATE = "the user's private note"
FILES = "find . -type f ! -path '*/job/coder/*' ! -path '*/objects/*'"
"""Leaves out a command's own workspace and history, which srt shows where they lie."""
PYTHON = Path(sys.base_prefix, "bin/python3")
PATH = f"{PYTHON.parent}{os.pathsep}{os.environ['PATH']}"


def test_the_settings_and_the_registry_name_the_same_kinds():
    assert set(get_args(SandboxSettings.model_fields["kind"].annotation)) == set(BACKENDS)


def test_an_unknown_kind_counts_as_no_sandbox_and_runs_nothing(tmp_path):
    settings = SandboxSettings.model_construct(kind="unknown")

    assert not settings.isolated
    with pytest.raises(Unavailable, match="no sandbox `unknown`"):
        Sandbox(settings, {}, tmp_path, tmp_path).launch(tmp_path, 0, ["true"])


@isolating_kinds
def test_a_shown_folder_still_hides_the_home_and_the_journal_within_it(repo, tmp_path, kind):
    wide = tmp_path / "wide"
    for name in ("open", "user/note", "user/data/asked", "state/journal.db"):
        write(wide / name, "x")
    tool = program(wide / "user/.cargo/bin/greet", "echo hello")
    variables = {"HOME": str(wide / "user"), "PATH": f"{tool.parent}{os.pathsep}{PATH}"}
    read = (str(wide), str(wide / "user/data"))
    task_files = TaskFiles(repo, state=wide / "state", variables=variables, read=read, kind=kind)
    listing = task_files.bash(f"greet; cd {wide}; touch user/x 2>/dev/null; {FILES} | sort")
    assert listing.split() == ["hello", "./open", "./user/.cargo/bin/greet", "./user/data/asked"]


@isolating_kinds
def test_a_home_that_is_asked_for_is_shown_without_the_journal(repo, tmp_path, kind):
    user = write(tmp_path / "user/note", "x").parent
    write(user / "state/journal.db", "x")
    task_files = TaskFiles(
        repo, state=user / "state", variables={"HOME": str(user)}, read=(str(user),), kind=kind
    )
    assert task_files.bash(f"cd {user}; {FILES}") == "./note\n"


@isolating_kinds
def test_a_home_on_path_is_not_shown(repo, tmp_path, kind):
    note = write(tmp_path / "user/note", PRIVATE)
    (tmp_path / "bin").symlink_to(note.parent)
    path = os.pathsep.join([str(note.parent), str(tmp_path / "bin"), PATH])
    task_files = TaskFiles(repo, variables={"HOME": str(note.parent), "PATH": path}, kind=kind)
    assert task_files.attempt(f"cat {note} {tmp_path}/bin/note").output.count(b"No such file") == 2


@pytest.mark.parametrize(("path", "why"), [("/tmp", "would cover"), ("state", "never shown")])
def test_a_path_that_cannot_be_shown_is_refused(repo, tmp_path, path, why):
    with pytest.raises(Unavailable, match=why):
        TaskFiles(repo, read=(str(tmp_path / path),)).bash(":")
