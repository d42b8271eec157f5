"""`init`: which commands it chooses for a repository, and what it does with the file."""

import json
import os

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.core.limits.registries import PYPI
from nightcrew.intake.init import draft
from nightcrew.intake.settings_file import from_file
from tests.support.cli import Repo

PYTEST = ".venv/bin/python -m pytest -q --junitxml=junit.xml"
VENV = "python3 -m venv .venv && .venv/bin/pip install"
PACKAGE = '[project]\nname = "a"\n'
TESTED = {"tests/test_a.py": ""}


def package(name="root", needs=(), **scripts):
    return json.dumps({"name": name, "scripts": scripts, "dependencies": dict.fromkeys(needs, "*")})


MEMBERS = {
    "packages/app/package.json": package("app", ["ui", "left-pad"], test="vitest", build="tsc"),
    "packages/ui/package.json": package("ui", ["core"], build="tsc"),
    "packages/core/package.json": package("core", build="tsc"),
    "packages/old/package.json": package("old", ["site"], test="jest"),
    "packages/site/package.json": package("site", build="next"),
}
PROJECTS = {
    "pip with an extra": (
        {"pyproject.toml": PACKAGE + 'optional-dependencies = { docs = [], tests = ["pytest"] }'},
        f"{VENV} -e '.[tests]' pytest",
        PYTEST,
    ),
    "pip with a group": (
        {"pyproject.toml": PACKAGE + '[dependency-groups]\nlint = []\nqa = ["pytest-cov"]'},
        f"{VENV} 'pip>=25.1' && .venv/bin/pip install -e . --group qa pytest",
        PYTEST,
    ),
    "setup.py": (
        {"setup.py": "setup(extras_require={'fast': ['a[b]'], 'dev': DEV})"},
        f"{VENV} -e '.[dev]' pytest",
        PYTEST,
    ),
    "setup.cfg": (
        {"setup.py": "", "setup.cfg": "[options.extras_require]\ntesting =\n  mock\n"},
        f"{VENV} -e '.[testing]' pytest",
        PYTEST,
    ),
    "requirements, and a pyproject.toml that only configures tools": (
        TESTED
        | {"pyproject.toml": "[tool.ruff]", "requirements.txt": "", "requirements-dev.txt": ""}
        | {"requirements-mypy.txt": "pytest"},
        f"{VENV} -r requirements.txt -r requirements-dev.txt pytest && .venv/bin/pip install ruff",
        PYTEST,
    ),
    "Django": (
        {"manage.py": "import django", "app/tests.py": "", "requirements/base.txt": ""},
        f"{VENV} -r requirements/base.txt pytest",
        ".venv/bin/python manage.py test",
    ),
    "loose Python tests": (TESTED, f"{VENV} pytest", PYTEST),
    "uv without pytest or a lock": (
        {"pyproject.toml": PACKAGE + "[tool.uv]\npackage = true"},
        "uv sync && uv pip install pytest",
        PYTEST,
    ),
    "uv workspace": (
        {
            "uv.lock": "",
            "pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/*"]\nexclude = ["libs/b"]',
            "libs/a/pyproject.toml": PACKAGE + '[dependency-groups]\ntest = ["pytest"]',
            "libs/b/pyproject.toml": PACKAGE + "optional-dependencies.tests = []",
        },
        "uv sync --frozen --all-packages --group test",
        PYTEST,
    ),
    "Poetry": (
        {"pyproject.toml": '[tool.poetry.group.test.dependencies]\npytest = "^8"'},
        "poetry install --no-interaction --with test",
        PYTEST,
    ),
    "npm, saved on Windows": (
        {"package.json": package(test="jest").encode("utf-8-sig"), "package-lock.json": "{}"},
        "npm ci",
        "npm test",
    ),
    "npm workspaces": (
        MEMBERS | {"package.json": json.dumps({"workspaces": ["./packages/*/", "!packages/old"]})},
        "npm install --no-package-lock",
        "npm run build -w core -w ui && npm test --workspaces --if-present",
    ),
    "pnpm workspace": (
        MEMBERS
        | {"pnpm-lock.yaml": ""}
        | {"pnpm-workspace.yaml": "packages: # All\r\n- 'packages/*'\r\n- '!packages/old'\r\nx: 1"},
        "pnpm install --frozen-lockfile",
        "pnpm --filter core --filter ui build && pnpm -r test",
    ),
    "pnpm workspace that builds itself": (
        MEMBERS
        | {"package.json": package(pretest="pnpm build", test="pnpm -r test")}
        | {"pnpm-workspace.yaml": 'packages: ["packages/*"]'},
        "pnpm install --no-lockfile",
        "pnpm test",
    ),
    "Node's own runner": (
        {"package.json": package(test='echo "Error: no test specified"'), "a.test.js": ""},
        None,
        "node --test",
    ),
    "Go": (
        {"go.mod": "", "Makefile": "test:"},
        "go mod download && (go test -exec true ./... || true)",
        "go test ./...",
    ),
    "Cargo workspace": (
        {"Cargo.toml": "[workspace]", "Cargo.lock": ""},
        "cargo fetch --locked && (cargo test --offline --workspace --no-run; "
        "cargo clippy --offline --workspace --all-targets; true)",
        "cargo test --offline --workspace",
    ),
    "Make": (TESTED | {"Makefile": "test := 1\nlint check: all\n"}, None, "make check"),
}


@pytest.mark.parametrize(("files", "setup", "test"), PROJECTS.values(), ids=PROJECTS)
def test_each_kind_of_project_gets_its_own_commands(tmp_path, files, setup, test):
    made = draft(Repo(tmp_path / "repo", files).path, None, None, {})
    made.write(overwrite=False)

    settings = from_file(made.path).settings
    assert (settings.setup, settings.test) == (setup, test)
    assert settings.tests.junit == ("junit.xml" if test == PYTEST else None)


def test_the_larger_language_is_chosen_and_only_committed_files_count(tmp_path):
    files = {"pyproject.toml": PACKAGE, "a.py": "", "package.json": package(test="jest")}
    repo = Repo(tmp_path / "repo", files | {"src/a.ts": "", "src/b.ts": ""})
    (repo.path / "package-lock.json").write_text("{}")

    made = draft(repo.path / "src", None, None, {})

    assert made.path == repo.path / "nightcrew.toml"
    assert made.commands.setup == "npm install --no-package-lock"
    assert [other.tool for other in made.others] == ["pip"]


def test_the_model_goes_by_the_key_and_a_given_command_stays_as_written(repo):
    test, key = "echo \"é\" '\\d' \x7f\n", {"OPENAI_API_KEY": "x"}

    assert draft(repo.path, None, test, key).document == {
        "test": test,
        "model": {"name": "openai:gpt-6.1-sol"},
    }
    assert draft(repo.path, None, test, {}).model.startswith("anthropic:")
    for variable, provider in (("GEMINI_API_KEY", "google"), ("OPENROUTER_API_KEY", "openrouter")):
        assert draft(repo.path, None, test, {variable: "x"}).model.startswith(f"{provider}:")
    assert draft(repo.path, "ollama:qwen3", test, {}).model == "ollama:qwen3"
    assert draft(repo.path, "openai-chat:qwen", test, key).model == "openai-chat:qwen"


def test_what_cannot_be_drafted_is_refused_with_the_cause(repo, tmp_path):
    with pytest.raises(BadInput, match="not a git repository"):
        draft(tmp_path, None, None, {})
    with pytest.raises(BadInput, match="init --test"):
        draft(repo.path, None, None, {})
    with pytest.raises(BadInput, match="Did you mean `anthropic`"):
        draft(repo.path, "antropic:claude", "true", {})
    repo.commit({"package.json": "{,}"})
    with pytest.raises(BadInput, match=r"package\.json: .* line 1"):
        draft(repo.path, None, None, {})
    repo.commit({"package.json": "{}", "pnpm-workspace.yaml": "packages: [a"})
    with pytest.raises(BadInput, match=r"(?s)pnpm-workspace\.yaml: .* line 1"):
        draft(repo.path, None, None, {})


HOOKS = "repos:\n- repo: https://example.invalid/ruff\n  hooks:\n  - id: ruff-format\n"
ESLINT = {"scripts": {"test": "x", "lint": "eslint src"}, "devDependencies": {"eslint": "9"}}
LINTED = {
    "nothing": (TESTED, [], "pytest"),
    "ruff, at the project's version": (
        TESTED | {"ruff.toml": "", "requirements-lint.txt": "ruff >= 0.5, <0.6\n"},
        ["ruff check ."],
        "pip install 'ruff>=0.5,<0.6'",
    ),
    "ruff as the formatter, locked": (
        {"pyproject.toml": PACKAGE + "[tool.ruff]", "Makefile": "fmt:\n\truff format\n"}
        | {"uv.lock": '[[package]]\nname = "ruff"\nversion = "0.6.1"\n'},
        ["ruff format .", "ruff check ."],
        "uv pip install ruff==0.6.1",
    ),
    "pre-commit, which runs ruff": (
        TESTED | {"ruff.toml": "", ".pre-commit-config.yaml": HOOKS},
        ["pre-commit run --all-files"],
        "pytest && .venv/bin/pip install pre-commit && pre-commit install-hooks",
    ),
    "ESLint by its script, and Prettier from elsewhere": (
        {"package.json": json.dumps(ESLINT), "eslint.config.js": "", ".prettierrc": "{}"},
        ["prettier --write .", "npm run lint"],
        "--no-package-lock && npm install --global --prefix ~/.local prettier",
    ),
    "Go with pre-commit": (
        {"go.mod": "", ".pre-commit-config.yaml": HOOKS},
        ["pre-commit run --all-files", "go vet ./..."],
        "~/.local/bin && pre-commit install-hooks",
    ),
    "clippy": (
        {"Cargo.toml": "[lints.clippy]"},
        ["cargo clippy --offline --all-targets -- -D warnings"],
        "-D warnings; true)",
    ),
}


@pytest.mark.parametrize(("files", "check", "fetches"), LINTED.values(), ids=LINTED)
def test_linters_are_found_and_setup_fetches_them(tmp_path, files, check, fetches):
    made = draft(Repo(tmp_path / "repo", files).path, "openai:m", None, os.environ)

    assert made.document.get("check", []) == check
    assert made.document["setup"].endswith(fetches)


@pytest.mark.parametrize(
    ("files", "variables", "hosts"),
    [
        (TESTED, {}, PYPI.hosts),
        (
            {"package.json": package(test="x")},
            {"NPM_CONFIG_REGISTRY": "https://me:secret@npm.example.invalid:8443/all"},
            ("npm.example.invalid:8443",),
        ),
    ],
)
def test_the_registry_is_offered_as_a_line_to_uncomment(tmp_path, files, variables, hosts):
    variables = variables | {"PATH": os.environ["PATH"]}
    made = draft(Repo(tmp_path / "repo", files).path, "openai:m", None, variables)
    made.write(overwrite=False)
    assert from_file(made.path).settings.sandbox.allow_hosts == ()

    made.path.write_text(made.text.replace("# allow_hosts", "allow_hosts"))

    assert from_file(made.path).settings.sandbox.allow_hosts == hosts
