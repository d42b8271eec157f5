"""Breaking source files on purpose, to learn whether the tests see them."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from nightcrew.core.manifests import is_manifest
from nightcrew.core.scrutiny.layout import Layout

CANARY = "nightcrew canary"
# Where the language allows, it is valid code, so that a linter does not fail in the tests' place.
_BREAKS = {
    "py": f'raise RuntimeError("{CANARY}")',
    "rb": f'raise "{CANARY}"',
    **dict.fromkeys(["js", "mjs", "cjs", "jsx", "ts", "tsx"], f'throw new Error("{CANARY}");'),
    **dict.fromkeys(["c", "cc", "cpp", "go", "rs", "java", "kt", "cs", "swift"], f"{CANARY} )"),
}
_TOOLING = re.compile(r"(^|/)(\.[^/]+(/.*)?|[^/]*\.(config|d)\.\w+)$")
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")


def sources_among(paths: Iterable[str], layout: Layout, setup: str | None) -> list[str]:
    """The code that tests are for, and not what builds, configures or runs it."""
    return [
        path
        for path in paths
        if path.rpartition(".")[2] in _BREAKS
        and not (layout.kind(path) or is_manifest(path, setup or "") or _TOOLING.search(path))
    ]


def broken(path: str, content: bytes) -> bytes:
    """The file, failing as soon as it is loaded. All its text is still there."""
    before, *main = re.split(rb"(?m)^(?=if __name__ ==)", content, maxsplit=1)
    line = _BREAKS[path.rpartition(".")[2]].encode() + b"\n"
    gap = b"\n\n\n" if path.endswith(".py") else b"\n"
    return b"".join([before.rstrip() + gap if before.strip() else b"", line, *main])


def copies_among(
    imported: Iterable[str], sources: Collection[str], tracked: Collection[str], checkout: str
) -> list[str]:
    """The imported Python files that stand in for one of `sources`."""
    names = set()
    for source in map(PurePosixPath, sources):
        # A module's name starts at its outermost package, or at any folder above that.
        tops = [top for top in source.parents if str(top / "__init__.py") not in tracked]
        names |= {str(source.relative_to(top)) for top in tops}
    return [
        path
        for path in imported
        if _INSTALLED.split(path)[-1] in names or path.removeprefix(f"{checkout}/") in sources
    ]
