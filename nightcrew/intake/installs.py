"""Noticing that Python tests would import an installed copy, and never see the coder's edits."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from nightcrew.core.checkup import Mistake
from nightcrew.core.settings import Settings
from nightcrew.intake.projects import Project

_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_OWN_ENVIRONMENT = re.compile(
    r"-m venv\b|\bvirtualenv\b|\b(uv|poetry|pdm|pipenv|hatch) (sync|install|run|venv|test)\b"
    r"|\b[tn]ox\b"
)
_COPYING_INSTALL = re.compile(
    r"""pip3? install[^&;|\n]*(?<!-e)(?<!--editable) ['"]?\.(\[|['"]?(\s|$))"""
)
_OWN_SETUP = "python3 -m venv .venv && .venv/bin/pip install -e . pytest"
_SITES = "import json, site; print(json.dumps([*site.getsitepackages(), site.USER_SITE]))"


def stale_imports(
    settings: Settings, project: Project, variables: Mapping[str, str]
) -> Mistake | None:
    commands = f"{settings.setup} {settings.test}"
    packaged = any(path.rpartition("/")[2] in _MANIFESTS for path in project.files)
    if not packaged or "PYTHONPATH" in settings.sandbox.env or "PYTHONPATH=" in commands:
        return None
    if _COPYING_INSTALL.search(settings.setup or ""):
        return Mistake(
            "`setup` installs a copy of the base commit's code, which the tests may import in "
            "place of the coder's.",
            "Install it editable: `pip install -e .`",
        )
    if _OWN_ENVIRONMENT.search(commands):
        return None
    checkout = Path(settings.repo).resolve()
    for python in _interpreters(settings.test, variables):
        for site in _site_folders(python, checkout, variables):
            if any(_is_source(path, checkout, site) for path in _origins(site)):
                return Mistake(
                    f"The project is installed from your checkout, editable or as a copy, in "
                    f"{site}. Tests that import it may not get the coder's edits.",
                    f'Give each workspace its own: setup = "{_OWN_SETUP}"',
                )
    return None


def _interpreters(test: str, variables: Mapping[str, str]) -> Iterator[Path]:
    """The Python of each program that the command names, or else the one on PATH."""
    words = re.findall(r"[\w./+-]*(?:python[\d.]*|pytest)(?![\w./-])", test)
    programs = (shutil.which(word, path=variables.get("PATH")) for word in words or ["python3"])
    for program in map(Path, filter(None, dict.fromkeys(programs))):
        if program.is_absolute():
            yield program if program.name.startswith("python") else program.with_name("python3")


def _site_folders(python: Path, checkout: Path, variables: Mapping[str, str]) -> list[Path]:
    """It is asked in the checkout, where a shim picks its version. `-I` imports nothing there."""
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        done = subprocess.run(
            [python, "-I", "-c", _SITES],
            cwd=checkout,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
        )
        return [Path(folder) for folder in json.loads(done.stdout) if folder]
    return []


def _origins(site: Path) -> Iterator[Path]:
    """The folders from which packages were installed, by PEP 610 or by the older path files."""
    for record in site.glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            origin = json.loads(record.read_bytes())
            if "dir_info" in origin:
                yield Path(unquote(urlsplit(origin["url"]).path))
    for record in (*site.glob("*.pth"), *site.glob("*.egg-link")):
        with suppress(OSError, ValueError):
            yield from (Path(line) for line in record.read_text().splitlines() if line[:1] == "/")


def _is_source(path: Path, checkout: Path, site: Path) -> bool:
    """A virtualenv may itself lie in the checkout."""
    return path.resolve().is_relative_to(checkout) and not path.is_relative_to(site)
