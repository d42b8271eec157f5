"""Runs `mypy --platform darwin` on the modules for which it can say something new.

Those ask `sys.platform`, or import a package and use a name that its stubs declare for Linux and
not, or not alike, for macOS. The whole tree would take as long again as `mypy` does.
"""

import ast
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import mypy

_INSTALLED = Path(mypy.__file__).parents[1]
_STDLIB = "mypy/typeshed/stdlib"


def _declared(body: Iterable[ast.stmt], platform: str) -> Iterator[tuple[str, int]]:
    """Each name, with its line."""
    system = SimpleNamespace(platform=platform, version_info=sys.version_info)
    for node in body:
        match node:
            case ast.If(test, then, otherwise):
                holds = eval(ast.unparse(test), {"sys": system})
                yield from _declared(then if holds else otherwise, platform)
            case ast.ClassDef(name=name):
                yield from [(name, node.lineno), *_declared(node.body, platform)]
            case (
                ast.FunctionDef(name=name)
                | ast.AnnAssign(target=ast.Name(name))
                | ast.Assign(targets=[ast.Name(name)])
            ):
                yield name, node.lineno
            case ast.ImportFrom(names=names):
                yield from ((alias.asname, node.lineno) for alias in names if alias.asname)
            case _:
                pass


@cache
def _names_that_differ(package: str) -> set[str]:
    places = [f"{_STDLIB}/{package}/**/*.pyi", f"{package}-stubs/**/*.pyi"]
    places += [f"{_STDLIB}/{package}.pyi", f"{_STDLIB}/_{package}.pyi"]
    names = {"platform"} if package == "sys" else set()
    for stub in (stub for place in places for stub in _INSTALLED.glob(place)):
        if "sys.platform" in (text := stub.read_text("utf-8")):
            body = ast.parse(text).body
            differing = set(_declared(body, "linux")) - set(_declared(body, "darwin"))
            names |= {name for name, _ in differing}
    return names


def _may_differ(file: Path) -> bool:
    imported, used = set(), set()
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Attribute):
            used.add(node.attr)
        elif isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            imported.add(node.module)
            used |= {alias.name for alias in node.names}
    return any(used & _names_that_differ(name.partition(".")[0]) for name in imported)


def main(*roots: str) -> int:
    files = (file for root in map(Path, roots) for file in [root, *root.rglob("*.py")])
    chosen = [file for file in files if file.is_file() and _may_differ(file)]
    if errors := _errors(chosen, "darwin"):
        errors -= _errors(chosen, "linux")  # Those come from the imports that were not read.
    print("\n".join(sorted(errors)) or f"No issues on macOS in {len(chosen)} source files")
    return bool(errors)


def _errors(files: list[Path], platform: str) -> set[str]:
    alone = ("--config-file=", "--follow-imports=skip", "--ignore-missing-imports")
    quiet = ("--disable-error-code=valid-type", "--no-error-summary", f"--cache-dir={os.devnull}")
    command = [sys.executable, "-m", "mypy", f"--platform={platform}", *alone, *quiet]
    done = subprocess.run([*command, *files], stdout=subprocess.PIPE, text=True)
    if done.returncode not in (0, 1):
        sys.exit(done.stdout or done.returncode)
    return set(done.stdout.splitlines())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
