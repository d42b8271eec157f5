"""One open workspace: commands run in it, and its files are read, written and snapshotted."""

import json
import os
import posixpath
import stat
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import psutil

from nightcrew.core.errors import BadInput
from nightcrew.core.limits.resources import Breach
from nightcrew.core.test_integrity.canary import is_code
from nightcrew.core.tools.paths import expanded
from nightcrew.core.values import GitId, digest
from nightcrew.host.platform import boot_id
from nightcrew.workspace.files import Files
from nightcrew.workspace.git.command import Git, nul_split
from nightcrew.workspace.git.lfs import notice_edits
from nightcrew.workspace.git.packs import pack_between
from nightcrew.workspace.sandbox import processes
from nightcrew.workspace.sandbox.environment import Purpose
from nightcrew.workspace.sandbox.limits.disk import DiskUse, DiskWatch
from nightcrew.workspace.sandbox.limits.watch import Watch
from nightcrew.workspace.sandbox.processes import Finished
from nightcrew.workspace.sandbox.sandbox import Sandbox
from nightcrew.workspace.snapshots.snapshots import Index, Snapshots

_FILE_TIMEOUT = 60
_OUTPUTS_KEPT = 30
# File tools run in the sandbox too, so no path or link can lead out of its view.
_READ = """
[ -d "$1" ] && { echo "it is a folder"; exit 1; }
[ -e "$1" ] || { echo "no such file"; exit 1; }
[ -f "$1" ] && [ -r "$1" ] || { echo "it is not a readable file"; exit 1; }
tail -n "+$2" < "$1" 2>/dev/null | head -c "$3"
"""
_WRITE = """
[ -e "$1" ] && [ ! -f "$1" ] && { echo "it is not a regular file"; exit 1; }
mkdir -p -- "$(dirname -- "$1")" && cat > "$1"
"""
_STAGED = """
git diff-index --cached -z --name-status --no-renames --ita-invisible-in-index "$1" 2>/dev/null
"""
_TAKEN_BACK = (
    b"\n[sandbox: What this command wrote is deleted, and its edits are undone. The disk limit "
    b"counts the whole workspace, with your home and $TMPDIR, so delete what you no longer need.]"
)
_STAGED_BYTES = 2**26


@cache
def _boot() -> str:
    """Files are not synced to disk, so a workspace is valid only until the machine restarts."""
    return boot_id() or str(psutil.boot_time())


@dataclass
class Marker:
    """What a workspace on disk holds."""

    recipe: str
    base: GitId
    index: Index
    clean: bool = True
    """False from the start of a command until its snapshot."""
    boot: str = ""
    demands: str = ""
    """The changes to manifests for which `setup` last ran here. Empty for none."""
    examined: GitId = ""
    """The last snapshot whose manifests were compared with `demands`."""
    absent: list[str] = field(default_factory=list)
    """Submodules and large files whose content could not be fetched, each with the reason."""
    staging: str = ""
    """The stamp of the agent's own git index when it was last read."""
    ever_staged: list[str] = field(default_factory=list)
    turn: str = ""
    """The number in its name, such as the 2 of `review-2`. Such workspaces share one folder."""
    disk: DiskUse | None = None
    """None while a command runs, so that one that is cut short has the files measured again."""

    @classmethod
    def read(cls, path: Path, recipe: str) -> "Marker | None":
        try:
            stored = json.loads((path / "marker").read_bytes())
            disk = stored.get("disk") and DiskUse(**stored["disk"])
            marker = cls(**stored | {"index": Index(**stored["index"]), "disk": disk})
        except (OSError, ValueError, TypeError, KeyError):
            return None
        return marker if (marker.recipe, marker.boot) == (recipe, _boot()) else None

    def write(self, path: Path) -> None:
        (path / "marker").write_text(json.dumps(vars(self) | {"boot": _boot()}, default=vars))


class Workspace:
    def __init__(
        self, path: Path, lock: int, sandbox: Sandbox, marker: Marker, cancel: threading.Event
    ) -> None:
        self.path = path
        self.marker = marker
        self.git = Git(path / "files", path / "git", holding=(lock,))
        self.snapshots = Snapshots(self.git, marker.index)
        self.rebuilt = False
        """Whether it was made anew just now, without earlier commands' ignored files."""
        self.set_up_again = False
        """Whether `setup` ran again just now, for a changed manifest."""
        self.failed_setup: Finished | None = None
        """How that ended, if it failed."""
        self.unsaved_since: GitId | None = None
        """The last snapshot, if nightcrew itself has changed the files since."""
        self.secrets = sandbox.secrets
        self._lock, self._sandbox, self._cancel = lock, sandbox, cancel
        self._files, self._root = Files(path / "files"), sandbox.inside(path, "files")

    def bash(self, command: str, limit: float, purpose: Purpose = "command") -> Finished:
        """Its output is redacted here, before anything can cut a secret in two."""
        disk, argv = self._watch_disk(purpose), ["bash", "-c", "--", command]
        self._mark(clean=False)
        with (
            self._sandbox.launch(self.path, self._lock, argv, purpose) as launch,
            Watch(self._sandbox.limits, disk) as watch,
        ):
            finished = processes.run(launch, limit, self._cancel, watch=watch)
        # Without its root, neither git nor the next command could start.
        (files := self.path / "files").mkdir(exist_ok=True)
        files.chmod(files.stat().st_mode | stat.S_IRWXU)
        finished = self._settle_disk(disk, finished, purpose)
        hidden = self._sandbox.hidden_programs(finished.output)
        remarks = "".join(f"\n[sandbox: {remark}]" for remark in [*launch.remarks, *hidden])
        return replace(finished, output=self.redact(finished.output + remarks.encode()))

    def relative(self, output: str) -> str:
        """Without this copy's own path, which means nothing in the task's other workspaces."""
        return output.replace(f"{self.path}/files/", "")

    def redact(self, content: bytes) -> bytes:
        return os.fsencode(self.secrets.redact(os.fsdecode(content)))

    def read(self, path: str, limit: int, start: int = 1) -> bytes:
        """Up to `limit` bytes, from line `start` on."""
        return self._file_tool(
            "read", _READ, [path, str(start), str(limit)], keep=2 * limit + 2_000
        )

    def write(self, path: str, content: bytes) -> None:
        self._mark(clean=False)
        self._file_tool("write", _WRITE, [path], stdin=content)
        self.snapshots.note_written([self.within(path)])

    def note_named(self, command: str, words: Iterable[str], since: int) -> None:
        """Record the files that a command named and wrote as the agent's own work.

        One that git ignores is more often a log or a build, so it counts only if it is code or a
        here-document, and the command spells out its first line.
        """
        paths = {path for path in map(self.within, words) if self._files.ctime(path) >= since}
        artefacts = self.snapshots.artefacts
        if paths := {p for p in paths if self._files.is_file(p) and not artefacts.is_old(p)}:
            for path in paths:
                start = self._files.head(path).strip().partition(b"\n")[0]
                if start and start in command.encode() and ("<<" in command or is_code(path)):
                    self.snapshots.note_written([path])
            self.snapshots.named |= paths

    def expand(self, path: str) -> str:
        """What a shell would take a file tool's path to mean."""
        variables = self._sandbox.environment(self.path, "file tool") | {"PWD": self._root}
        return expanded(path, variables, lambda start: bool(self._files.stat(self.within(start))))

    def snapshot(self) -> tuple[GitId, bytes | None]:
        """A snapshot of the files, and a pack of what is new since the last snapshot."""
        before, self.unsaved_since = self.unsaved_since or self.marker.index.tree, None
        if not self.marker.clean:
            self._read_staging()
        after = before if self.marker.clean else self.take()
        self._mark(clean=True)
        return after, None if after == before else pack_between(self.git, before, after)

    def take(self, rescan: bool = False) -> GitId:
        notice_edits(self.git)
        return self.snapshots.take(rescan)

    def restore(self, snapshot: GitId) -> bool:
        notice_edits(self.git, towards=snapshot)
        return self.snapshots.restore(snapshot)

    def keep(self) -> None:
        """Keep this throwaway copy's changes for the next call, instead of restoring it."""
        self._mark(clean=True)

    def save_output(self, output: str) -> str:
        """Keep a long output where commands can read it, and return its path there."""
        output = self.secrets.redact(output)
        folder, name = self.path / "outputs", f"{digest(output, length=8)}.txt"
        for old in sorted(folder.iterdir(), key=lambda p: -p.stat().st_mtime)[_OUTPUTS_KEPT:]:
            old.unlink()
        (folder / name).write_text(output, encoding="utf-8")
        return f"{self._sandbox.inside(self.path, 'outputs')}/{name}"

    def within(self, path: str) -> str:
        """The path from the top of the repository, or empty if it leads elsewhere."""
        inside = posixpath.relpath(posixpath.join(self._root, path), self._root)
        return "" if inside.partition("/")[0].lower() in ("..", ".git") else inside

    def _watch_disk(self, purpose: Purpose) -> DiskWatch:
        sandbox, known, self.marker.disk = self._sandbox, self.marker.disk, None
        own = [self.path / folder for folder in ("files", "home", "tmp", "cache/modules")]
        caches = [sandbox.downloads.path if self._shares(purpose) else self.path / "cache/packages"]
        known = None if purpose == "setup again" else known  # It may just have been lent modules.
        return DiskWatch(own, caches, sandbox.limits["disk"], known)

    def _shares(self, purpose: Purpose) -> bool:
        """Whether it writes to the repository's download cache, and not to a copy."""
        return purpose == "setup" or not self._sandbox.settings.isolated

    def _settle_disk(self, disk: DiskWatch, finished: Finished, purpose: Purpose) -> Finished:
        end = finished.end
        breach = end if isinstance(end, Breach) and end.resource == "disk" else None
        if not (breach := breach or disk.last_look(finished.written)):
            self.marker.disk = disk.use
            return finished
        disk.take_back()
        if self._shares(purpose) and disk.cached > breach.used // 2:
            self._sandbox.downloads.condemn()
        if self.marker.index.tree:
            self.restore(self.marker.index.tree)
        return replace(finished, end=breach, output=finished.output + _TAKEN_BACK)

    def _read_staging(self) -> None:
        """`git add -f`, `git mv` and `git rm --cached` say what the files alone cannot."""
        marker, index = self.marker, self.marker.index
        if (stamp := self._files.stamp(".git/index")) == marker.staging:
            return
        marker.staging, listing = stamp, []
        with suppress(BadInput):  # The agent may have broken its own repository.
            listing = nul_split(self._file_tool("read", _STAGED, [marker.base], keep=_STAGED_BYTES))
        changes = list(zip(listing[::2], map(self.within, listing[1::2]), strict=False))
        copied = self._sandbox.settings.copy_files
        index.staged = [path for kind, path in changes if kind == "A" and path not in copied]
        marker.ever_staged = sorted({*marker.ever_staged, *index.staged})
        withdrawn = set(marker.ever_staged).difference(index.staged)
        removed = [path for kind, path in changes if kind == "D"]
        index.unstaged = [*removed, *sorted(withdrawn)] if stamp else []

    def _mark(self, clean: bool) -> None:
        if self.marker.clean != clean:
            self.marker.clean = clean
            self.marker.write(self.path)

    def _file_tool(
        self, verb: str, script: str, args: Sequence[str], stdin: bytes = b"", keep: int = 2_000
    ) -> bytes:
        with self._sandbox.launch(
            self.path, self._lock, ["sh", "-c", script, verb, *args], "file tool"
        ) as launch:
            done = processes.run(launch, _FILE_TIMEOUT, self._cancel, stdin, keep)
        if done.end != 0:
            said = done.output[-500:].decode(errors="replace").strip().rpartition(": ")[2]
            raise BadInput(f"Cannot {verb} {args[0]}: {said or done.ending}.")
        return done.output
