"""The command that measures a model and its prompts on golden tasks."""

import os
import signal
import sys
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from nightcrew.cli.arguments import Json
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.core.errors import BadInput
from nightcrew.core.text import count

if TYPE_CHECKING:
    from nightcrew.eval.cases import Case
    from nightcrew.eval.results import Evaluation, Score, TaskResult


def evaluate(
    file: Annotated[Path, Argument(metavar="FILE", help="The golden tasks, as TOML or JSON.")],
    check: Annotated[
        bool, Option("--check", help="Only try the file and its hidden tests. It calls no model.")
    ] = False,
    update: Annotated[
        bool, Option("--update-baseline", help="Make this the baseline, if it meets the floor.")
    ] = False,
    keep: Annotated[bool, Option("--keep", help="Keep the runs, even if all pass.")] = False,
    as_json: Json = False,
) -> None:
    """Run golden tasks in a scratch home, against a baseline. Exit 1 below the floor."""
    from nightcrew.cli.session import Session
    from nightcrew.eval.baselines import baseline_path, read_scores
    from nightcrew.eval.cases import pin_cases
    from nightcrew.eval.file import read_eval_file
    from nightcrew.eval.report import page
    from nightcrew.eval.results import EXIT_CODES, compare, score_of
    from nightcrew.eval.runner import EvalRunner
    from nightcrew.eval.scratch import open_scratch

    if check and (update or keep):
        raise BadInput("--check runs no task, so it has no baseline to update, nor runs to keep.")
    golden = read_eval_file(file)
    cases, stored = pin_cases(golden, file, os.environ), read_scores(baseline_path(file))
    pins = cases[0].pins
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with open_scratch(pins.variables) as scratch:
        cases = _prepared(file, cases, scratch.folder)
        if check:
            say(f"{count(len(cases), 'golden task')}, with hidden tests that fail as they should.")
            if as_json:
                print_json({"tasks": [{"id": c.id, "fingerprint": c.fingerprint} for c in cases]})
            return
        say(f"Running them. To look on: NIGHTCREW_HOME={scratch.home} nightcrew status", "dim")
        results = EvalRunner(Session(), cases, _tell).results()
        scratch.keep = keep or any(result.outcome != "passed" for result in results)
    found = compare(score_of(pins, results, date.today()), results, golden.floor, stored)
    found = found.but(home=str(scratch.home) if scratch.keep else None)
    if update or found.baseline is None:
        found = found.but(baseline_written=_store(baseline_path(file), stored, found))
    if golden.notify and found.verdict != "passed":
        _notify(golden.notify.urls_env, file, found)
    print_json(found) if as_json else show(page(found))
    if update and found.verdict == "passed" and not found.baseline_written:
        raise Exit(2)
    raise Exit(EXIT_CODES[found.verdict])


def _prepared(file: Path, cases: "list[Case]", scratch: Path) -> "list[Case]":
    """Each on its own copy. Mistakes in the tasks are all reported before anything is spent."""
    from nightcrew.core.models.aliases import alias_warnings
    from nightcrew.eval.cases import with_own_repository
    from nightcrew.eval.runner import try_on_base
    from nightcrew.host.home import Home

    pins, home, mistakes = cases[0].pins, Home.from_environment(), []
    if pins.scripted:
        say("The model is scripted: it gives fixed replies, and is not a real model.", "yellow")
    if pins.settings.sandbox.kind == "none":
        say(
            "There is no sandbox: the agents can do all that you can, and find hidden tests.", "red"
        )
    for warning in alias_warnings(pins):
        say(warning, "yellow")
    apart = [
        with_own_repository(case, scratch / "repositories" / case.id, os.environ) for case in cases
    ]
    for case in apart:
        say(f"{case.id}: trying its hidden tests on {case.pins.commit[:10]}.", "dim")
        if mistake := try_on_base(home, case, lambda warning: say(warning, "yellow")):
            mistakes.append(f"{file}, task `{case.id}`: {mistake}")
    if mistakes:
        raise BadInput("\n".join(mistakes))
    return apart


def _tell(result: "TaskResult") -> None:
    say(f"{result.id}: {result.outcome}.")


def _store(path: Path, stored: "tuple[Score, ...]", found: "Evaluation") -> bool:
    from nightcrew.eval.baselines import store_score

    if found.verdict != "passed":
        say("No baseline is written: that takes a complete eval that meets the floor.", "yellow")
        return False
    try:
        store_score(path, stored, found.score)
    except OSError as error:  # The results were paid for, and are still to be shown.
        say(f"Cannot write {path}: {error.strerror}.", "red")
        return False
    say(f"This is now the baseline, in {path}. Commit it.")
    return True


def _notify(urls_env: str, file: Path, found: "Evaluation") -> None:
    from nightcrew.eval.report import notice
    from nightcrew.host.notifications import send

    what = "is below its floor" if found.verdict == "below-floor" else "could not be measured"
    if error := send(urls_env, os.environ, f"nightcrew: {file.name} {what}", notice(found)):
        say(error, "red")
