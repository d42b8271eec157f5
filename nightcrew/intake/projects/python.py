"""uv, Poetry and pip. Each installs into `.venv`, editable, so that tests import the workspace."""

import configparser
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace

from nightcrew.core.errors import BadInput
from nightcrew.core.limits.registries import PYPI
from nightcrew.intake.documents import Document
from nightcrew.intake.projects.project import Commands, Project, strings, table

_REPORT = "junit.xml"
_FOR_TESTS = ("test", "tests", "testing")
_TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests?)\.py$")
_REQUIREMENTS = re.compile(r"[^/]*requirements[^/]*\.txt|requirements/[^/]+\.txt")
_PIP = ".venv/bin/pip install"


def uv(project: Project) -> Commands | None:
    root = project.document("pyproject.toml")
    if not (root and (project.has("uv.lock") or table(root, "tool", "uv"))):
        return None
    workspace = table(root, "tool", "uv", "workspace")
    if not (workspace or "project" in root):
        return None
    patterns = [*strings(workspace, "members"), *(f"!{p}" for p in strings(workspace, "exclude"))]
    manifests = [root, *project.members(patterns, "pyproject.toml")]
    groups = [_for_tests(table(each, "dependency-groups")) for each in manifests]
    extras = [_for_tests(_extras(each)) for each in manifests]
    words = ["uv", "sync"]
    words += ["--frozen"] if project.has("uv.lock") else []
    words += ["--all-packages"] if workspace else []
    words += _options("--group", *groups) + _options("--extra", *extras)
    declared = _names_pytest([groups, extras, table(root, "tool", "uv").get("dev-dependencies")])
    return _commands(
        project, "uv", shlex.join(words), None if declared else "uv pip install pytest"
    )


def poetry(project: Project) -> Commands | None:
    root = project.document("pyproject.toml")
    own = table(root, "tool", "poetry")
    if not (root and (own or project.has("poetry.lock"))):
        return None
    groups = _for_tests(table(own, "group") | table(root, "dependency-groups"))
    extras = _for_tests(table(own, "extras") | _extras(root))
    words = ["poetry", "install", "--no-interaction"]
    words += _options("--with", groups) + _options("--extras", extras)
    declared = _names_pytest([groups, extras, own.get("dev-dependencies")])
    commands = _commands(
        project, "Poetry", shlex.join(words), None if declared else f"{_PIP} pytest"
    )
    return replace(commands, env={"POETRY_VIRTUALENVS_IN_PROJECT": "true"})


def pip(project: Project) -> Commands | None:
    root = project.document("pyproject.toml")
    package = bool(root.keys() & {"project", "build-system"}) or project.has("setup.py")
    requirements = _requirement_files(project)
    groups = _for_tests(table(root, "dependency-groups"))
    if not (package or groups or (requirements and _has_tests(project))):
        return None
    extras = ",".join(_for_tests(_setuptools_extras(project) | _extras(root)))
    words = ["-e", f".[{extras}]" if extras else "."] if package else []
    words += _options("-r", requirements) + _options("--group", groups)
    upgrade = f"{_PIP} 'pip>=25.1'" if groups else None  # The first to know `--group`.
    install = f"{_PIP} {shlex.join([*words, 'pytest'])}"
    return _commands(project, "pip", "python3 -m venv .venv", upgrade, install)


def loose_tests(project: Project) -> Commands | None:
    """Test files, and no manifest."""
    if not _has_tests(project):
        return None
    return _commands(project, "pip", "python3 -m venv .venv", f"{_PIP} pytest")


def _commands(project: Project, tool: str, *steps: str | None) -> Commands:
    setup = " && ".join(filter(None, steps))
    if "django" in project.text("manage.py") and not _configures_pytest(project):
        return Commands(tool, setup, ".venv/bin/python manage.py test", registry=PYPI)
    notes = () if _has_tests(project) else ("There is no test yet, and pytest fails without one.",)
    test = f".venv/bin/python -m pytest -q --junitxml={_REPORT}"
    return Commands(tool, setup, test, junit=_REPORT, notes=notes, registry=PYPI)


def _has_tests(project: Project) -> bool:
    return any(map(_TEST_FILE.search, project.files))


def _configures_pytest(project: Project) -> bool:
    shared = map(project.text, ("pyproject.toml", "setup.cfg", "tox.ini"))
    return project.has("pytest.ini", "conftest.py") or any("pytest" in text for text in shared)


def _for_tests(choices: Mapping[str, object]) -> dict[str, object]:
    """Of extras or groups, those named for tests. Failing that, one that holds pytest, or `dev`."""
    named = [name for name in choices if name.lower() in _FOR_TESTS]
    holding = [name for name in choices if _names_pytest(choices[name])]
    dev = [name for name in choices if name == "dev"]
    runner = [] if set(named) & set(holding) else sorted(holding, key=lambda n: n != "dev")[:1]
    return {name: choices[name] for name in named + runner or dev}


def _names_pytest(requirements: object) -> bool:
    """A plugin counts, since it brings pytest with it."""
    return "pytest" in str(requirements).lower()


def _options(flag: str, *chosen: Iterable[str]) -> list[str]:
    names = dict.fromkeys(name for names in chosen for name in names)
    return [word for name in names for word in (flag, name)]


def _extras(manifest: Document) -> Document:
    return table(manifest, "project", "optional-dependencies")


def _setuptools_extras(project: Project) -> Document:
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read_string(project.text("setup.cfg"), "setup.cfg")
    except configparser.Error as error:
        raise BadInput(str(error)) from None
    section = "options.extras_require"
    # `setup.py` is code, and is read rather than run.
    written = project.text("setup.py").partition("extras_require")[2]
    in_code = dict(re.findall(r"""["']([\w-]+)["']\s*:\s*(\[.*?\]|\w+)""", written, re.DOTALL))
    return in_code | (dict(config[section]) if section in config else {})


def _requirement_files(project: Project) -> list[str]:
    """The main one, and those for tests or else for development."""
    by_purpose = {
        re.sub(r"requirements|\.txt|[-_./]", "", path): path
        for path in sorted(filter(_REQUIREMENTS.fullmatch, project.files))
    }
    for folder in ("test", "tests"):
        if project.has(path := f"{folder}/requirements.txt"):
            by_purpose[folder] = path
    main = [name for name in ("", "base") if name in by_purpose]
    likely = [name for name in (*_FOR_TESTS, "dev") if name in by_purpose]
    more = _for_tests({name: project.text(by_purpose[name]) for name in likely})
    return [by_purpose[name] for name in (*main, *more)]
