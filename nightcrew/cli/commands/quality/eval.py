"""Score a model and its prompts on tasks with hidden tests, and compare with the baseline.

The tasks run in a temporary home. Exits 1 if the pass rate is below the file's `floor`, and 3 if
some tasks could not be measured.
"""

import os
from datetime import date
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from nightcrew.cli.arguments import Json
from nightcrew.cli.begin_run import warn_about_models
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import exit_on_signals, print_json, say, show, warn
from nightcrew.core.errors import BadInput
from nightcrew.core.text import count
from nightcrew.eval.baselines import baseline_path, read_scores, store_score
from nightcrew.eval.cases import Case, pin_cases, with_own_repository
from nightcrew.eval.file import read_eval_file
from nightcrew.eval.report import notice, page
from nightcrew.eval.results import EXIT_CODES, Evaluation, Score, compare, score_of
from nightcrew.eval.runner import EvalRunner, try_on_base
from nightcrew.eval.scratch import open_scratch
from nightcrew.host.home import Home
from nightcrew.host.notifications import send


def command(
    file: Annotated[Path, Argument(metavar="FILE", help="The eval's tasks, as TOML or JSON.")],
    check: Annotated[
        bool, Option("--check", help="Only check the file and its hidden tests. Calls no model.")
    ] = False,
    update: Annotated[
        bool, Option("--update-baseline", help="Save the score as the baseline, if it passes.")
    ] = False,
    keep: Annotated[bool, Option("--keep", help="Keep the runs, even if all pass.")] = False,
    as_json: Json = False,
) -> None:
    if check and (update or keep):
        raise BadInput("--check runs no task, so it cannot go with --update-baseline or --keep.")
    spec = read_eval_file(file)
    cases, stored = pin_cases(spec, file, os.environ), read_scores(baseline_path(file))
    pins = cases[0].pins
    exit_on_signals()
    with open_scratch(pins.variables) as scratch:
        cases = _prepare(file, cases, scratch.folder)
        if check:
            say(f"{count(len(cases), 'eval task')}, with hidden tests that fail as they should.")
            if as_json:
                print_json({"tasks": [{"id": c.id, "fingerprint": c.fingerprint} for c in cases]})
            return
        say(f"Running them. To watch: NIGHTCREW_HOME={scratch.home} nightcrew status", "dim")
        results = EvalRunner(Session(), cases, lambda r: say(f"{r.id}: {r.outcome}.")).results()
        scratch.keep = keep or any(result.outcome != "passed" for result in results)
    found = compare(score_of(pins, results, date.today()), results, spec.floor, stored)
    found = found.but(home=str(scratch.home) if scratch.keep else None)
    if update or found.baseline is None:
        found = found.but(baseline_written=_write_baseline(baseline_path(file), stored, found))
    if spec.notify and found.verdict != "passed":
        _notify(spec.notify.urls_env, file, found)
    print_json(found) if as_json else show(page(found))
    if update and found.verdict == "passed" and not found.baseline_written:
        raise Exit(2)
    raise Exit(EXIT_CODES[found.verdict])


def _prepare(file: Path, cases: list[Case], scratch: Path) -> list[Case]:
    """Copy each task's repository. All mistakes are reported before anything is spent."""
    pins, home, mistakes = cases[0].pins, Home.from_environment(), []
    warn_about_models(pins)
    if not pins.settings.sandbox.isolated:
        say("There is no sandbox: agents can do all that you can, and find hidden tests.", "red")
    copies = [
        with_own_repository(case, scratch / "repositories" / case.id, os.environ) for case in cases
    ]
    for case in copies:
        say(f"{case.id}: running its hidden tests on {case.pins.commit[:10]}.", "dim")
        if mistake := try_on_base(home, case, warn):
            mistakes.append(f"{file}, task `{case.id}`: {mistake}")
    if mistakes:
        raise BadInput("\n".join(mistakes))
    return copies


def _write_baseline(path: Path, stored: tuple[Score, ...], found: Evaluation) -> bool:
    if found.verdict != "passed":
        warn("No baseline is written, since the eval is incomplete or below its floor.")
        return False
    try:
        store_score(path, stored, found.score)
    except OSError as error:  # The results were paid for, so they must still be shown.
        say(f"Cannot write {path}: {error.strerror}.", "red")
        return False
    say(f"This is now the baseline, in {path}. Commit it.")
    return True


def _notify(urls_env: str, file: Path, found: Evaluation) -> None:
    what = "is below its floor" if found.verdict == "below-floor" else "could not be measured"
    if error := send(urls_env, os.environ, f"nightcrew: {file.name} {what}", notice(found)):
        say(error, "red")
