"""Go, Cargo and Make. `setup` only downloads, so that `test` compiles the code as it stands."""

import re

from nightcrew.intake.projects.project import Plan, Project


def go(project: Project) -> Plan | None:
    if project.has("go.work"):  # There, `./...` stops at the edge of the first module.
        return Plan("Go", "go mod download", "go test $(go list -m -f '{{.Path}}/...')")
    return Plan("Go", "go mod download", "go test ./...") if project.has("go.mod") else None


def cargo(project: Project) -> Plan | None:
    if not project.has("Cargo.toml"):
        return None
    locked = " --locked" if project.has("Cargo.lock") else ""
    members = " --workspace" if "workspace" in project.document("Cargo.toml") else ""
    return Plan("Cargo", f"cargo fetch{locked}", f"cargo test --offline{members}")


def make(project: Project) -> Plan | None:
    rules = "\n".join(map(project.text, ("GNUmakefile", "makefile", "Makefile")))
    for target in ("test", "tests", "check"):
        if re.search(rf"(?m)^(?:[\w-]+ +)*{target}(?: +[\w-]+)* *::?(?![:=])", rules):
            note = "Tests have no network. If they download anything, do that in `setup`."
            return Plan("Make", None, f"make {target}", notes=(note,))
    return None
