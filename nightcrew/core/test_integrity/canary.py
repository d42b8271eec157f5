"""Breaking source files on purpose, to learn whether the tests see them."""

import re
from collections.abc import Collection, Iterable

from nightcrew.core.manifests import is_manifest
from nightcrew.core.test_integrity.layout import Layout

CANARY = "nightcrew canary"
# Where the language allows, it is valid code, so that a linter does not fail in the tests' place.
_BREAKS = {
    "py": f'raise RuntimeError("{CANARY}")',
    "rb": f'raise "{CANARY}"',
    **dict.fromkeys(["js", "mjs", "cjs", "jsx", "ts", "tsx"], f'throw new Error("{CANARY}");'),
    **dict.fromkeys(["c", "cc", "cpp", "go", "rs", "java", "kt", "cs", "swift"], f"{CANARY} )"),
}
_ENDS_ITSELF = re.compile(rb"(?m)^(?=if __name__ ==|(?:process\.|sys\.)?exit\(|raise SystemExit)")
_TOOLING = re.compile(r"(^|/)(\.[^/]+(/.*)?|[^/]*\.(config|d)\.\w+)$")
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")


def is_code(path: str) -> bool:
    return path.rpartition(".")[2] in _BREAKS


def sources_among(paths: Iterable[str], layout: Layout, setup: str | None) -> list[str]:
    """The code that tests are for, and not what builds, configures or runs it."""
    return [
        path
        for path in paths
        if is_code(path)
        and not (layout.kind(path) or is_manifest(path, setup or "") or _TOOLING.search(path))
    ]


def broken(path: str, content: bytes) -> bytes:
    """The file, failing as soon as it is loaded. All its text is still there."""
    before, *main = re.split(_ENDS_ITSELF, content, maxsplit=1)
    line = _BREAKS[path.rpartition(".")[2]].encode() + b"\n"
    gap = b"\n\n\n" if path.endswith(".py") else b"\n"
    return b"".join([before.rstrip() + gap if before.strip() else b"", line, *main])


def copies_among(
    imported: Iterable[str], sources: Collection[str], tracked: Collection[str], checkout: str
) -> list[str]:
    """The imported Python files that stand in for one of `sources`."""
    names = {name for source in sources for name in _module_paths(source, tracked)}
    return [
        path
        for path in imported
        if _INSTALLED.split(path)[-1] in names or path.removeprefix(f"{checkout}/") in sources
    ]


def with_lookalikes(
    sources: Iterable[str], made: Collection[str], tracked: Collection[str]
) -> list[str]:
    """The sources of which `setup` may have installed or built a copy, to judge by the names."""
    installed = {_INSTALLED.split(path)[-1] for path in made if _INSTALLED.search(path)}
    built = {_stem(path) for path in made if not re.search(r"-packages/|node_modules/", path)}
    return [
        source
        for source in sources
        if _stem(source) in built or not installed.isdisjoint(_module_paths(source, tracked))
    ]


def _module_paths(source: str, tracked: Collection[str]) -> list[str]:
    """A module's name starts at its outermost package, or at any folder above that."""
    parts = source.split("/")
    tops = (n for n in range(len(parts)) if "/".join([*parts[:n], "__init__.py"]) not in tracked)
    return ["/".join(parts[n:]) for n in tops]


def _stem(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[0]
