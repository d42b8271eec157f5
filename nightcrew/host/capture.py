"""Keeping both ends of what a program prints, in bounded memory."""

KEPT_BYTES = 2**20
FLOOD_BYTES = 256 * 2**20
_LONGEST_SECRET = 8_192
FLOODED = f"was killed for printing more than {FLOOD_BYTES // 2**20} MB"


class Capture:
    def __init__(self, keep: int = KEPT_BYTES) -> None:
        self.total, self._half = 0, keep // 2
        self._head, self._tail = bytearray(), bytearray()

    def add(self, chunk: bytes) -> None:
        self.total += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]

    def kept(self) -> bytes:
        missing = self.total - len(self._head) - len(self._tail)
        if not missing:
            return bytes(self._head + self._tail)
        # Half of a secret would not be recognised, so the line that is cut goes too.
        reach = min(_LONGEST_SECRET, self._half // 4)
        head = self._head[:-reach] + self._head[-reach:].rpartition(b"\n")[0]
        tail = self._tail[:reach].partition(b"\n")[2] + self._tail[reach:]
        missing = self.total - len(head) - len(tail)
        return bytes(head + f"\n[... {missing:,} bytes left out ...]\n".encode() + tail)
