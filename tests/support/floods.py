"""Bodies that are far too large, made as they are sent."""

import zlib
from contextlib import suppress
from itertools import repeat

MB = 1_000_000
WORD = "<<word>>"
"""In a reply's text, twice. Each half of the text is an event of its own."""


class Flood:
    """`make` is given the events of a usual reply, and yields the body in pieces."""

    def __init__(self, make, gzip=False, kind="text/event-stream"):
        self.make, self.gzip, self.kind = make, gzip, kind
        self.sent = 0
        """Bytes that the reader or the kernel took, counted before compression."""

    def send(self, http, status, events=()):
        http.send_response(status)
        http.send_header("Content-Type", self.kind)
        if self.gzip:
            http.send_header("Content-Encoding", "gzip")
        http.end_headers()
        packer = zlib.compressobj(1, wbits=31)
        with suppress(OSError):
            for piece in self.make(events):
                http.wfile.write(packer.compress(piece) if self.gzip else piece)
                self.sent += len(piece)
            http.wfile.write(packer.flush() if self.gzip else b"")


def filler(megabytes=50, of="x"):
    return repeat(of.encode() * (MB // len(of.encode())), megabytes)


def json_body(start, end='"}}', of="x", megabytes=50, **options):
    """One document, with a long string between `start` and `end`."""
    pieces = [start.encode(), *filler(megabytes, of), end.encode()]
    return Flood(lambda _: pieces, kind="application/json", **options)


def in_a_reply(instead, **options):
    """`instead` is given the first event that holds `WORD`, and yields what is sent for it."""

    def make(events):
        events = iter(events)
        for event in events:
            if WORD.encode() in event:
                yield from instead(event)
                break
            yield event
        yield from events

    return Flood(make, **options)


def one_line(**options):
    def instead(event):
        before, _, after = event.partition(WORD.encode())
        return [before, *filler(), after]

    return in_a_reply(instead, **options)


def many_events(count, text, padding=0, **options):
    """`padding` is that many bytes of each event that hold nothing."""

    def instead(event):
        event = event.replace(WORD.encode(), text.encode())
        return repeat(event.replace(b"data: {", b"data: {" + b" " * padding), count)

    return in_a_reply(instead, **options)
