"""Git LFS. Commands see each file's content, and snapshots hold its pointer until it is edited."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.core.text import one_line
from nightcrew.core.values import GitId
from nightcrew.host.files import write_atomically
from nightcrew.workspace.files import Files
from nightcrew.workspace.git.command import Git, GitError, nul_joined, nul_split
from nightcrew.workspace.git.mirror import Mirror

_POINTER = re.compile(rb"version https://\S+\noid sha256:([0-9a-f]{64})\nsize \d+\n")
_LISTED = 5


def fill_large_files(
    mirror: Mirror, git: Git, tracked: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """Replace a new checkout's pointers. Returns the hash of each file, and those not found."""
    pointers = dict(_pointers(git, tracked))
    stores = list(_stores(mirror)) if pointers else []
    if not all(_find(stores, hash) for hash in pointers.values()):
        _fetch(mirror)
    filled = {}
    for path, hash in pointers.items():
        if content := _find(stores, hash):
            shutil.copyfile(content, git.cwd / path)
            filled[path] = hash
    if filled:
        git("update-index", "--assume-unchanged", "-z", "--stdin", input=nul_joined(filled))
    lacking = [one_line(path) for path in pointers if path not in filled][:_LISTED]
    return filled, [f"{path} (only its Git LFS pointer could be had)" for path in lacking]


def hold_as_pointers(git: Git, commit: GitId, filled: Mapping[str, str]) -> None:
    """Add the pointers to nightcrew's empty index, and tell git to skip the files on disk."""
    if not filled:
        return
    entries = nul_split(git("ls-tree", "-r", "-z", commit))
    pointers = [entry for entry in entries if entry.partition("\t")[2] in filled]
    git("update-index", "-z", "--index-info", input=nul_joined(pointers))
    git("update-index", "--skip-worktree", "-z", "--stdin", input=nul_joined(filled))
    watched = {path: [hash, Files(git.cwd).stamp(path)] for path, hash in filled.items()}
    _record(git).write_text(json.dumps(watched))


def notice_edits(git: Git, towards: GitId | None = None) -> None:
    """Let git see each large file that has changed, or that restoring `towards` will change."""
    if not _record(git).exists():
        return
    watched, files = json.loads(_record(git).read_text()), Files(git.cwd)
    touched = {path for path, (_, stamp) in watched.items() if files.stamp(path) != stamp}
    edited = {path for path in touched if _hash(git.cwd / path) != watched[path][0]}
    if towards:
        changing = git("diff-index", "--cached", "-z", "--name-only", towards)
        edited |= watched.keys() & set(nul_split(changing))
    for path in touched:
        watched[path][1] = files.stamp(path)
    for path in edited:
        git.attempt("update-index", "--no-skip-worktree", "--", path)
        del watched[path]
    if touched or edited:
        write_atomically(_record(git), json.dumps(watched))


def check_none_in_lfs(git: Git, commit: GitId, changed: Sequence[str]) -> None:
    """Raises `BadInput`, for the coder, if `commit` keeps such paths in LFS. It uses the index."""
    git("read-tree", commit)
    for path in _in_lfs(git, changed):
        raise BadInput(
            f"{one_line(path)} belongs in Git LFS, so a change to it cannot be delivered. Undo "
            "that change (`git checkout` or `rm`), or call `give_up` and say what it needs."
        )


def _in_lfs(git: Git, paths: Sequence[str]) -> list[str]:
    ask = ("check-attr", "--cached", "-z", "--stdin", "filter")
    answers = nul_split(git(*ask, input=nul_joined(paths)))
    return [path for path, value in zip(answers[::3], answers[2::3], strict=True) if value == "lfs"]


def _pointers(git: Git, tracked: Sequence[str]) -> Iterator[tuple[str, str]]:
    for path in _in_lfs(git, tracked):
        file = git.cwd / path
        small = file.is_file() and not file.is_symlink() and file.stat().st_size < 1024
        if small and (pointer := _POINTER.match(file.read_bytes())):
            yield path, pointer[1].decode()


def _stores(mirror: Mirror) -> Iterator[Path]:
    yield mirror.path / "lfs"
    if (checkout := mirror.source.path) is not None:
        git = mirror.source.git
        common = checkout / git.line("rev-parse", "--git-common-dir")
        yield common / (git.ask("config", "lfs.storage") or "lfs")


def _find(stores: Sequence[Path], hash: str) -> Path | None:
    places = (store / "objects" / hash[:2] / hash[2:4] / hash for store in stores)
    return next((place for place in places if place.is_file()), None)


def _fetch(mirror: Mirror) -> None:
    """With the user's login, but in the mirror: `git lfs` writes to the config where it runs."""
    source, own = mirror.source, mirror.git
    origin = source.git.ask("config", "remote.origin.url") if source.path else source.location
    server = source.git.ask("config", "lfs.url") if source.path else None
    server = server or own.ask("config", f"--blob={mirror.commit}:.lfsconfig", "lfs.url")
    if origin or server:
        where = ["-c", f"remote.origin.url={origin or server}"]
        where += ["-c", f"lfs.url={server}"] if server else []
        with suppress(GitError):
            source.reaching(own)(*where, "lfs", "fetch", "origin", mirror.commit)


def _record(git: Git) -> Path:
    return Path(str(git.git_dir), "info/large-files")


def _hash(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None
