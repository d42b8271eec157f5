"""Turning a snapshot into what is delivered: a tree, a diff, a commit."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from nightcrew.core.test_integrity.tampering import Edit
from nightcrew.core.values import GitId
from nightcrew.host.files import SCRATCH, ignores_case, remove_tree
from nightcrew.workspace.git.command import Git, GitError, nul_joined
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.packs import pack_between, unpack
from nightcrew.workspace.git.texts import read_blobs
from nightcrew.workspace.snapshots.snapshots import EXACT_BYTES

# A `-diff` or `binary` in .gitattributes would hide a text file's change from the review.
_DIFF_BY_CONTENT = "* !diff\n"


@dataclass(frozen=True)
class Stat:
    files: list[str]
    added: int
    removed: int


@dataclass(frozen=True)
class ScratchRepo:
    """A scratch git directory that holds the base commit and a task's snapshots."""

    git: Git
    base: GitId

    @property
    def mirror_path(self) -> Path:
        """The folder of the mirror whose objects it reads. It outlasts this directory."""
        alternates = Path(str(self.git.git_dir), "objects/info/alternates")
        return Path(os.fsdecode(alternates.read_bytes()).removesuffix("\n")).parent

    def deliverable(self, origin: GitId, snapshot: GitId) -> GitId:
        """The base plus only the paths that changed, added as `git add` would add them.

        The snapshot itself would not do: it holds CRLF where the repository stores LF, and
        whatever `setup` did to tracked files.
        """
        return self._carry(origin, snapshot, onto=self.base, exact=True)

    def as_snapshot(self, origin: GitId, tree: GitId) -> GitId:
        """The reverse: the files that a workspace would hold with `tree` checked out in it."""
        return self._carry(self.base, tree, onto=origin, exact=False)

    def _carry(self, old: GitId, new: GitId, onto: GitId, exact: bool) -> GitId:
        """Apply what `new` changes to `onto`. One side is byte-exact, the other as git stores."""
        git, attributes = self.git, Path(str(self.git.git_dir), "info/attributes")
        changes = list(git.changes(old, new))
        written = nul_joined(change.path for change in changes if not change.is_removal)
        removed = nul_joined(change.path for change in changes if change.is_removal)
        remove_tree(git.cwd)
        git.cwd.mkdir()
        attributes.write_text(EXACT_BYTES if exact else "")
        git("read-tree", new)
        git("checkout-index", "--force", "-z", "--stdin", input=written)
        attributes.write_text("" if exact else EXACT_BYTES)
        git("read-tree", onto)
        if removed:
            git("update-index", "--force-remove", "-z", "--stdin", input=removed)
        git("update-index", "--add", "--replace", "-z", "--stdin", input=written)
        attributes.write_text(_DIFF_BY_CONTENT)
        return git.line("write-tree")

    def with_paths(
        self,
        tree: GitId,
        other: GitId,
        paths: Sequence[str],
        texts: Mapping[str, str] | None = None,
    ) -> GitId:
        """`tree`, with these paths as `other` has them, and these files rewritten."""
        self.git("read-tree", tree)
        if paths:
            only = ("--pathspec-from-file=-", "--pathspec-file-nul")
            self.git("reset", "--quiet", other, *only, input=nul_joined(paths))
        for path, text in (texts or {}).items():
            id = self.git.line("hash-object", "-w", "--stdin", input=text.encode(errors="replace"))
            self.git("update-index", "--add", "--cacheinfo", "100644", id, path)
        return self.git.line("write-tree")

    def edits(self, old: GitId, new: GitId, wanted: Callable[[str], bool]) -> list[Edit]:
        """The text, before and after, of those changed files that are wanted."""
        sides = {path: (a, b) for path, a, b, _ in self.git.changes(old, new) if wanted(path)}
        ids = {id for both in sides.values() for id in both if id.strip("0")}
        texts = {id: b.decode(errors="replace") for id, b in read_blobs(self.git, ids).items()}
        return [Edit(path, texts.get(a), texts.get(b)) for path, (a, b) in sides.items()]

    def three_way(self, ancestor: GitId, ours: GitId, theirs: GitId) -> tuple[GitId, list[str]]:
        """The merged tree, with markers in the files that are returned as conflicts."""
        root = self.commit(self.git.tree_of(ancestor), [], "ancestor", at=1)
        for name, side in {"yours": ours, "theirs": theirs}.items():
            self.git(
                "update-ref",
                f"refs/heads/{name}",
                self.commit(self.git.tree_of(side), [root], name, at=1),
            )
        return self.merged("yours", "theirs")

    def merged(self, ours: GitId, theirs: GitId) -> tuple[GitId, list[str]]:
        """The same for two commits, by their own history."""
        merge = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z")
        done = self.git.attempt(*merge, ours, theirs)
        if done.returncode not in (0, 1) or not done.stdout:
            raise GitError(done.stderr.decode(errors="replace"))
        tree, *conflicts = filter(None, done.stdout.decode(errors="replace").split("\0"))
        return tree, conflicts or ["(git names no file)"] * done.returncode

    def patch_id(self, diff: bytes) -> str:
        """Git's, by which a rebased copy is found, and then the hash of this very diff.

        Git's alone misses the paths of a moved binary file, and where in a file a hunk lies.
        """
        found = self.git.attempt("patch-id", "--verbatim", input=diff).stdout.split()
        return f"{found[0].decode() if found else ''}-{hashlib.sha256(diff).hexdigest()[:24]}"

    def diff(self, tree: GitId) -> bytes:
        return self.git("diff-tree", "-p", "-M", "--binary", self.base, tree)

    def whole_diff(self, tree: GitId) -> str:
        """With every line of each changed file."""
        diff = self.git("diff-tree", "-p", "-M", "--unified=100000000", self.base, tree)
        return diff.decode(errors="replace")

    def readable_diff(self, tree: GitId) -> str:
        return readable(self.diff(tree))

    def stat(self, old: GitId, new: GitId) -> Stat:
        listing = self.git("diff-tree", "-r", "-z", "--numstat", "--no-renames", old, new)
        rows = [row.split("\t", 2) for row in listing.decode(errors="replace").split("\0")[:-1]]
        added, removed = (sum(int(row[i]) for row in rows if row[i] != "-") for i in (0, 1))
        return Stat([row[2] for row in rows], added, removed)

    def pack(self, tree: GitId) -> bytes:
        return pack_between(self.git, self.base, tree)

    def commit(self, tree: GitId, parents: Sequence[GitId], message: str, at: float) -> GitId:
        """The same arguments give the same commit, so delivering twice delivers once."""
        date = f"@{int(at)} +0000"
        dated = replace(
            self.git, env={**self.git.env, "GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        )
        return dated.line(
            "commit-tree",
            *(arg for parent in parents for arg in ("-p", parent)),
            tree,
            input=message.encode(),
        )


def unplaced(diff: bytes) -> bytes:
    """A diff without what a rebase alone changes: line numbers, and the ids of text files."""
    return re.sub(rb"(?m)^index \S+(?=.*\n--- )|^@@ .*", b"", diff)


def readable(diff: bytes) -> str:
    """A diff without the encoded content of its binary files."""
    text = diff.decode(errors="replace")
    return re.sub(r"(?ms)^GIT binary patch\n.*?(?=^diff --git |\Z)", "(a binary file)\n", text)


def _scratch_folder(mirror: Mirror) -> Path:
    """Paths that a workspace tells apart must not be merged on their way to a commit."""
    usual = Path(tempfile.gettempdir())
    if ignores_case(usual) and not ignores_case(mirror.objects):
        return mirror.home.folder("scratch")
    return usual


@contextmanager
def open_scratch_repo(mirror: Mirror, packs: Sequence[bytes]) -> Iterator[ScratchRepo]:
    with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=_scratch_folder(mirror)) as folder:
        files = Path(folder, "files")
        files.mkdir()
        git = mirror.new_git_dir(Path(folder, "git"), files)
        unpack(git, packs, like=mirror.commit)
        yield ScratchRepo(git, mirror.commit)
