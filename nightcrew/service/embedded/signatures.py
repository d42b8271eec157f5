"""Telling what the owner sent from what anyone could have, where the server's ports are open.

A home has a key only while its server is open. A signature is `EXPIRY.NONCE.MAC`, an HMAC-SHA256 of
its purpose, its workflow's id and what it vouches for, so a copy is good for nothing else.
"""

import hmac
import json
import re
import secrets
import time
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path

KEY_FILE = "key"
QUERY_HEADER = "nightcrew-signature"
HOUR = 3600
_SIGNATURE = r"(\d{1,12})\.([0-9a-f]{16})\.([0-9a-f]{32})"
_ENVELOPE = re.compile(rf'\["signed (?P<signature>{_SIGNATURE})", (?P<text>.*)\]', re.ASCII | re.S)


@dataclass(frozen=True)
class Key:
    _secret: bytes = field(repr=False)

    @classmethod
    def read(cls, folder: Path) -> "Key | None":
        """`folder` is the home's `service`."""
        try:
            secret = (folder / KEY_FILE).read_bytes()
        except FileNotFoundError:
            return None
        return cls(secret) if secret else None  # A power cut may empty it.

    def sign(self, *subject: str, seconds: int = HOUR) -> str:
        expiry, nonce = str(int(time.time()) + seconds), secrets.token_hex(8)
        return f"{expiry}.{nonce}.{self._mac(expiry, nonce, *subject)}"

    def verify(self, signature: str, *subject: str, used: Container[str] = ()) -> str | None:
        """Its nonce, if it is genuine, and has not expired unless it is among those `used`."""
        if not (parts := re.fullmatch(_SIGNATURE, signature, re.ASCII)):
            return None
        expiry, nonce, mac = parts.groups()
        genuine = hmac.compare_digest(mac, self._mac(expiry, nonce, *subject))
        return nonce if genuine and (time.time() < int(expiry) or nonce in used) else None

    def envelope(self, text: str, *subject: str) -> str:
        """A payload with its signature. It is still JSON, for whoever reads the history."""
        return f'["signed {self.sign(*subject, text)}", {text}]'

    def _mac(self, *parts: str) -> str:
        return hmac.digest(self._secret, json.dumps(parts).encode(), "sha256")[:16].hex()


def open_envelope(payload: str | None) -> tuple[str, str | None]:
    """The signature, which is empty if there is none, and the payload as it was written."""
    found = _ENVELOPE.fullmatch(payload or "")
    return (found["signature"], found["text"]) if found else ("", payload)
