"""Reading files from git's objects, many at a time."""

import io
import os
import re
from collections.abc import Collection

from nightcrew.core.values import GitId
from nightcrew.workspace.git.command import Git

_LARGEST = 2**20


def read_blobs(git: Git, ids: Collection[GitId]) -> dict[GitId, bytes]:
    if not ids:
        return {}
    listing = io.BytesIO(git("cat-file", "--batch", input="\n".join(ids).encode()))
    headers = map(bytes.split, iter(listing.readline, b""))
    return {id.decode(): listing.read(int(size) + 1)[:-1] for id, _, size in headers}


def read_texts(git: Git, commit: GitId, paths: Collection[str]) -> dict[str, str]:
    """Those that are text files of up to 1 MB. Links are followed, but never out of the commit."""
    if not (paths := [path for path in paths if path.isprintable()]):
        return {}
    asked = os.fsencode("".join(f"{commit}:{path}\n" for path in paths))
    answers = io.BytesIO(git("cat-file", "--batch-check", "--follow-symlinks", input=asked))
    ids: dict[str, GitId] = {}
    for path in paths:
        answer = answers.readline()
        if blob := re.fullmatch(rb"(\w+) blob (\d+)\n", answer):
            ids |= {path: blob[1].decode()} if int(blob[2]) <= _LARGEST else {}
        elif bad_link := re.fullmatch(rb"(?:symlink|dangling|loop|notdir) (\d+)\n", answer):
            answers.read(int(bad_link[1]) + 1)
    blobs = read_blobs(git, set(ids.values()))
    texts = {path: blobs[id].decode("utf-8-sig", "replace") for path, id in ids.items()}
    return {path: text.replace("\r\n", "\n") for path, text in texts.items() if "\0" not in text}
