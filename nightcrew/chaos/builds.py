"""A second installation of nightcrew: a copy of this one's code, over the same libraries."""

import shutil
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import nightcrew

_PACKAGES = ("nightcrew", "activities", "workflows")


@dataclass(frozen=True)
class Build:
    python: str
    code: Path


def copy_installation(folder: Path) -> Build:
    source, code = Path(nightcrew.__file__).parent.parent, folder / "code"
    for package in _PACKAGES:
        shutil.copytree(source / package, code / package)
    shutil.copy2(source / "worker.py", code)
    for path in code.rglob("*"):  # The installation may be read-only.
        path.chmod(path.stat().st_mode | 0o200)
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    paths = [code, *(Path(entry).absolute() for entry in sys.path if entry)]
    (packages / "nightcrew.pth").write_text("".join(f"{p}\n" for p in paths), encoding="utf-8")
    return Build(str(folder / "bin/python"), code)
