"""The small repository that the demo works on, and the model-written replies that it plays."""

import shutil
from pathlib import Path

from nightcrew.workspace.git.command import Git

EXPECTED = {"count": "done", "slugs": "done", "hyphens": "shelved"}


def create_project(path: Path, sandbox: str) -> Path:
    """Make the repository, and return its settings file."""
    source = Path(__file__).with_name("project")
    shutil.copytree(source, path, ignore=shutil.ignore_patterns("__pycache__"))
    settings = path / "nightcrew.toml"
    settings.write_text(settings.read_text().replace('"bubblewrap"', f'"{sandbox}"'))
    git = Git(path)
    git("init", "--quiet", "--initial-branch=main")
    git("add", "--all")
    git("commit", "--quiet", "--message=Add textkit")
    return settings
