"""Limits on an HTTP response, which hold while it is read and count its bytes after decompression.

A stream is limited event by event, since its reader holds only one at a time: a reply that comes
one token to an event is a hundred times its own size on the wire.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

import httpx2
from pydantic_core import from_json

LARGEST_MESSAGE = 8_000_000
"""Bytes of one body, or of one event of a stream. It is 60 for each of 128,000 tokens."""
LARGEST_STREAM = 256_000_000
LARGEST_ERROR = 1_000_000
_EVENT_ENDS = (b"\n\n", b"\r\n\r\n", b"\r\r")


class Oversized(httpx2.DecodingError):
    def __init__(self, what: str, limit: int) -> None:
        super().__init__(f"{what} is over the limit of {limit // 10**6} MB")


def limited_client(**options: Any) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(event_hooks={"response": [limit_body]}, **options)


async def limit_body(response: httpx2.Response, *, streamed: bool = False) -> None:
    """A response hook. Reading too much raises `Oversized`, but an error's body just ends early.

    `streamed` says that the caller reads it as events, and not whole.
    """
    if not response.is_closed:  # Or it was made in this process, and is whole already.
        response.stream = _LimitedBody(response, streamed and response.status_code == 200)


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, streamed: bool) -> None:
        self._streamed = streamed
        # This one decompresses, a piece at a time, so the caller's must not do so again.
        self._source = httpx2.Response(
            response.status_code,
            headers={"content-encoding": response.headers.pop("content-encoding", "identity")},
            stream=response.stream,
            request=response.request,
        )
        self._chunks = self._read()

    def __aiter__(self) -> AsyncIterator[bytes]:
        """A second reader goes on from the first. So OpenAI's SDK frees a connection for reuse."""
        return self._chunks

    async def _read(self) -> AsyncGenerator[bytes]:
        async with aclosing(self._source.aiter_bytes()) as chunks:
            if not self._source.is_success:
                yield await _start_of_error(chunks)
                return
            total, unfinished, seam = 0, 0, b""
            async for chunk in chunks:
                total, unfinished = total + len(chunk), unfinished + len(chunk)
                if self._streamed:
                    joined = seam + chunk
                    if (end := max(map(joined.rfind, _EVENT_ENDS))) >= 0:
                        unfinished = len(joined) - end
                    seam = joined[-3:]
                if unfinished > LARGEST_MESSAGE:
                    raise Oversized("one event" if self._streamed else "the body", LARGEST_MESSAGE)
                if total > LARGEST_STREAM:
                    raise Oversized("the stream", LARGEST_STREAM)
                yield chunk

    async def aclose(self) -> None:
        await self._chunks.aclose()
        await self._source.aclose()


async def _start_of_error(chunks: AsyncIterator[bytes]) -> bytes:
    """JSON that is cut is closed again, so that the error's type and code can still be read."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > LARGEST_ERROR:
            start = body[:LARGEST_ERROR].decode(errors="ignore")
            with suppress(ValueError):
                start = json.dumps(from_json(start, allow_partial="trailing-strings"))
            return start.encode()
    return bytes(body)
