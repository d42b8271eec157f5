"""Large things, stored once: compressed, and named by their hash.

Each request repeats the one before it, so a blob may be stored as its difference from another:
the lengths of the head and tail that they share, and the bytes between. Those bytes mostly quote
the newest messages, which are blobs already, and so are the dictionary that compresses them. That
keeps the exact bytes of every request in a fraction of the space of the conversation.

A blob that was pruned leaves a row with no data, which tells it from one that was lost.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import zstandard
from sqlalchemy import Connection, Row, bindparam, delete, func, insert, select

from nightcrew.core.errors import Pruned, UnreadableJournal
from nightcrew.core.text import shared_ends
from nightcrew.core.values import BlobId
from nightcrew.journal.db.schema import blobs

BLOB_ID = re.compile(r'(?<=")[0-9a-f]{32}(?=")')
"""In an event's JSON. Matching by shape covers every kind of event, and errs toward keeping."""
_SIZE = select(func.length(blobs.c.data)).where(blobs.c.id == bindparam("id"))
_READ = select(blobs).where(blobs.c.id == bindparam("id")).execution_options(binary=True)
_WRITE = insert(blobs)


def blob_id(data: bytes) -> BlobId:
    return hashlib.sha256(data).hexdigest()[:32]


@dataclass(frozen=True)
class Blob:
    """Ready to store. The work of making one is done outside the journal's write lock."""

    id: BlobId
    data: bytes
    base: BlobId | None = None
    head: int | None = None
    tail: int | None = None
    quotes: str | None = None
    """The ids of the blobs that are its dictionary, with spaces between. Each is stored whole."""

    @classmethod
    def of(cls, content: bytes | str) -> "Blob":
        data = content.encode(errors="replace") if isinstance(content, str) else content
        return cls(blob_id(data), zstandard.compress(data))

    @classmethod
    def after(
        cls, base: BlobId, earlier: bytes, data: bytes, quoted: Sequence[bytes] = ()
    ) -> "Blob":
        head, tail = shared_ends(earlier, data)
        compressor = zstandard.ZstdCompressor(dict_data=_dictionary(quoted))
        middle = compressor.compress(data[head : len(data) - tail])
        return cls(blob_id(data), middle, base, head, tail, " ".join(map(blob_id, quoted)) or None)


def _dictionary(quoted: Iterable[bytes]) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(b"".join(quoted), zstandard.DICT_TYPE_RAWCONTENT)


def write_blob(connection: Connection, blob: Blob) -> BlobId:
    size = connection.scalar(_SIZE, {"id": blob.id})
    if size == 0:
        connection.execute(delete(blobs).where(blobs.c.id == blob.id))
    if not size:
        connection.execute(_WRITE, vars(blob))
    return blob.id


def read_blob(connection: Connection, id: BlobId, known: Mapping[BlobId, bytes]) -> bytes:
    chain = {}
    wanted: BlobId | None = id
    # Damage could make the chain a cycle.
    while wanted and wanted not in chain and wanted not in known:
        chain[wanted] = row = _read_row(connection, wanted)
        wanted = row.base
    data = bytearray(known.get(wanted or "", b""))
    try:
        for row in reversed(chain.values()):
            data[row.head or 0 : len(data) - (row.tail or 0)] = _decompress(connection, row)
    except (zstandard.ZstdError, TypeError):
        data.clear()
    if blob_id(content := bytes(data)) != id:
        raise UnreadableJournal(f"The blob {id} in the journal is damaged.")
    return content


def _decompress(connection: Connection, row: Row[Any]) -> bytes:
    if not row.quotes:
        return zstandard.decompress(row.data)
    quoted = (zstandard.decompress(_read_row(connection, id).data) for id in row.quotes.split())
    return zstandard.ZstdDecompressor(_dictionary(quoted)).decompress(row.data)


def _read_row(connection: Connection, id: BlobId) -> Row[Any]:
    row = connection.execute(_READ, {"id": id}).first()
    if row is None:
        raise UnreadableJournal(f"The journal has lost the blob {id}.")
    if row.data == b"":
        raise Pruned(
            "That was pruned: the conversations, output and files of its run are gone. "
            "The run's status, report and audit remain."
        )
    return row
