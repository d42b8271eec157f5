"""Which changed files go into a snapshot. The coder is told of any of its own that do not."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from nightcrew.core.values import GitId
from nightcrew.workspace.files import Files
from nightcrew.workspace.git.command import Git, nul_split
from nightcrew.workspace.snapshots.artefacts import Artefacts

MAX_FILE_BYTES = 20 * 2**20
MAX_STEP_BYTES = 200 * 2**20
MAX_STEP_FILES = 20_000
UNREADABLE = "it cannot be read"


@dataclass
class Moves:
    """Recognises a file that was moved, by its content. Storing that again takes no space."""

    git: Git
    trees: Collection[GitId]
    gone: Collection[str]

    def holds(self, path: str) -> bool:
        files = Files(self.git.cwd)
        sources = self._by_size.get(files.size(path))
        if not sources:
            return False
        name = PurePosixPath(path)
        # Neither a backup such as `app.py.bak` nor any empty file has moved from anywhere.
        return any(
            name.suffix == source.suffix if files.size(path) else name.name == source.name
            for source in sources.get(files.blob_id(path, like=next(iter(sources))), ())
        )

    @cached_property
    def _by_size(self) -> dict[int, dict[GitId, list[PurePosixPath]]]:
        found: dict[int, dict[GitId, list[PurePosixPath]]] = {}
        for tree in self.trees if self.gone else ():
            for entry in nul_split(self.git("ls-tree", "-r", "-z", "--long", tree)):
                about, _, path = entry.partition("\t")
                if path in self.gone:
                    _, _, id, size = about.split()
                    found.setdefault(int(size), {}).setdefault(id, []).append(PurePosixPath(path))
        return found


@dataclass
class Selection:
    git: Git
    artefacts: Artefacts
    moves: Moves
    taken: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each."""
    _files_left: int = field(default_factory=lambda: MAX_STEP_FILES)
    _bytes_left: int = field(default_factory=lambda: MAX_STEP_BYTES)

    def choose(self, tracked: Collection[str], staged: Collection[str], new: Iterable[str]) -> None:
        paths = {*tracked, *staged, *(p for p in new if not self.artefacts.is_certain(p))}
        # Edits and small folders first, so that a flood of generated files cannot crowd them out.
        per_folder = Counter(path.partition("/")[0] for path in paths)
        for path in sorted(
            paths,
            key=lambda p: (p not in tracked, per_folder[p.partition("/")[0]], p.count("/"), p),
        ):
            why = self._over_a_limit(path)
            if not why and path not in tracked:
                why = self._just_built(path) or (
                    None if path in staged else self.artefacts.why_suspect(path)
                )
            if not why:
                self._files_left -= 1
                self._bytes_left -= self._files.size(path)
            if why and not self.moves.holds(path):
                self.left_out[path] = why
            else:
                self.taken.append(path)

    def _over_a_limit(self, path: str) -> str | None:
        if (found := self._files.stat(path)) is None:
            return UNREADABLE
        if found.st_size > MAX_FILE_BYTES:
            return f"over {MAX_FILE_BYTES // 2**20} MB"
        if not self._files_left or found.st_size > self._bytes_left:
            return "too much was added at once"
        return None

    def _just_built(self, path: str) -> str | None:
        """A program that git already has was copied, not built."""
        if not self._files.is_compiled_program(path):
            return None
        id = self.git.line("hash-object", "--no-filters", "--", path)
        return "a compiled program" if self.git.ask("cat-file", "-e", id) is None else None

    @cached_property
    def _files(self) -> Files:
        return Files(self.git.cwd)
