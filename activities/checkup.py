"""`doctor`'s checks of the worker's machine. They use what a run uses, and journal nothing."""

import asyncio
import importlib.util
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping

from temporalio import activity

from activities.context import context
from activities.job import recipe_for, workspaces_folder
from activities.suite import run_suite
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
from nightcrew.core.errors import BadInput, Problem
from nightcrew.core.pins import Pins
from nightcrew.core.scrutiny.junit import Trial, having
from nightcrew.core.text import decode_output, listed
from nightcrew.host.awake import awake
from nightcrew.host.files import remove_tree
from nightcrew.intake import hosting, opening, preflight
from nightcrew.workspace.building import SetupFailed
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.git import GitError
from nightcrew.workspace.mirror import Mirror
from nightcrew.workspace.repository import Repository
from nightcrew.workspace.secrets import secrets_of

_SHOWN_LINES, _SHOWN_CHARACTERS = 20, 3_000


@activity.defn
async def check_machine(checkup: Checkup) -> Findings:
    return await asyncio.to_thread(lambda: found(*_check_machine(checkup)))


@activity.defn
async def check_github(checkup: Checkup) -> Findings:
    return found(await asyncio.to_thread(_check_github, checkup))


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


def _check_github(checkup: Checkup) -> Check:
    github = checkup.pins.settings.github
    try:
        troubles = hosting.check_github(checkup.pins, context().variables(checkup.id))
    except Problem as problem:
        fix = f"{github.token_env} must hold a token that may write pull requests there."
        return failed("github", f"{github.repository}: {problem}", fix)
    if troubles:
        return failed("github", " ".join(troubles), "Check `github.api_url`, or try again later.")
    return passed("github", f"{github.token_env} can read {github.repository}.")


async def _in_thread(
    check: Callable[[Checkup, threading.Event], Check], checkup: Checkup
) -> Findings:
    """When it is cancelled, its command is killed and waited for, so that its folder can go."""
    halt = threading.Event()
    thread = asyncio.ensure_future(asyncio.to_thread(check, checkup, halt))
    try:
        return found(await asyncio.shield(thread))
    except asyncio.CancelledError:
        halt.set()
        await asyncio.gather(thread, return_exceptions=True)
        raise


def _workspaces(checkup: Checkup, halt: threading.Event) -> Workspaces:
    pins, variables = checkup.pins, context().variables(checkup.id)
    public = {name: value for name, value in variables.items() if name not in pins.variables}
    mirror = Mirror.fetch(context().home, Repository(pins.settings.repo, public), pins.commit, halt)
    recipe = recipe_for(pins, variables, mirror)
    return Workspaces(workspaces_folder(checkup.id), "doctor", recipe, halt)


def _check_setup(checkup: Checkup, halt: threading.Event) -> Check:
    started = awake()
    try:
        with _workspaces(checkup, halt).open("test", None, list) as workspace:
            took, absent = format_duration(awake() - started), workspace.marker.absent
    except SetupFailed as error:
        finished, output = error.finished, decode_output(error.finished.output)
        fix = fix_for_setup(output, finished.end == "timed_out")
        return failed("setup", f"It {finished.ending}.", fix, _end_of(output))
    except BadInput as error:
        return failed("setup", str(error), "Mend that setting, or supply what it names.")
    except (GitError, Problem) as error:
        fix = "Check that the worker can read `repo`, and every path that the settings name."
        return failed("setup", f"No workspace can be made: {error}", fix)
    if absent:
        fix = "In your checkout, run `git submodule update --init --recursive` or `git lfs pull`."
        return warning("setup", f"Workspaces lack {listed(absent)}.", fix)
    return passed("setup", f"It took {took}." if checkup.pins.settings.setup else "There is none.")


def _check_tests(checkup: Checkup, halt: threading.Event) -> Check:
    pins, settings = checkup.pins, checkup.pins.settings
    with _workspaces(checkup, halt).open("test", None, list) as workspace:
        started, limit = awake(), max(settings.timeouts.test)
        finished, outcomes = run_suite(workspace, settings.test, limit, settings.tests.junit)
    base, output = f"{pins.base} at {pins.commit[:10]}", decode_output(finished.output)
    trial = Trial(finished.end if isinstance(finished.end, int) else None, outcomes)
    if not trial.passes(base=trial):  # Against itself, every failure that it names is known.
        fix = fix_for_tests(output, finished.end == "timed_out", settings.tests.junit is not None)
        return failed("tests", f"On {base}, `test` {finished.ending}.", fix, _end_of(output))
    if settings.tests.junit and outcomes is None:
        what = f"They pass, but leave no JUnit report at {settings.tests.junit}."
        return warning("tests", what, "Have `test` write it there, or mend `tests.junit`.")
    if known := having(outcomes, "failed"):
        names = secrets_of(pins, context().variables(checkup.id)).redact(listed(known))
        what = f"On {base}, {len(known):,} of {len(outcomes or {}):,} fail: {names}."
        fix = "A run counts only new failures. If these pass for you, see what the sandbox lacks."
        return warning("tests", what, fix).but(output=_end_of(output))
    how_many = f"{len(having(outcomes, 'passed')):,}" if outcomes else "They"
    return passed("tests", f"{how_many} pass on {base}, in {format_duration(awake() - started)}.")


def _end_of(output: str) -> str | None:
    return "\n".join(output[-_SHOWN_CHARACTERS:].strip().split("\n")[-_SHOWN_LINES:]) or None
