"""Go, Cargo and Make.

Each test run starts from a copy of what `setup` left, so `setup` compiles too, or every run would
build all dependencies anew. A base that does not compile is for the tests to report.
"""

import re

from nightcrew.core.limits.registries import CRATES, GO
from nightcrew.intake.projects.project import Commands, Project


def go(project: Project) -> Commands | None:
    if not project.has("go.mod", "go.work"):
        return None
    # In a workspace, `./...` stops at the edge of a module.
    packages = "$(go list -m -f '{{.Path}}/...')" if project.has("go.work") else "./..."
    setup = f"go mod download && (go test -exec true {packages} || true)"
    return Commands("Go", setup, f"go test {packages}", check=(f"go vet {packages}",), registry=GO)


def cargo(project: Project) -> Commands | None:
    if not project.has("Cargo.toml"):
        return None
    locked = " --locked" if project.has("Cargo.lock") else ""
    members = " --workspace" if "workspace" in project.document("Cargo.toml") else ""
    test = f"cargo test --offline{members}"
    # A project that does not use clippy is held only to the lints that are errors by default.
    uses_clippy = project.has("clippy.toml", ".clippy.toml") or project.mentions("clippy")
    clippy = f"cargo clippy --offline{members} --all-targets{' -- -D warnings' * uses_clippy}"
    setup = f"cargo fetch{locked} && ({test} --no-run; {clippy}; true)"
    return Commands("Cargo", setup, test, check=(clippy,), registry=CRATES)


def make(project: Project) -> Commands | None:
    rules = "\n".join(map(project.text, ("GNUmakefile", "makefile", "Makefile")))
    for target in ("test", "tests", "check"):
        if re.search(rf"(?m)^(?:[\w-]+ +)*{target}(?: +[\w-]+)* *::?(?![:=])", rules):
            note = "Tests have no network. If they download anything, do that in `setup`."
            return Commands("Make", None, f"make {target}", notes=(note,))
    return None
