"""Connections to a forge, and reading its answers within bounds."""

import os
import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache

import httpx2

from nightcrew.forge.errors import ForgeError

LARGEST_BODY = 32_000_000
LOG_TAIL = 1_000_000
LARGEST_LOG = 256_000_000
_TIMEOUT = 30
_LONGEST_READ = 60.0


def http_client(url: httpx2.URL) -> httpx2.Client:
    """It holds no token and follows no redirect."""
    trusted = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    return httpx2.Client(
        headers={"User-Agent": "nightcrew"},
        timeout=_TIMEOUT,
        verify=_tls(trusted),
        trust_env=url.scheme == "https",  # A proxy could read plain HTTP.
    )


@lru_cache(maxsize=1)
def _tls(_trusted: object) -> ssl.SSLContext:
    """Loading the certificates costs more than a whole poll."""
    return httpx2.create_ssl_context()


def whole(response: httpx2.Response) -> httpx2.Response:
    """The same answer with its body read."""
    if response.status_code == 304:  # HTTP gives it no body.
        response.read()
        return response
    body = bytearray()
    with closing(response):
        for chunk in _chunks(response):
            body += chunk
            if len(body) > LARGEST_BODY:
                raise ForgeError(
                    f"The answer from {response.url.host} is over the limit of "
                    f"{LARGEST_BODY:,} bytes."
                )
    response.headers.pop("content-encoding", None)  # Or it would be decoded again.
    return httpx2.Response(
        response.status_code,
        headers=response.headers,
        content=bytes(body),
        request=response.request,
    )


def tail(response: httpx2.Response) -> str:
    """The end of a text, or of as much of it as may be read."""
    kept, read, note = bytearray(), 0, ""
    with closing(response):
        try:
            for chunk in _chunks(response):
                kept += chunk
                del kept[:-LOG_TAIL]
                if (read := read + len(chunk)) > LARGEST_LOG:
                    raise _TooLong("too long")
        except _TooLong:
            note = f"\n[The log goes on. Only its first {read:,} bytes were read.]"
    if read > LOG_TAIL:  # Half of a secret would escape redaction.
        kept = kept.partition(b"\n")[2]
    if note:
        kept = kept.rpartition(b"\n")[0]
    return kept.decode("utf-8-sig", errors="replace") + note


class _TooLong(httpx2.ReadTimeout):
    pass


def _chunks(response: httpx2.Response) -> Iterator[bytes]:
    deadline = time.monotonic() + _LONGEST_READ
    for chunk in response.iter_bytes():
        yield chunk
        if time.monotonic() > deadline:
            raise _TooLong("the answer came too slowly")
