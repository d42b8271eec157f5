"""A bottle: one task's recording as a file of JSON that needs nothing else. A storage format.

Its events are stored as the journal stores them, so `events.UPGRADES` serves both.
"""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from nightcrew.core.errors import BadInput, UnreadableJournal
from nightcrew.core.state.events import Record, RunStarted, decode_event
from nightcrew.core.validation import validate
from nightcrew.core.values import BlobId, Value
from nightcrew.host.files import write_atomically
from nightcrew.rewind.recordings import FinalState, Recording

FORMAT = "nightcrew bottle"
VERSION = 1
MAX_BYTES = 64 * 2**20

Offset = Annotated[int, Field(ge=0)]


class Entry(Value):
    t: Annotated[float, Field(ge=0, lt=10**11)]
    kind: str
    v: int
    body: JsonValue


class Body(Value):
    """A blob: `text`, between the first `head` and the last `tail` characters of `base`."""

    text: str
    base: BlobId | None = None
    head: Offset = 0
    tail: Offset = 0


class Bottle(Value):
    format: Literal["nightcrew bottle"] = "nightcrew bottle"
    version: Literal[1] = 1
    run: str
    ending: FinalState
    whole: bool
    """The run had no other task, so nothing was left out."""
    events: Annotated[list[Entry], Field(min_length=1)]
    bodies: dict[BlobId, Body]


def write_bottle(path: Path, bottle: Bottle) -> int:
    """Returns its size. It replaces a bottle, but no other file."""
    fields: dict[str, object] = {"format": FORMAT, "version": VERSION}
    fields |= bottle.model_dump(mode="json", exclude_defaults=True)
    text = _format(fields | {"sha256": _checksum(fields)})
    if (size := len(text.encode())) > MAX_BYTES:
        raise BadInput(f"The bottle would hold {size:,} bytes, over the limit of {MAX_BYTES:,}.")
    try:
        if path.exists() and not _may_be_replaced(path):
            raise BadInput(f"{path} exists, and is not a bottle. Name another file.")
        write_atomically(path, text)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
    return size


def _may_be_replaced(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(200)
    return not start or FORMAT.encode() in start


def open_bottle(path: Path) -> Recording:
    bottle = validate(Bottle, _checked_fields(path), f"{path} is damaged")
    try:
        records = [
            Record(bottle.run, seq, entry.t, decode_event(entry.kind, entry.v, _dumps(entry.body)))
            for seq, entry in enumerate(bottle.events, 1)
        ]
    except UnreadableJournal as error:
        raise BadInput(str(error).replace("The journal", str(path), 1)) from None
    if not isinstance(records[0].event, RunStarted):
        raise BadInput(f"{path} is damaged: it does not begin with the start of a run.")
    only = None if bottle.whole else bottle.ending.task
    return Recording(
        bottle.run, records, _BlobReader(path, bottle.bodies).blob, [bottle.ending], only
    )


def _checked_fields(path: Path) -> dict[str, JsonValue]:
    try:
        if not path.is_file():
            raise BadInput(f"{path} is not a file.")
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path} is over a bottle's limit of {MAX_BYTES:,} bytes.")
        content = path.read_bytes()
        fields = json.loads(content)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        what = "damaged" if FORMAT.encode() in content[:200] else "not a bottle"
        raise BadInput(f"{path} is {what}: its JSON cannot be read ({error}).") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise BadInput(f"{path} is not a bottle. `nightcrew bottle RUN TASK FILE` writes one.")
    if fields.get("version") != VERSION:
        raise BadInput(
            f"{path} is a bottle of version {str(fields.get('version'))[:20]}, and this nightcrew "
            f"knows version {VERSION}. A newer nightcrew wrote it: upgrade this one."
        )
    if fields.pop("sha256", None) != _checksum(fields):
        raise BadInput(f"{path} is damaged or was edited: its checksum does not match.")
    return fields


def _checksum(fields: object) -> str:
    """Of the content, so that line ends and indentation may change on the way."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _format(fields: dict[str, object]) -> str:
    """A line for each event and each body, so that a person can read it before sharing it."""

    def lines(name: str, value: object) -> str:
        if isinstance(value, list):
            return "[\n" + ",\n".join(map(_dumps, value)) + "\n]"
        if isinstance(value, dict) and name == "bodies":
            return "{\n" + ",\n".join(f'"{id}": {_dumps(b)}' for id, b in value.items()) + "\n}"
        return _dumps(value)

    return "{\n" + ",\n".join(f'"{k}": {lines(k, v)}' for k, v in fields.items()) + "\n}\n"


class _BlobReader:
    def __init__(self, path: Path, bodies: dict[BlobId, Body]) -> None:
        self._path, self._bodies = path, bodies
        self._latest: dict[BlobId, str] = {}

    def blob(self, id: BlobId) -> bytes:
        chain: dict[BlobId, Body] = {}
        wanted: BlobId | None = id
        while wanted and wanted not in self._latest:
            if wanted in chain or wanted not in self._bodies:
                raise BadInput(f"{self._path} lacks the body {wanted}, which replay needs.")
            chain[wanted] = self._bodies[wanted]
            wanted = chain[wanted].base
        text = self._latest[wanted] if wanted else ""
        for body in reversed(chain.values()):
            if body.head + body.tail > len(text):
                raise BadInput(f"{self._path} is damaged: the body {id} does not fit its base.")
            text = text[: body.head] + body.text + text[len(text) - body.tail :]
        if self._bodies[id].base:
            self._latest = dict([*self._latest.items(), (id, text)][-4:])
        return text.encode(errors="replace")
