"""The checks that are quick and free, so that a mistake shows before a run starts.

`run`, `eval` and schedules call `preflight`. `doctor` reports the same checks one by one.
"""

import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Settings
from nightcrew.core.state.pins import Pins
from nightcrew.doctor.findings import Check, failed, warning
from nightcrew.host.extras import has_extra, how_to_add
from nightcrew.host.files import locked
from nightcrew.host.home import Home
from nightcrew.host.platform.fixes import check_home, slow_repository
from nightcrew.host.programs import ripgrep
from nightcrew.host.subscriptions import check_subscription
from nightcrew.intake import forge_checks
from nightcrew.intake.projects import Project
from nightcrew.workspace.git.commits import try_signing
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.sandbox import processes
from nightcrew.workspace.sandbox.backend import FOLDERS, check_readable
from nightcrew.workspace.sandbox.environment import check_setup_secrets
from nightcrew.workspace.sandbox.registry import backend_for
from nightcrew.workspace.sandbox.sandbox import Sandbox
from nightcrew.workspace.setup.copied_files import read_copied

_PLAIN_START = re.compile(r"\s*(?:(?!PATH=)\w+=[\w./:,-]*[ \t]+)*([\w./+-]+)(?=$|[\s;&|])(?!\s*\()")
# A command that was pasted from a web page or a document may hold one.
_SPECIAL_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")
_LOOK_UP_LIMIT = 30


def preflight(pins: Pins, variables: Mapping[str, str]) -> list[str]:
    """Refuse what is sure to fail, and return a warning for each thing that is likely to.

    Run this where the work will run, with the variables that the worker will have.
    """
    check_home(Home.from_environment().path)
    check_sandbox(pins)
    check_keys(pins, variables)
    check_setup_secrets(pins.settings.sandbox, variables)
    read_copied(Repository(pins.settings.repo, variables).path, pins.settings.sandbox.copy_files)
    check_signing(pins, variables)
    checks = [*check_repository(pins), *check_commands(pins, variables)]
    if failures := [str(check) for check in checks if check.status == "failed"]:
        raise BadInput("\n".join(failures))
    return [*map(str, checks), *forge_checks.check_token(pins, variables)]


def check_sandbox(pins: Pins) -> None:
    """Run this where the work will run."""
    (backend := backend_for(pins.settings.sandbox)).check()
    check_readable(pins.settings.sandbox, Home.from_environment().path, backend.fixed_paths)
    ripgrep()  # A download needs the user's environment.


def check_repository(pins: Pins) -> Iterator[Check]:
    if (path := Repository(pins.settings.repo, {}).path) and (slow := slow_repository(path)):
        yield warning("worker", *slow)


def check_keys(pins: Pins, variables: Mapping[str, str]) -> None:
    for provider in pins.subscriptions:
        check_subscription(provider)
    for model in pins.all_models:
        if model.needs_key and not variables.get(str(model.api_key_env)):
            raise BadInput(
                f"{model.name} needs a key, and {model.api_key_env} is not set. Export it, or "
                "name another variable in `api_key_env`."
            )
        if unset := [name for _, name in model.headers_env if not variables.get(name)]:
            raise BadInput(f"`headers_env` of {model.name}: {unset[0]} is not set. Export it.")
    for name, server in pins.settings.mcp.items():
        if not has_extra("mcp"):
            raise BadInput(f"`mcp` needs the MCP SDK. {how_to_add('mcp')}")
        if unset := [variable for variable in server.variables if not variables.get(variable)]:
            raise BadInput(f"`mcp.{name}`: {unset[0]} is not set. Export it.")
    if notify := pins.settings.notify:
        if not has_extra("notify"):
            raise BadInput(f"`notify` needs apprise. {how_to_add('notify')}")
        if not variables.get(notify.urls_env):
            raise BadInput(f"`notify.urls_env`: {notify.urls_env} is not set. Export it.")


def check_signing(pins: Pins, variables: Mapping[str, str]) -> None:
    if pins.settings.commit.sign:
        repository = Repository(pins.settings.repo, pins.without_secrets(variables))
        try_signing(repository, pins.settings.commit, like=pins.commit)


def check_commands(pins: Pins, variables: Mapping[str, str]) -> Iterator[Check]:
    """What is wrong with the commands, as far as that shows without running them."""
    yield from special_spaces(pins.settings)
    repository = Repository(pins.settings.repo, variables)
    project = Project(repository.git, pins.commit) if repository.path else None
    for setting, program in _first_programs(pins):
        if "/" not in program or program.startswith("/"):
            if not _sandbox_finds(program, pins, variables):
                yield _missing(setting, program, variables)
        elif project and not _is_committed(f"./{pins.workdir}/{program}", project):
            yield warning(  # Writing it may be the task.
                "commands",
                f"{setting} starts with {program}, which is not in the base commit.",
                "Commit it, or have `setup` make it.",
            )


def special_spaces(settings: Settings) -> Iterator[Check]:
    """Only a warning, since one inside quotes may be intended."""
    commands = {"`setup`": settings.setup, "`test`": settings.test}
    commands |= {f"`test` of task `{task.id}`": task.test for task in settings.tasks}
    commands |= {f"`check[{n}]`": check for n, check in enumerate(settings.check)}
    for effect in settings.effects:
        own = {"run": effect.run, "query": effect.query, "undo": effect.undo}
        commands |= {f"`{key}` of effect `{effect.name}`": own[key] for key in own}
    for setting, command in commands.items():
        if found := _SPECIAL_SPACE.search(command or ""):
            yield warning(
                "commands",
                f"{setting} holds an invisible special space (U+{ord(found[0]):04X}) at character "
                f"{found.start() + 1}, which the shell takes for part of a word.",
                "Take it out, or type a plain space in its place.",
            )


def first_program(command: str) -> str | None:
    """The program that a shell command cannot do without, if that is easy to tell."""
    found, outer = _PLAIN_START.match(command), re.sub(r"\([^()]*\)", "", command.strip())
    return found[1] if found and not re.search(r"\|\||;|\n", outer) else None


def _first_programs(pins: Pins) -> Iterator[tuple[str, str]]:
    """What `setup` installs cannot be known without running it, which `doctor` does."""
    settings = pins.settings
    if settings.setup:
        commands = {settings.setup: "`setup`"}
    else:
        commands = {t.test: f"`test` of task `{t.id}`" for t in settings.tasks if t.test}
        if not all(task.test for task in settings.tasks):
            commands[settings.test] = "`test`"
        commands |= dict.fromkeys(settings.check, "`check`")
    programs = {first_program(command): setting for command, setting in commands.items()}
    return ((setting, program) for program, setting in programs.items() if program)


def _is_committed(program: str, project: Project) -> bool:
    """A path may lead through a link or a submodule, which git lists as a file."""
    path = Path(os.path.normpath(program))
    return project.has(*map(str, (path, *path.parents)))


def _missing(setting: str, program: str, variables: Mapping[str, str]) -> Check:
    if found := shutil.which(program, path=variables.get("PATH")):
        why = "which the sandbox hides"
        fix = f"Add {Path(found).resolve().parent} to `sandbox.read`."
    else:
        why = "which does not exist" if "/" in program else "which is not on PATH"
        fix = "Install it." if setting == "`setup`" else "Install it, or have `setup` do so."
    return failed("commands", f"{setting} needs `{program}`, {why}.", fix)


def _sandbox_finds(program: str, pins: Pins, variables: Mapping[str, str]) -> bool:
    """Asks a real sandbox with an empty workspace, so that builtins and links count."""
    files = backend_for(pins.settings.sandbox).fixed_paths.get("files")
    if "PATH" in pins.settings.sandbox.env or (files and program.startswith(files)):
        return True  # It may be among the workspace's own files.
    with tempfile.TemporaryDirectory() as scratch:
        empty = Path(scratch).resolve()
        for part in FOLDERS:
            (empty / part).mkdir()
        sandbox = Sandbox(pins.settings.sandbox, variables, Home.from_environment().path, empty)
        look_up = ["bash", "-c", 'command -v -- "$0" || exit 127', program]
        with locked(empty / "lock") as lock, sandbox.launch(empty, lock, look_up) as launch:
            return processes.run(launch, _LOOK_UP_LIMIT, threading.Event()).end != 127
