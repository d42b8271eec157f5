"""Finding the programs that nightcrew needs, and fetching pinned versions of those not on PATH."""

import asyncio
import base64
import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import platformdirs

from nightcrew.core.errors import Unavailable
from nightcrew.host import platform
from nightcrew.host.files import locked, remove_tree

_PACKAGES = {
    "temporal": ("temporalio-cli", "1.7.0"),
    "bwrap": ("bubblewrap", "0.11.1"),
    "rg": ("ripgrep", "15.2.0"),
    "node": ("nodejs", "24.16.0"),
}
_OLDEST_NODE = (22, 12)
_SRT = "@anthropic-ai/sandbox-runtime@0.0.84"
"""nightcrew calls its inner modules, so read those of a new version before it is pinned here."""
_SRT_SHA512 = (
    "uwaZWMpoaZ8mqIsbCRwtsTMFi1eXcuKSZryjijvej63jb8y934KE3B9VMIAUZkpQOV2YECVjeJWNJccd5yz0Og=="
)


def programs_folder() -> Path:
    return platformdirs.user_cache_path("nightcrew")


def superseded_programs() -> Iterator[Path]:
    """The fetched versions other than those that are pinned here."""
    for package, version in (*_PACKAGES.values(), _SRT.partition("/")[2].split("@")):
        fetched = programs_folder().glob(f"{package}-[0-9]*/")
        yield from (folder for folder in fetched if folder.name != f"{package}-{version}")


def find_program(name: str) -> Path:
    return Path(found).absolute() if (found := shutil.which(name)) else _from_conda(name)


@cache
def find_node() -> Path:
    """A Node that is new enough for srt: the program itself, and not a version manager's shim."""
    ask = ["node", "-p", "process.versions.node + ' ' + process.execPath"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        said = subprocess.run(ask, cwd="/", capture_output=True, text=True, timeout=60).stdout
        version, path = said.strip().split(" ", 1)
        if tuple(map(int, version.split("."))) >= _OLDEST_NODE:
            return Path(path)
    return _from_conda("node")


def find_srt() -> Path:
    """The folder of its npm package. The modules that nightcrew calls need no other package."""
    try:
        return _fetched(_SRT.partition("/")[2].replace("@", " "), "npm", _unpack_srt) / "package"
    except Exception as error:
        raise Unavailable(
            f"Fetching {_SRT} failed: {error}\nRun `npm cache add {_SRT}`, and try again."
        ) from error


@cache
def ripgrep() -> Path | None:
    """None if it cannot be had. Agents can work without it, so that stops no run."""
    try:
        return find_program("rg").resolve()
    except Unavailable:
        return None


def _from_conda(name: str) -> Path:
    package, version = _PACKAGES[name]
    try:
        prefix = _fetched(f"{package} {version}", "conda-forge", partial(_create, package, version))
    except Exception as error:
        brew = f"Run `brew install {'ripgrep' if name == 'rg' else name}`."
        raise Unavailable(
            f"`{name}` is not on PATH{', or is too old' * (name == 'node')}, and fetching "
            f"{package} {version} from conda-forge failed: {error}\n"
            + (brew if platform.MACOS else "Install it yourself and put it on PATH.")
        ) from error
    return prefix / "bin" / name


def _fetched(what: str, source: str, fetch: Callable[[Path], None]) -> Path:
    prefix = programs_folder() / what.replace(" ", "-")
    if not (complete := prefix / "complete").exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with locked(prefix.with_name(f"{prefix.name}.lock")):
            if not complete.exists():
                print(f"Fetching {what} from {source}...", file=sys.stderr)
                remove_tree(prefix)
                fetch(prefix)
                complete.touch()
    with suppress(OSError):
        os.utime(prefix)  # So that a nightcrew which pins another version does not trim it.
    return prefix


def _unpack_srt(prefix: Path) -> None:
    """npm knows the user's registry and proxy. It only downloads, and runs no script."""
    prefix.mkdir()
    env = os.environ | {"PATH": f"{find_node().parent}{os.pathsep}{os.environ.get('PATH', '')}"}
    pack = ["npm", "pack", "--ignore-scripts", "--prefer-offline", "--loglevel=error", _SRT]
    done = subprocess.run(pack, cwd=prefix, env=env, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise OSError(" ".join(done.stderr.split())[:300])
    [archive] = prefix.glob("*.tgz")
    if hashlib.sha512(archive.read_bytes()).digest() != base64.b64decode(_SRT_SHA512):
        raise OSError("the download does not have the pinned checksum.")
    with tarfile.open(archive) as files:
        files.extraction_filter = lambda member, _: member  # The checksum vouches for them all.
        files.extractall(prefix)
    archive.unlink()


def _create(package: str, version: str, prefix: Path) -> None:
    with ThreadPoolExecutor(1) as thread:  # The caller may be in an event loop.
        thread.submit(asyncio.run, _install(package, version, prefix)).result()


async def _install(package: str, version: str, prefix: Path) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(
        ["conda-forge"], [f"{package}=={version}"], virtual_packages=machine
    )
    await rattler.install(records, prefix, show_progress=False)
