"""pnpm and npm."""

import re
import shlex

from nightcrew.core.errors import BadInput
from nightcrew.intake.documents import Document
from nightcrew.intake.projects.project import Commands, Project, strings, table

_ENV = {"CI": "1"}  # Without it, some runners watch for changes and never end.
_TEST_FILE = re.compile(r"(\.test|(^|/)test/[^/]+)\.[cm]?js$")
_BUILDS_FIRST = re.compile(r"\b(build|turbo|nx|lerna)\b")


def pnpm(project: Project) -> Commands | None:
    root = project.document("package.json")
    named = str(root.get("packageManager")).startswith("pnpm@")
    if not (named or project.has("pnpm-lock.yaml", "pnpm-workspace.yaml")):
        return None
    members = project.members(_pnpm_packages(project), "package.json")
    test = _test(root, members, "pnpm test", "pnpm -r test")
    if test is None:
        return None
    if built := _to_build(root, members):
        test = f"pnpm {' '.join(f'--filter {name}' for name in built)} build && {test}"
    frozen = "--frozen-lockfile" if project.has("pnpm-lock.yaml") else "--no-lockfile"
    return Commands("pnpm", f"pnpm install {frozen}", test, env=_ENV)


def npm(project: Project) -> Commands | None:
    root = project.document("package.json")
    patterns = strings(root, "workspaces") or strings(table(root, "workspaces"), "packages")
    members = project.members(patterns, "package.json")
    test = _test(root, members, "npm test", "npm test --workspaces --if-present")
    if test is None:
        return None
    if built := _to_build(root, members):
        test = f"npm run build {' '.join(f'-w {name}' for name in built)} && {test}"
    locked = project.has("package-lock.json", "npm-shrinkwrap.json")
    notes = tuple(
        f"npm does not follow {lock}. To use its own tool, change `setup` and `test`."
        for lock in ("yarn.lock", "bun.lock", "bun.lockb")
        if project.has(lock) and not locked
    )
    setup = "npm ci" if locked else "npm install --no-package-lock"
    return Commands("npm", setup, test, env=_ENV, notes=notes)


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
