"""The baseline file: the last accepted score for each set of models and version of the prompts."""

from collections.abc import Sequence
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.core.validation import validate
from nightcrew.core.values import Value
from nightcrew.eval.results import Score
from nightcrew.host.files import write_atomically
from nightcrew.intake.documents import read_document

VERSION = 1
_KEPT = 10


class _BaselineFile(Value):
    v: int
    scores: tuple[Score, ...]
    """Oldest first."""


def baseline_path(eval_file: Path) -> Path:
    return eval_file.with_name(f"{eval_file.stem}.baseline.json")


def read_scores(path: Path) -> tuple[Score, ...]:
    if not path.exists():
        return ()
    try:
        document = read_document(path)
        if document.get("v", VERSION) != VERSION:
            raise BadInput(f"{path} is not of version {VERSION}. A newer nightcrew may read it.")
        return validate(_BaselineFile, document, str(path)).scores
    except BadInput as error:
        raise BadInput(f"{error}\nRestore the baseline, or delete it to start over.") from None


def store_score(path: Path, stored: Sequence[Score], score: Score) -> None:
    """Scripted scores are counted apart, so that they never push out those of real models."""
    others = [s for s in stored if (s.models, s.prompts) != (score.models, score.prompts)]
    apart = [s for s in others if s.scripted != score.scripted]
    alike = [s for s in (*others, score) if s.scripted == score.scripted]
    content = _BaselineFile(v=VERSION, scores=(*apart, *alike[-_KEPT:]))
    write_atomically(path, content.model_dump_json(indent=2) + "\n")
    path.chmod(0o644)
