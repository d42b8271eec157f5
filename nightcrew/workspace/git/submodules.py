"""Checking out submodules. nightcrew does it itself, since `setup` has no git credentials."""

import posixpath
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nightcrew.core.text import one_line
from nightcrew.core.values import GitId
from nightcrew.workspace.git.command import Git, GitError, nul_split
from nightcrew.workspace.git.lfs import fill_large_files
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.repository import Repository


def fill_submodules(mirror: Mirror, files: Path, cancel: threading.Event) -> list[str]:
    """Returns what could not be fetched. That is not an error, as many submodules are optional."""
    absent = []
    for path, commit in mirror.submodules().items():
        if (inner := _mirror_of(mirror, path, commit, cancel)) is None:
            absent.append(f"{one_line(path)} (a submodule that could not be fetched)")
            continue
        git = Git(files / path)
        git("init", "--quiet", "--template=", inner.object_format)
        git("fetch", "--quiet", "--no-write-fetch-head", "--depth=1", "--", inner.path, commit)
        git("checkout", "--quiet", "--detach", commit)
        _, lacking = fill_large_files(inner, git, nul_split(git("ls-files", "-z")))
        lacking += fill_submodules(inner, git.cwd, cancel)
        absent += [f"{one_line(path)}/{each}" for each in lacking]
    return absent


def _mirror_of(outer: Mirror, path: str, commit: GitId, cancel: threading.Event) -> Mirror | None:
    for location in _locations(outer, path):
        with suppress(GitError):
            source = replace(outer.source, location=location)
            return Mirror.fetch(outer.home, source, commit, cancel)
    return None


def _locations(outer: Mirror, path: str) -> Iterator[str]:
    """The user's own copy first, then where `.gitmodules` says that it comes from."""
    source = outer.source
    if source.path and (source.path / path / ".git").exists():
        yield str(source.path / path)
    listing = outer.git.ask("config", "-z", "--list", f"--blob={outer.commit}:.gitmodules") or ""
    config = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
    for name in [key[:-5] for key in config if key.endswith(".path") and config[key] == path]:
        if (url := config.get(f"{name}.url")) and config.get(f"{name}.update") != "none":
            yield _beside(source, url) if url.startswith(("./", "../")) else url


def _beside(source: Repository, relative: str) -> str:
    origin = source.git.ask("config", "remote.origin.url") if source.path else None
    base = (origin or source.location).removesuffix("/.").rstrip("/")
    for part in posixpath.normpath(relative).split("/"):
        if part == "..":
            base = base.rpartition("/")[0] or base.rpartition(":")[0] + ":"
        else:
            base += part if base.endswith(":") else f"/{part}"
    return base
