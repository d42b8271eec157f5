"""`doctor`'s trial of `setup` and the tests, in a workspace such as a run has."""

import asyncio
import threading
from collections.abc import Callable

from temporalio import activity

from activities.context import context
from activities.job import workspaces_folder
from activities.suite import run_suite
from nightcrew.core.checkup import (
    Check,
    Checkup,
    Findings,
    failed,
    fix_for_setup,
    fix_for_tests,
    found,
    passed,
    warning,
)
from nightcrew.core.durations import format_duration
from nightcrew.core.errors import BadInput, Problem
from nightcrew.core.scrutiny.junit import Trial, having
from nightcrew.core.text import decode_output, listed
from nightcrew.host.awake import awake
from nightcrew.host.files import remove_tree
from nightcrew.service.recipes import recipe_in
from nightcrew.workspace.building import SetupFailed
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.git import GitError
from nightcrew.workspace.mirror import Mirror
from nightcrew.workspace.repository import Repository
from nightcrew.workspace.secrets import secrets_of

_SHOWN_LINES, _SHOWN_CHARACTERS = 20, 3_000


@activity.defn
async def check_setup(checkup: Checkup) -> Findings:
    return await _in_thread(_check_setup, checkup)


@activity.defn
async def check_tests(checkup: Checkup) -> Findings:
    return await _in_thread(_check_tests, checkup)


@activity.defn
async def end_checkup(id: str) -> None:
    await asyncio.to_thread(remove_tree, workspaces_folder(id))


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
    repository = Repository(pins.settings.repo, pins.without_secrets(variables))
    mirror = Mirror.fetch(context().home, repository, pins.commit, halt)
    recipe = recipe_in(context().home, pins, variables, mirror)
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
