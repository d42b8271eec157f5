"""What a recogniser reads, and what it returns."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from nightcrew.core.limits.registries import Registry
from nightcrew.core.settings.fields import matcher
from nightcrew.core.values import GitId
from nightcrew.intake.documents import Document, decode, parse_document
from nightcrew.workspace.git.command import Git


@dataclass(frozen=True)
class Commands:
    """How to set a project up and test it."""

    tool: str
    setup: str | None
    test: str
    junit: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """What the user should know before trusting it."""
    check: tuple[str, ...] = ()
    registry: Registry | None = None
    """Where its dependencies come from."""


@dataclass(frozen=True)
class Project:
    """The files of a commit. A run sees no others, so a lock file that is ignored is no use."""

    git: Git
    commit: GitId
    folder: str = ""
    """Each path is from here."""

    @cached_property
    def files(self) -> frozenset[str]:
        return frozenset(self.git.files_of(f"{self.commit}:{self.folder}"))

    def has(self, *paths: str) -> bool:
        return not self.files.isdisjoint(paths)

    def mentions(self, words: str) -> bool:
        """Whether any file does, such as a Makefile, a guide or a CI workflow."""
        return self.git.ask("grep", "-qIF", "-e", words, self.commit, "--") is not None

    def text(self, path: str) -> str:
        """Empty if there is no such file."""
        return os.fsdecode(self._content(path)).removeprefix("\ufeff")

    def document(self, path: str) -> Document:
        return parse_document(decode(self._content(path), path), path) if self.has(path) else {}

    def _content(self, path: str) -> bytes:
        blob = f"{self.commit}:{Path(self.folder, path)}"
        return self.git("cat-file", "blob", blob) if self.has(path) else b""

    def members(self, patterns: list[str], manifest: str) -> list[Document]:
        """The manifests of a workspace's members. A pattern that starts with `!` excludes."""
        rules = [
            f"{'!' * pattern.startswith('!')}/{os.path.normpath(pattern.lstrip('!'))}/{manifest}"
            for pattern in patterns
        ]
        candidates = sorted(path for path in self.files if path.endswith(f"/{manifest}"))
        return [self.document(path) for path in filter(matcher(tuple(rules)), candidates)]


def table(document: Document, *keys: str) -> Document:
    """The table under these keys, or an empty one where a manifest has something else there."""
    found: Any = document
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def strings(document: Document, key: str) -> list[str]:
    found = document.get(key)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []
