"""pnpm and npm."""

import re
import shlex

from nightcrew.core.errors import BadInput
from nightcrew.core.limits.registries import NPM
from nightcrew.intake.documents import Document
from nightcrew.intake.projects.project import Commands, Project, strings, table

_ENV = {"CI": "1"}  # Without it, some runners watch for changes and never end.
_NPM_LOCKS = ("package-lock.json", "npm-shrinkwrap.json")
_TEST_FILE = re.compile(r"(\.test|(^|/)test/[^/]+)\.[cm]?js$")
_BUILDS_FIRST = re.compile(r"\b(build|turbo|nx|lerna)\b")


def pnpm(project: Project) -> Commands | None:
    root = project.document("package.json")
    if not _uses_pnpm(project):
        return None
    members = project.members(_pnpm_packages(project), "package.json")
    test = _test(root, members, "pnpm test", "pnpm -r test")
    if test is None:
        return None
    if built := _to_build(root, members):
        test = f"pnpm {' '.join(f'--filter {name}' for name in built)} build && {test}"
    return Commands("pnpm", install(project), test, env=_ENV, registry=NPM)


def npm(project: Project) -> Commands | None:
    root = project.document("package.json")
    patterns = strings(root, "workspaces") or strings(table(root, "workspaces"), "packages")
    members = project.members(patterns, "package.json")
    test = _test(root, members, "npm test", "npm test --workspaces --if-present")
    if test is None:
        return None
    if built := _to_build(root, members):
        test = f"npm run build {' '.join(f'-w {name}' for name in built)} && {test}"
    notes = tuple(
        f"npm does not follow {lock}. To use its own tool, change `setup` and `test`."
        for lock in ("yarn.lock", "bun.lock", "bun.lockb")
        if project.has(lock) and not project.has(*_NPM_LOCKS)
    )
    return Commands("npm", install(project), test, env=_ENV, notes=notes, registry=NPM)


def install(project: Project) -> str:
    """The command that installs what package.json names."""
    if _uses_pnpm(project):
        frozen = "--frozen-lockfile" if project.has("pnpm-lock.yaml") else "--no-lockfile"
        return f"pnpm install {frozen}"
    return "npm ci" if project.has(*_NPM_LOCKS) else "npm install --no-package-lock"


def _uses_pnpm(project: Project) -> bool:
    named = str(project.document("package.json").get("packageManager")).startswith("pnpm@")
    return named or project.has("pnpm-lock.yaml", "pnpm-workspace.yaml")


def loose_tests(project: Project) -> Commands | None:
    """Files for Node's own runner, and no script that runs them."""
    return (
        Commands("Node", None, "node --test")
        if any(map(_TEST_FILE.search, project.files))
        else None
    )


def _script(manifest: Document, name: str) -> str:
    script = str(table(manifest, "scripts").get(name, ""))
    return "" if "no test specified" in script else script  # What `npm init` writes.


def _test(root: Document, members: list[Document], own: str, in_each: str) -> str | None:
    if _script(root, "test"):
        return own
    return in_each if any(_script(member, "test") for member in members) else None


def _to_build(root: Document, members: list[Document]) -> list[str]:
    """The members that tested ones import, each after those that it needs itself.

    They are built by `test`. Built by `setup`, they would stay as the base commit had them.
    """
    if _BUILDS_FIRST.search(f"{_script(root, 'pretest')} {_script(root, 'test')}"):
        return []
    unvisited = {str(member.get("name")): member for member in members}
    order: list[str] = []

    def visit(manifest: Document) -> None:
        for name in table(manifest, "dependencies") | table(manifest, "devDependencies"):
            if member := unvisited.pop(name, None):
                visit(member)
                order.extend([shlex.quote(name)] if _script(member, "build") else [])

    for manifest in (root, *members):
        if _script(manifest, "test"):
            visit(manifest)
    return order


def _pnpm_packages(project: Project) -> list[str]:
    import yaml

    try:
        return strings(table(yaml.safe_load(project.text("pnpm-workspace.yaml"))), "packages")
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BadInput(f"pnpm-workspace.yaml: {error}") from None
