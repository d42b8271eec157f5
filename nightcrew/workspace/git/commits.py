"""Making the commits that people see, with the author and the signature that `[commit]` asks."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nightcrew.core.settings import CommitSettings
from nightcrew.core.values import GitId, hash_name
from nightcrew.host.files import SCRATCH, locked
from nightcrew.host.platform import sync_to_disk
from nightcrew.workspace.git.changes import ScratchRepo
from nightcrew.workspace.git.command import Git
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.git.signing import sign


@dataclass(frozen=True)
class Committer:
    settings: CommitSettings
    repository: Repository

    def commit(
        self, scratch: ScratchRepo, tree: GitId, parents: Sequence[GitId], message: str, at: float
    ) -> GitId:
        """The same arguments give the same commit, so delivering twice delivers once.

        No two signatures are alike, so the first is kept, under the id of the unsigned commit.
        """
        env = _identity(self.settings, at)
        git = replace(scratch.git, env={**scratch.git.env, **env})
        unsigned = replace(scratch, git=git).commit(tree, parents, message, at)
        if not self.settings.sign:
            return unsigned
        (folder := scratch.mirror_path / "signed").mkdir(exist_ok=True)
        with locked(folder / "lock"):
            if not (kept := folder / unsigned).exists():
                arguments = [*(word for parent in parents for word in ("-p", parent)), tree]
                signed = sign(self.repository, git, arguments, message, env)
                with (folder / "new").open("wb") as file:
                    file.write(git("cat-file", "commit", signed))
                    file.flush()
                    sync_to_disk(file.fileno())
                (folder / "new").rename(kept)
        return git.line("hash-object", "-w", "-t", "commit", "--stdin", input=kept.read_bytes())


def earlier_attempt(git: Git, commit: GitId, tip: GitId) -> GitId:
    """The commit in the history of `tip` that an earlier attempt made in the place of `commit`.

    Another host signs anew, and a release or a reload may change the message. If there is no such
    commit, it is `commit` itself.
    """
    log = ("log", "--format=%H %T %ct %P")
    _, made = git.line(*log, "-1", commit, "--").split(" ", 1)
    lines = git.line(*log, tip, "--not", *made.split()[2:], "--").splitlines()
    return next((line.split()[0] for line in lines if line.endswith(f" {made}")), commit)


def try_signing(repository: Repository, settings: CommitSettings, like: GitId) -> None:
    """Raises `CannotSign` if a delivery would. It writes nothing to the repository."""
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as folder:
        form = f"--object-format={hash_name(like)}"
        Git(Path(folder))("init", "--quiet", "--bare", "--template=", form)
        git = Git(Path(folder), Path(folder))
        sign(repository, git, [git.line("mktree")], "A trial\n", _identity(settings, 1))


def _identity(settings: CommitSettings, at: float) -> dict[str, str]:
    name, address = settings.identity
    parts = {"NAME": name, "EMAIL": address, "DATE": f"@{int(at)} +0000"}
    return {f"GIT_{who}_{part}": parts[part] for who in ("AUTHOR", "COMMITTER") for part in parts}
