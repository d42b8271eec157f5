"""pre-commit, ruff, Prettier and ESLint, which a project in any language may use.

What is not the project's own dependency goes into the sandbox's home. Each workspace gets a copy
of that, pre-commit's hook environments included, and no linter looks there.
"""

import re
import shlex
from dataclasses import replace
from typing import NamedTuple

from nightcrew.core.limits.registries import PYPI
from nightcrew.intake.projects import node
from nightcrew.intake.projects.project import Commands, Project, table

_HOOKS = ".pre-commit-config.yaml"


class _Linter(NamedTuple):
    name: str
    check: list[str]
    setup: list[str]


def with_linters(project: Project, commands: Commands) -> Commands:
    """Formatters come first, and a tool that pre-commit runs is not run twice."""
    hooks = Project(project.git, project.commit).text(_HOOKS)
    run_by_hooks = " ".join(re.findall(r"(?m)^[^#\n]*\b(?:id|entry): *(.*)", hooks))
    found = list(filter(None, [_prettier(project), _ruff(project, commands), _eslint(project)]))
    # A hook with `language: system` runs the project's own copy.
    setup = [s for t in found if t.name not in run_by_hooks or "system" in hooks for s in t.setup]
    check = [command for tool in found if tool.name not in run_by_hooks for command in tool.check]
    check += [c for c in commands.check if " ".join(c.split()[:2]) not in run_by_hooks]
    if hooks:
        setup += [*_from_pypi(project, commands, "pre-commit"), "pre-commit install-hooks"]
        check.insert(0, "pre-commit run --all-files")
    steps = dict.fromkeys(filter(None, [commands.setup, *setup]))
    return replace(commands, setup=" && ".join(steps) or None, check=tuple(check))


def _ruff(project: Project, commands: Commands) -> _Linter | None:
    own = next(filter(project.has, (".ruff.toml", "ruff.toml")), None)
    tools = table(project.document("pyproject.toml"), "tool")
    if not (own or "ruff" in tools):
        return None
    # Many projects lint with ruff and format with something else, or by hand.
    settings = project.document(own) if own else table(tools, "ruff")
    formats = "format" in settings or project.mentions("ruff format")
    check = [*["ruff format ."] * formats, "ruff check ."]
    return _Linter("ruff", check, _from_pypi(project, commands, "ruff"))


def _prettier(project: Project) -> _Linter | None:
    configured = _has(project, r"\.prettier(rc.*|ignore)|prettier\.config\.\w+")
    if not (
        configured
        or "prettier" in project.document("package.json")
        or _declares(project, "prettier")
    ):
        return None
    return _Linter("prettier", ["prettier --write ."], [_from_npm(project, "prettier")])


def _eslint(project: Project) -> _Linter | None:
    manifest, flat = project.document("package.json"), _has(project, r"eslint\.config\.\w+")
    if not (flat or _has(project, r"\.eslintrc.*") or "eslintConfig" in manifest):
        return None
    script = str(table(manifest, "scripts").get("lint"))
    check = "npm run lint" if re.search(r"\beslint\b", script) else "eslint ."
    return _Linter("eslint", [check], [_from_npm(project, "eslint", "" if flat else "@8")])


def _has(project: Project, pattern: str) -> bool:
    return any(map(re.compile(pattern).fullmatch, project.files))


def _declares(project: Project, package: str) -> bool:
    manifest = project.document("package.json")
    return package in table(manifest, "devDependencies") | table(manifest, "dependencies")


def _from_npm(project: Project, package: str, version: str = "") -> str:
    if _declares(project, package):
        return node.install(project)
    return f"npm install --global --prefix ~/.local {package}{version}"


def _from_pypi(project: Project, commands: Commands, package: str) -> list[str]:
    wanted = shlex.quote(package + _version_of(project, package))
    if commands.registry == PYPI:
        return [f"{'uv pip' if commands.tool == 'uv' else '.venv/bin/pip'} install {wanted}"]
    return [
        "python3 -m venv ~/.tools",
        f"~/.tools/bin/pip install {wanted}",
        "mkdir -p ~/.local/bin",
        f"ln -sf ~/.tools/bin/{package} ~/.local/bin",
    ]


def _version_of(project: Project, package: str) -> str:
    """As the project locks it or asks for it, since another version has other rules."""
    for lock in ("uv.lock", "poetry.lock"):
        if locked := re.search(
            rf'(?m)^name = "{package}"\r?\nversion = "(.+)"', project.text(lock)
        ):
            return f"=={locked[1]}"
    lists = sorted(path for path in project.files if re.fullmatch(r"[^/]*requirements.*txt", path))
    text = "\n".join(map(project.text, [*lists, "pyproject.toml"]))
    asked = re.search(
        rf"""(?m)(?:^|["']){package} *((?:,? *(?:[=~<>!]=|[<>]) *\d[\w.*]*)+)""", text
    )
    return asked[1].replace(" ", "") if asked else ""
