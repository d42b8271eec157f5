"""Signing a commit as the user's own `git commit -S` would, without ever asking for anything."""

import tempfile
import threading
from pathlib import Path

from nightcrew.core.errors import Missing
from nightcrew.core.text import decode_output, one_line
from nightcrew.core.values import GitId
from nightcrew.host.files import SCRATCH
from nightcrew.workspace.git.command import Git
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.sandbox import processes

_LIMIT = 60
_PROMPTS = ("DISPLAY", "WAYLAND_DISPLAY", "GPG_TTY", "SSH_ASKPASS")
# gpg-agent would ask on the screen where it was started, whatever gpg's own environment says.
_QUIET_GPG = '#!/bin/sh\nexec gpg --batch --pinentry-mode error "$@"\n'


class CannotSign(Missing):
    def __init__(self, said: str) -> None:
        super().__init__(
            f"`commit.sign`: git could not sign. {said}",
            "Make `git commit -S` work without a prompt where the worker runs: set "
            "user.signingKey, and unlock the key in ssh-agent or gpg-agent.",
        )


def sign(
    repository: Repository, scratch: Git, arguments: list[str], message: str, env: dict[str, str]
) -> GitId:
    """`git commit-tree -S`, with the config of the user's repository and the objects of `scratch`.

    The signer is the committer, since that is whom a forge looks for in the key.
    """
    git = repository.git if repository.path else repository.reaching(scratch)
    if git.ask("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT"):
        env = {
            k: v for k, v in env.items() if k not in ("GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")
        }
    env = {name: value for name, value in git.env.items() if name not in _PROMPTS} | env
    env |= {"SSH_ASKPASS_REQUIRE": "never", "GIT_OBJECT_DIRECTORY": f"{scratch.git_dir}/objects"}
    env |= {"GIT_DIR": str(git.git_dir)} if git.git_dir else {}
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as folder:
        config = [*git.config, "i18n.commitEncoding=UTF-8"]
        if not git.ask("config", "--get-regexp", r"^gpg\.(openpgp\.)?program$"):
            (wrapper := Path(folder, "gpg")).write_text(_QUIET_GPG)
            wrapper.chmod(0o700)
            config.append(f"gpg.program={wrapper}")
        options = [word for setting in config for word in ("-c", setting)]
        launch = processes.Launch(
            ["git", *options, "commit-tree", "-S", *arguments], env, git.cwd, ()
        )
        finished = processes.run(launch, _LIMIT, threading.Event(), message.encode())
    output = decode_output(finished.output).strip()
    if finished.end != 0:
        raise CannotSign(f"It {finished.ending}. {one_line(output, 400)}".strip())
    return output.rpartition("\n")[2]
