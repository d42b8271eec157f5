"""`doctor`'s checks of `setup`, the tests and the house rules, in a workspace like a run's."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import replace

from temporalio import activity

from activities.doctor.house_rules import try_checks, try_hook
from activities.runtime.operator_limits import resource_limits
from activities.runtime.this_worker import this_worker
from activities.step.context import workspaces_folder
from activities.testing.canary import Canary
from activities.testing.suite import Suite
from nightcrew.core.durations import format_duration
from nightcrew.core.errors import BadInput, Problem
from nightcrew.core.repository.guides import guide_files
from nightcrew.core.test_integrity.junit import having
from nightcrew.core.text import decode_output, listed
from nightcrew.doctor.findings import (
    Check,
    DoctorInput,
    Findings,
    end_of,
    failed,
    found,
    passed,
    warning,
)
from nightcrew.doctor.fixes import NO_TEST_RAN, fix_for_limit, fix_for_setup, fix_for_tests
from nightcrew.host.awake_clock import awake
from nightcrew.host.files import remove_tree
from nightcrew.service.recipes import recipe_in
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.git.texts import read_texts
from nightcrew.workspace.secrets import secrets_of
from nightcrew.workspace.setup.recipe import SetupFailed


@activity.defn(name="check_setup")
async def check_setup(doctor: DoctorInput) -> Findings:
    return await _in_thread(lambda cancel: [_check_setup(doctor, cancel)])


@activity.defn(name="check_tests")
async def check_tests(doctor: DoctorInput) -> Findings:
    def check(cancel: threading.Event) -> list[Check]:
        pins, workspaces = doctor.pins, _workspaces(doctor, cancel)
        tests = _check_tests(doctor, workspaces)
        return [tests, *try_checks(pins, workspaces), *try_hook(pins, workspaces)]

    return await _in_thread(check)


@activity.defn(name="end_checkup")
async def clean_up(id: str) -> None:
    await asyncio.to_thread(remove_tree, workspaces_folder(id))


async def _in_thread(check: Callable[[threading.Event], list[Check]]) -> Findings:
    """When it is cancelled, its command is killed and waited for, so that its folder can go."""
    cancel = threading.Event()
    thread = asyncio.ensure_future(asyncio.to_thread(check, cancel))
    try:
        return found(*await asyncio.shield(thread))
    except asyncio.CancelledError:
        cancel.set()
        await asyncio.gather(thread, return_exceptions=True)
        raise


def _workspaces(doctor: DoctorInput, cancel: threading.Event) -> Workspaces:
    pins, variables = doctor.pins, this_worker().variables(doctor.id)
    repository = Repository(pins.settings.repo, pins.without_secrets(variables))
    mirror = Mirror.fetch(this_worker().home, repository, pins.commit, cancel)
    recipe = recipe_in(this_worker().home, pins, variables, mirror, resource_limits())
    return Workspaces(workspaces_folder(doctor.id), "doctor", replace(recipe, anew=True), cancel)


def _check_setup(doctor: DoctorInput, cancel: threading.Event) -> Check:
    started = awake()
    try:
        with (workspaces := _workspaces(doctor, cancel)).open("test", None, list) as workspace:
            took, absent = format_duration(awake() - started), workspace.marker.absent
    except SetupFailed as error:
        finished, output = error.finished, decode_output(error.finished.output)
        fix = fix_for_limit(finished.ending) or fix_for_setup(output, finished.end == "timed_out")
        return failed("setup", f"It {finished.ending}.", fix, end_of(output))
    except BadInput as error:
        return failed("setup", str(error), "Correct that setting, or supply what it names.")
    except (GitError, Problem) as error:
        fix = "Check that the worker can read `repo`, and every path that the settings name."
        return failed("setup", f"No workspace can be made: {error}", fix)
    if absent:
        fix = "In your checkout, run `git submodule update --init --recursive` or `git lfs pull`."
        return warning("setup", f"Workspaces lack {listed(absent)}.", fix)
    if unread := _unreadable_guides(workspaces.recipe.mirror):
        fix = "Commit each as UTF-8 text of up to 1 MB, and link to nothing outside the repository."
        return warning("setup", f"Agents cannot be given {listed(unread)}.", fix)
    return passed("setup", f"It took {took}." if doctor.pins.settings.setup else "There is none.")


def _unreadable_guides(mirror: Mirror) -> list[str]:
    guides = guide_files(mirror.git.files_of(mirror.commit))
    return sorted({*guides} - read_texts(mirror.git, mirror.commit, guides).keys())


def _check_tests(doctor: DoctorInput, workspaces: Workspaces) -> Check:
    pins, settings = doctor.pins, doctor.pins.settings
    secrets = secrets_of(pins, this_worker().variables(doctor.id))
    suite = Suite(pins, pins.in_workdir(settings.test), secrets.redact)
    if suite.is_empty:
        return passed("tests", "There are none, so only the reviewer will judge a change.")
    with workspaces.open("test", None, list) as workspace:
        ran = suite.run(workspace, max(settings.timeouts.test))
    base, trial, tally = f"{pins.base} at {pins.commit[:10]}", ran.trial, ran.trial.tally
    if not trial.passes(base=trial):  # Against itself, every failure that it names is known.
        fix = fix_for_tests(ran.output, ran.timed_out, settings.tests.junit is not None)
        fix = NO_TEST_RAN if trial.ran_nothing else fix_for_limit(ran.ending) or fix
        return failed("tests", f"On {base}, `test` {ran.ending}.", fix, end_of(ran.output))
    if stale := Canary(suite, workspaces, ran).on_base():
        what, _, fix = stale.rpartition(". ")
        return failed("tests", f"{what}.", fix)
    if settings.tests.junit and trial.outcomes is None:
        what = f"They pass, but leave no JUnit report at {settings.tests.junit}."
        return warning("tests", what, "Have `test` write it there, or correct `tests.junit`.")
    skips = f" {tally.skipped:,} skipped." if tally and tally.skipped else ""
    if known := having(trial.outcomes, "failed"):
        what = f"On {base}, {len(known):,} of {len(trial.outcomes or {}):,} fail: {listed(known)}."
        fix = "A run counts only new failures. If these pass for you, see what the sandbox lacks."
        return warning("tests", what + skips, fix).but(output=end_of(ran.output))
    how_many = f"{tally.ran:,}" if tally and tally.ran else "They"
    return passed("tests", f"{how_many} pass on {base}, in {format_duration(ran.seconds)}.{skips}")
