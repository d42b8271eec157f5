"""`doctor`'s checks of the worker's machine. They use what a run uses, and journal nothing."""

import asyncio
import importlib.util
import os
import re
import socket
import threading
from collections.abc import Callable, Iterator, Mapping

from temporalio import activity

from activities.context import context
from activities.job import workspaces_folder
from nightcrew.core.checkup import (
    Check,
    Checkup,
    Findings,
    check_price,
    distinct_models,
    failed,
    fix_for_setup,
    fix_for_tests,
    found,
    passed,
    warning,
)
from nightcrew.core.durations import format_duration
from nightcrew.core.errors import Problem
from nightcrew.core.pins import Pins
from nightcrew.core.text import decode_output
from nightcrew.host.awake import awake
from nightcrew.host.files import remove_tree
from nightcrew.intake import opening, preflight
from nightcrew.workspace.building import Recipe, SetupFailed
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.git import GitError
from nightcrew.workspace.mirror import Mirror
from nightcrew.workspace.processes import Finished
from nightcrew.workspace.repository import Repository
from nightcrew.workspace.sandbox import Sandbox

_SHOWN_LINES, _SHOWN_CHARACTERS = 20, 3_000


@activity.defn
async def check_machine(checkup: Checkup) -> Findings:
    return await asyncio.to_thread(lambda: found(*_check_machine(checkup)))


@activity.defn
async def check_setup(checkup: Checkup) -> Findings:
    return await _in_thread(_check_setup, checkup)


@activity.defn
async def check_tests(checkup: Checkup) -> Findings:
    return await _in_thread(_check_tests, checkup)


@activity.defn
async def end_checkup(id: str) -> None:
    await asyncio.to_thread(remove_tree, workspaces_folder(id))


def _check_machine(checkup: Checkup) -> Iterator[Check]:
    pins, variables = checkup.pins, context().variables(checkup.id)
    if trouble := context().home.disk_trouble():
        yield failed("worker", trouble.partition(" Work waits")[0], "Make room.")
    else:
        yield passed("worker", f"Process {os.getpid()} on {socket.gethostname()} answers.")
    yield (sandbox := _check_sandbox(pins))
    if sandbox.status != "failed":
        for mistake in preflight.mistakes(pins, variables):
            yield (failed if mistake.certain else warning)("commands", mistake.what, mistake.fix)
    yield from _check_keys(pins, variables)
    yield from map(check_price, distinct_models(pins))


def _check_sandbox(pins: Pins) -> Check:
    try:
        opening.check_sandbox(pins)
    except Problem as problem:
        what, _, ways_on = str(problem).partition("Ways on: ")
        fix = ways_on[:1].upper() + ways_on[1:] or "Mend `sandbox.read`."
        return failed("sandbox", what.strip(), fix)
    if pins.settings.sandbox.kind == "none":
        what = "There is none: the agent's commands can do anything that you can."
        return warning("sandbox", what, 'Take out `kind = "none"`.')
    return passed("sandbox", "bubblewrap works.")


def _check_keys(pins: Pins, variables: Mapping[str, str]) -> Iterator[Check]:
    optional = {model.api_key_env for model in pins.all_models}
    optional -= {model.api_key_env for model in pins.all_models if model.needs_key}
    where = "in this shell" if context().embedded else "where the worker is started"
    for name in sorted(pins.variables - optional):
        if variables.get(name, "").strip():
            yield passed("key", f"{name} is set.")
        else:
            yield failed("key", f"{name} is not set.", f"Export it {where}.")
    if not pins.variables - optional:
        yield passed("key", "None is needed.")
    if pins.settings.notify and not importlib.util.find_spec("apprise"):
        fix = "Install nightcrew with its `notify` extra."
        yield failed("worker", "`notify` needs apprise.", fix)


async def _in_thread(check: Callable[[Checkup, Workspaces], Check], checkup: Checkup) -> Findings:
    """When it is cancelled, its command is killed and waited for, so that its folder can go."""
    halt = threading.Event()
    thread = asyncio.ensure_future(
        asyncio.to_thread(lambda: check(checkup, _workspaces(checkup, halt)))
    )
    try:
        return found(await asyncio.shield(thread))
    except asyncio.CancelledError:
        halt.set()
        await asyncio.gather(thread, return_exceptions=True)
        raise
    except (GitError, Problem) as error:
        fix = "Check that the worker can read `repo`, and every path that the settings name."
        return found(failed("setup", f"No workspace can be made: {error}", fix))


def _workspaces(checkup: Checkup, halt: threading.Event) -> Workspaces:
    pins, home, variables = checkup.pins, context().home, context().variables(checkup.id)
    settings = pins.settings
    public = {name: value for name, value in variables.items() if name not in pins.variables}
    mirror = Mirror.fetch(home, Repository(settings.repo, public), pins.commit, halt)
    sandbox = Sandbox(settings.sandbox, variables, home.path, mirror.objects)
    recipe = Recipe(mirror, sandbox, settings.setup, settings.timeouts.setup)
    return Workspaces(workspaces_folder(checkup.id), "doctor", recipe, halt)


def _check_setup(checkup: Checkup, workspaces: Workspaces) -> Check:
    started = awake()
    try:
        with workspaces.open("test", None, list):
            took = format_duration(awake() - started)
    except SetupFailed as error:
        finished = error.finished
        output = _output(checkup, finished)
        fix = fix_for_setup(output, finished.end == "timed_out")
        return failed("setup", f"It {finished.ending}.", fix, _end_of(output))
    return passed("setup", f"It took {took}." if checkup.pins.settings.setup else "There is none.")


def _check_tests(checkup: Checkup, workspaces: Workspaces) -> Check:
    pins = checkup.pins
    with workspaces.open("test", None, list) as workspace:
        started = awake()
        finished = workspace.bash(pins.settings.test, max(pins.settings.timeouts.test))
        took = format_duration(awake() - started)
    base = f"{pins.base} at {pins.commit[:10]}"
    if finished.end == 0:
        return passed("tests", f"They pass on {base}, in {took}.")
    output = _output(checkup, finished)
    fix = fix_for_tests(output, finished.end == "timed_out")
    return failed("tests", f"On {base}, `test` {finished.ending}.", fix, _end_of(output))


def _output(checkup: Checkup, finished: Finished) -> str:
    return re.sub(r"://[^/\s]+@", "://****@", decode_output(finished.output))


def _end_of(output: str) -> str | None:
    return "\n".join(output[-_SHOWN_CHARACTERS:].strip().split("\n")[-_SHOWN_LINES:]) or None
