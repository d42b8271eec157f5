"""Running the `check` commands on a copy, until their formatters have nothing left to do."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

from nightcrew.core.limits.demand import Demand
from nightcrew.core.planning.plans import CHECK_PASSES
from nightcrew.core.state.pins import Pins
from nightcrew.core.text import decode_output, encodable, listed
from nightcrew.core.values import GitId
from nightcrew.workspace.git.command import nul_joined
from nightcrew.workspace.workspace import Workspace

_OWN = "nightcrew-changed"
# pre-commit and `git ls-files` see only the files that git's index has.
_STAGE = f'git update-index --add --remove --replace -z --stdin < "$TMPDIR/{_OWN}"'


@dataclass(frozen=True)
class CheckRun:
    """How a command ended in the last pass, before it is judged."""

    command: str
    code: int | None
    ending: str
    output: str
    rewrote: list[str]
    """The files outside the change that it rewrote, in any pass."""
    has_failed: bool
    """In any pass."""


@dataclass(frozen=True)
class Checked:
    runs: list[CheckRun]
    tree: GitId
    """All the files as the commands left them."""
    rewritten: list[str]
    """Those of the change that differ there."""
    demand: Demand


def run_checks(pins: Pins, workspace: Workspace, own: Collection[str], limit: float) -> Checked:
    """`own` are the files of the change. A formatter may fail once, because it rewrote a file."""
    git, own, runs = workspace.git, set(own), dict[str, CheckRun]()
    start = tree = workspace.marker.index.tree
    demand = Demand()
    files = cache(lambda: set(git.files_of(start)))
    (workspace.path / "tmp" / _OWN).unlink(missing_ok=True)  # `setup` may have left a link there.
    (workspace.path / "tmp" / _OWN).write_bytes(nul_joined(sorted(own)))

    def rewritten(old: GitId, new: GitId) -> set[str]:
        """A cache that one pass made and the next updates is no file of the project."""
        return set() if old == new else {*git.changed(old, new, "M")} & files()

    for passes_left in reversed(range(CHECK_PASSES)):
        if own:
            workspace.bash(_STAGE, limit)
        began = tree
        for command in dict.fromkeys(pins.settings.check):
            finished = workspace.bash(pins.in_workdir(command), limit)
            demand = demand.then(finished.demand)
            wrote, earlier = rewritten(tree, tree := workspace.take()), runs.get(command)
            others = {*map(encodable, wrote - own), *(earlier.rewrote if earlier else ())}
            runs[command] = run = CheckRun(
                command=command,
                code=finished.end if isinstance(finished.end, int) else None,
                ending=finished.ending,
                output=workspace.relative(decode_output(finished.output)),
                rewrote=sorted(others),
                has_failed=finished.end != 0 or bool(earlier and earlier.has_failed),
            )
            if not passes_left and (restless := sorted(wrote & own)):
                ending = f"rewrites {listed(restless)} every time that it runs"
                runs[command] = replace(run, code=None, ending=ending)
        changed, passed = rewritten(began, tree), all(run.code == 0 for run in runs.values())
        if not changed or (passed and changed.isdisjoint(own)):
            break
    return Checked(list(runs.values()), tree, sorted(rewritten(start, tree) & own), demand)
