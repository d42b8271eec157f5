"""Finding the programs that nightcrew needs, and fetching from conda-forge those not on PATH."""

import asyncio
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import platformdirs

from nightcrew.core.errors import Unavailable
from nightcrew.host.files import locked, remove_tree

_PACKAGES = {
    "temporal": ("temporalio-cli", "1.7.0"),
    "bwrap": ("bubblewrap", "0.11.1"),
    "rg": ("ripgrep", "15.2.0"),
}


def find_program(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found).absolute()
    package, version = _PACKAGES[name]
    prefix = platformdirs.user_cache_path("nightcrew") / f"{package}-{version}"
    complete = prefix / "complete"
    try:
        if not complete.exists():
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with locked(prefix.parent / "lock"):
                if not complete.exists():
                    print(f"Fetching {package} {version} from conda-forge...", file=sys.stderr)
                    remove_tree(prefix)
                    with ThreadPoolExecutor(1) as thread:  # The caller may be in an event loop.
                        thread.submit(asyncio.run, _install(package, version, prefix)).result()
                    complete.touch()
    except Exception as error:
        raise Unavailable(
            f"`{name}` is not on PATH, and fetching {package} {version} from conda-forge failed: "
            f"{error}\nInstall it yourself and put it on PATH."
        ) from error
    return prefix / "bin" / name


@cache
def ripgrep() -> Path | None:
    """None if it cannot be had. Agents can work without it, so that stops no run."""
    try:
        return find_program("rg").resolve()
    except Unavailable:
        return None


async def _install(package: str, version: str, prefix: Path) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(
        ["conda-forge"], [f"{package}=={version}"], virtual_packages=machine
    )
    await rattler.install(records, prefix, show_progress=False)
