"""A map of a repository: the files and folders that hold the most code, as far as they fit."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nightcrew.core.manifests import is_manifest
from nightcrew.core.test_integrity.canary import is_code
from nightcrew.core.text import count, one_line

_FEW = 30
"""Up to this many files, all are listed."""
_LEAST_WEIGHT = 0.25
_IN_PROJECT = 200
_FOLDER = 4
"""A folder's name says more than a file's, so it counts for this many times its files."""
_MINOR = re.compile(
    r"(?i)(^|/)(\.[^/]+|docs?|examples?|samples?|vendor(ed)?|third[_-]party|node_modules|dist"
    r"|fixtures?|testdata|__snapshots__|migrations|locales?|generated|bench\w*)/"
)
_TESTS = re.compile(r"(?i)(^|/)(tests?|specs?|__tests__)/|(^|/)test_|[._](test|spec)\.")
_LANDMARKS = re.compile(r"(?i)(readme|contributing|change(s|log)|news|makefile)(\.\w+)?")


@dataclass
class _Entry:
    path: str
    """A folder's ends in a slash, and the top's is empty."""
    inside: dict[str, "_Entry"] = field(default_factory=dict)
    files: int = 0
    weight: float = 0

    def entries(self) -> Iterator["_Entry"]:
        """A chain such as `src/main/java/` is one of them."""
        for entry in self.inside.values():
            while len(entry.inside) == 1 and (only := next(iter(entry.inside.values()))).inside:
                entry = only
            yield entry

    def name_in(self, folder: "_Entry") -> str:
        name = _quoted(self.path.removeprefix(folder.path))
        return f"{name}({self.files})" if self.inside else name


def repository_map(paths: Sequence[str], project: str = "") -> str:
    """About 2,000 characters at most for 100 files, and 4,000 for 50,000.

    `project` is the folder of a monorepo that the work is for.
    """
    room = 2_000 + 750 * math.log10(max(len(paths), 100) / 100)
    shown: defaultdict[str, list[_Entry]] = defaultdict(list)
    top = _tree(paths, project)
    for folder, entry in _by_weight(top, 0 if len(paths) <= _FEW else _LEAST_WEIGHT):
        room -= len(entry.name_in(folder)) + 1 + (not shown[folder.path]) * (len(folder.path) + 8)
        if room < 0:
            break
        shown[folder.path].append(entry)
    return "\n".join([f"The repository's {count(len(paths), 'file')}:", *_lines(top, shown)])


def _tree(paths: Sequence[str], project: str) -> _Entry:
    top, mostly_code = _Entry(""), sum(map(is_code, paths)) > len(paths) / 4
    for path in paths:
        weight = 1 if is_code(path) else 0.1 if mostly_code else 0.3
        weight *= 0.001 if _MINOR.search(path) else 0.3 if _TESTS.search(path) else 1
        weight *= _IN_PROJECT if path.startswith(f"{project}/") else 1
        entry = top
        for name in re.findall(r"[^/]+/?", path):
            if name not in entry.inside:
                entry.inside[name] = _Entry(entry.path + name)
            entry = entry.inside[name]
            entry.files += 1
            entry.weight += weight * (_FOLDER if name.endswith("/") else 1)
    for name, entry in top.inside.items():  # What a person would look at first.
        if is_manifest(name, "") or _LANDMARKS.fullmatch(name):
            entry.weight = len(paths)
        elif entry.inside:
            entry.weight = 3 * entry.weight + len(paths) / 100
        elif not name.startswith("."):
            entry.weight = entry.weight if is_code(name) else _LEAST_WEIGHT
    return top


def _by_weight(top: _Entry, least: float) -> Iterator[tuple[_Entry, _Entry]]:
    """Each entry with its folder, which has come before it."""
    ahead: list[tuple[float, int, str, _Entry, _Entry]] = []
    folder = top
    while True:
        for entry in folder.entries():
            if entry.weight >= least:
                rank = (-entry.weight, entry.path.count("/"), entry.path)
                heapq.heappush(ahead, (*rank, folder, entry))
        if not ahead:
            return
        outer, folder = heapq.heappop(ahead)[3:]
        yield outer, folder


def _lines(folder: _Entry, shown: defaultdict[str, list[_Entry]]) -> Iterator[str]:
    entries = sorted(shown[folder.path], key=lambda entry: entry.path)
    names = [entry.name_in(folder) for entry in entries if not shown[entry.path]]
    if names:
        names += [f"+{more:,} more"] if (more := len(folder.inside) - len(entries)) else []
        yield f"{_quoted(folder.path or './')}: {' '.join(names)}"
    for entry in entries:
        yield from _lines(entry, shown)


def _quoted(name: str) -> str:
    return f'"{line}"' if " " in (line := one_line(name, 200)) else line
