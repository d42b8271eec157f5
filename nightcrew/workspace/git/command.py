"""Running git without the user's config, hooks or environment, unless the caller passes them."""

import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nightcrew.core.errors import Unavailable
from nightcrew.core.settings.commit import EMAIL, NAME
from nightcrew.host.capture import FLOOD_BYTES, FLOODED, Capture

_TIMEOUT = 20 * 60
_POLL, _GRACE = 0.2, 2
_NO_USER_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_AUTHOR_NAME": NAME,
    "GIT_AUTHOR_EMAIL": EMAIL,
    "GIT_COMMITTER_NAME": NAME,
    "GIT_COMMITTER_EMAIL": EMAIL,
    "LC_ALL": "C",
}
_TRANSPORT = ("GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_CONFIG_", "GIT_PROXY", "GIT_HTTP_")
_PUSH = (
    *("-c", "advice.pushUpdateRejected=false", "push"),
    *("--quiet", "--no-follow-tags", "--recurse-submodules=no"),
)
_UNSUPPORTED = {
    "does not support --signed push": "push.gpgSign=false",
    "does not support push options": "push.pushOption=",
}


class GitError(Exception):
    """Git failed. The message is what it said."""


def user_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """What git needs to reach a repository as the user would, but nothing that names one."""
    kept = {
        k: v for k, v in variables.items() if not k.startswith("GIT_") or k.startswith(_TRANSPORT)
    }
    return kept | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


def push_with(run: Callable[..., object], *args: str) -> None:
    """Push as the user's config asks, leaving out any option that the receiver does not support."""
    without: list[str] = []
    while True:
        try:
            run(*without, *_PUSH, *args)
            return
        except GitError as error:
            off = next((off for said, off in _UNSUPPORTED.items() if said in str(error)), None)
            if off is None or off in without:
                raise
            without += ["-c", off]


def line_joined(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))


def nul_joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def nul_split(output: bytes) -> list[str]:
    return [os.fsdecode(part) for part in output.split(b"\0")[:-1]]


def refs_in(listing: str, under: str = "") -> dict[str, str]:
    """The id of each ref, from what `ls-remote` printed. Its name is what follows `under`."""
    return {name: id for id, name in re.findall(rf"(?m)^(\w+)\t{under}(.+)$", listing)}


def branches_in(listing: str) -> dict[str, str]:
    return refs_in(listing, "refs/heads/")


def _communicate(
    process: subprocess.Popen[bytes], input: bytes, deadline: float
) -> subprocess.CompletedProcess[bytes]:
    """As `Popen.communicate`, but stderr is bounded, since a remote can write to it at will.

    It returns once git has ended, though a process that git left running may still have the pipes.
    """
    assert process.stdin and process.stdout and process.stderr
    output, said, unsent = list[bytes](), Capture(), memoryview(input)
    readers = {process.stdout.fileno(): output.append, process.stderr.fileno(): said.add}
    poll = select.poll()
    for pipe in readers:
        poll.register(pipe, select.POLLIN)
    poll.register(process.stdin, select.POLLOUT)
    os.set_blocking(process.stdin.fileno(), False)
    while readers or not process.stdin.closed:
        if (left := deadline - time.monotonic()) <= 0:
            raise subprocess.TimeoutExpired(process.args, 0)
        if said.total > FLOOD_BYTES:
            raise GitError(f"git {FLOODED}")
        ended = process.poll() is not None  # Asked first, so all that it wrote is in the pipes.
        ready = poll.poll(0 if ended else min(left, _POLL) * 1000)
        if ended and not ready:
            break
        for pipe, _ in ready:
            if pipe not in readers:
                if not (unsent := _send(pipe, unsent)):
                    poll.unregister(pipe)
                    process.stdin.close()
            elif chunk := os.read(pipe, 2**16):
                readers[pipe](chunk)
            else:
                poll.unregister(pipe)
                del readers[pipe]
    code = process.wait(max(deadline - time.monotonic(), 0))
    return subprocess.CompletedProcess(process.args, code, b"".join(output), said.kept())


def _send(pipe: int, unsent: memoryview) -> memoryview:
    """What is still to be sent. Git may end without reading all of it."""
    try:
        return unsent[os.write(pipe, unsent) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:
        return unsent[:0]


def _end(process: subprocess.Popen[bytes]) -> None:
    """What git started goes with it, or a stalled transport would keep the locks that git held."""
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)  # On this one, git removes its lock files.
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
        process.kill()


class Change(NamedTuple):
    """One path that differs between two trees. An id or mode is all zeros if it is absent."""

    path: str
    old_id: str
    new_id: str
    new_mode: str

    @property
    def is_removal(self) -> bool:
        return self.new_mode == "000000"


@dataclass(frozen=True)
class Git:
    cwd: Path
    git_dir: Path | None = None
    env: Mapping[str, str] = field(
        default_factory=lambda: _NO_USER_CONFIG | {"PATH": os.environ.get("PATH", os.defpath)}
    )
    holding: tuple[int, ...] = ()
    """Locks that git keeps too, so that they outlast this process for as long as git does."""
    config: tuple[str, ...] = ()
    """Each `key=value`, which outranks every config file."""

    def attempt(
        self, *args: str | Path, input: bytes = b"", timeout: float = _TIMEOUT
    ) -> subprocess.CompletedProcess[bytes]:
        where = [] if self.git_dir is None else [f"--git-dir={self.git_dir}", "--work-tree=."]
        config = [arg for setting in self.config for arg in ("-c", setting)]
        try:
            process = subprocess.Popen(
                ["git", *where, *config, *args],
                bufsize=0,
                cwd=self.cwd,
                env=self.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=self.holding,
                start_new_session=True,  # With no terminal, ssh cannot stop to ask for anything.
            )
        except FileNotFoundError as error:
            if error.filename == "git":
                raise Unavailable("`git` is not on PATH. Install it.") from None
            raise
        with process:
            try:
                return _communicate(process, input, time.monotonic() + timeout)
            except subprocess.TimeoutExpired:
                raise GitError(f"git {args[0]} did not end within {timeout:g} seconds") from None
            finally:
                _end(process)

    def __call__(self, *args: str | Path, input: bytes = b"", timeout: float = _TIMEOUT) -> bytes:
        done = self.attempt(*args, input=input, timeout=timeout)
        if done.returncode:
            said = (done.stderr or done.stdout).decode(errors="replace").strip()
            raise GitError(said or f"git {args[0]} exited with {done.returncode}")
        return done.stdout

    def line(self, *args: str | Path, input: bytes = b"") -> str:
        return os.fsdecode(self(*args, input=input)).removesuffix("\n")

    def changed(self, old: str, new: str, kinds: str = "ADMT") -> list[str]:
        """The paths that were added, deleted, modified or changed type between two trees."""
        diff = ("diff-tree", "-r", "-z", "--name-only", "--no-renames", f"--diff-filter={kinds}")
        return nul_split(self(*diff, old, new))

    def changes(self, old: str, new: str, *options: str) -> Iterator[Change]:
        parts = nul_split(self("diff-tree", "-r", "-z", "--no-renames", *options, old, new))
        for fields, path in zip(parts[::2], parts[1::2], strict=True):
            _, new_mode, old_id, new_id, _ = fields.split()
            yield Change(path, old_id, new_id, new_mode)

    def holds(self, commit: str, ancestor: str) -> bool:
        """Whether `ancestor` is in the history of `commit`."""
        return self.ask("merge-base", "--is-ancestor", ancestor, commit) is not None

    def files_of(self, tree: str) -> list[str]:
        return nul_split(self("ls-tree", "-r", "-z", "--name-only", tree))

    def tree_of(self, commit: str) -> str:
        return self.line("rev-parse", f"{commit}^{{tree}}")

    def ask(self, *args: str | Path) -> str | None:
        """What git printed, or None if it failed."""
        done = self.attempt(*args)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")
