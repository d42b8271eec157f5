"""A repository's guides for agents: which files they are, what they import, and where they hold."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from markdown_it import MarkdownIt

from nightcrew.core.text import clip

GUIDE_BYTES = 40_000
"""For a guide together with its imports."""
_NAMES = ("AGENTS.md", "CLAUDE.md")
_MOST_GUIDES = 1_000
_MOST_IMPORTS = 100
_HOPS = 5
_ROOM_FOR_NOTES = 500
_CODE_SPAN = re.compile(r"(?s)(?<!`)(`{1,3})(?!`).+?(?<!`)\1(?!`)")
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s#]){1,300})")

Read = Callable[[Collection[str]], Mapping[str, str]]
"""The text of those paths that are text files in the repository."""


def guide_files(paths: Iterable[str]) -> list[str]:
    named = (path for path in paths if posixpath.basename(path) in _NAMES)
    return sorted(named, key=lambda path: (path.count("/"), path))[:_MOST_GUIDES]


def load_guides(paths: Iterable[str], read: Read) -> dict[str, str]:
    """One for each folder that has any, with its imports, by path."""
    texts = dict(read(found := guide_files(paths)))
    by_folder = {posixpath.dirname(p): p for p in reversed(found) if texts.get(p, "").strip()}
    imports: dict[str, list[str]] = {}
    ahead = set(by_folder.values())
    for _ in range(_HOPS):
        imports |= {path: list(_imported(path, texts[path]))[:_MOST_IMPORTS] for path in ahead}
        wanted = {target for path in ahead for target in imports[path]} - imports.keys()
        texts |= read(wanted - texts.keys())
        ahead = wanted & texts.keys()
    return {path: _with_imports(path, texts, imports) for path in sorted(by_folder.values())}


def governing(guides: Iterable[str], paths: Iterable[str]) -> list[str]:
    """The guides that hold for any of these files or folders, the outermost first."""
    folders = {""}
    for path in paths:
        while path not in folders:
            folders.add(path)
            path = path.rpartition("/")[0]
    held = (guide for guide in guides if posixpath.dirname(guide) in folders)
    return sorted(held, key=lambda guide: (guide.count("/"), guide))


def fitting(guides: Mapping[str, str], paths: list[str], room: int) -> dict[str, str]:
    """Their texts. The nearest come first for room, and one that finds none is left empty."""
    texts = {}
    for path in reversed(paths):
        texts[path] = clip(guides[path], room) if room > min(len(guides[path]), 1_000) else ""
        room -= len(texts[path])
    return {path: texts[path] for path in paths}


def _imported(path: str, text: str) -> Iterator[str]:
    """Each `@path` outside code, relative to the file, unless it leads out of the repository."""
    for token in MarkdownIt().disable("inline").parse(text[:GUIDE_BYTES]):
        prose = _CODE_SPAN.sub("", token.content) if token.type == "inline" else ""
        for written in _IMPORT.findall(prose):
            name = written.replace("\\ ", " ").rstrip(".,;:!?)*\"'")
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
            if not name.startswith("~") and target.split("/")[0] not in ("", ".", ".."):
                yield target


def _with_imports(guide: str, texts: Mapping[str, str], imports: Mapping[str, list[str]]) -> str:
    whole, order = clip(texts[guide].strip(), GUIDE_BYTES), [guide]
    for path in order:
        for target in imports.get(path, ()):
            if target in texts and target not in order and len(order) <= _MOST_IMPORTS:
                order.append(target)
                part = f"\n\n[{target}]\n{texts[target].strip()}"
                fits = len(f"{whole}{part}".encode()) <= GUIDE_BYTES - _ROOM_FOR_NOTES
                whole += part if fits else f"\n\n[{target} is too long to show here.]"
    return whole
