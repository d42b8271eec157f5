"""Keeping secrets out of what the model and the journal see.

Each secret becomes a marker of its own, such as `[redacted:NPM_TOKEN]`, and lines stay lines. So
an edit that quotes a marker can be turned back into an edit of the real file.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from urllib.parse import quote, unquote

from nightcrew.core.values import digest

MARKER = re.compile(r"\[redacted:[\w.-]+\]")
_BY_DIGEST = re.compile(r"\[redacted:[0-9a-f]{6}\]")
_TOKENS = (
    r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}|glpat-[\w-]{20,}",
    r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}|hf_[A-Za-z0-9]{30,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|ya29\.[\w-]{30,}",
    r"xox[abeprs]-[A-Za-z0-9-]{20,}|[sr]k_(?:live|test)_[A-Za-z0-9]{20,}",
    r"npm_[A-Za-z0-9]{36,}|pypi-AgE[\w-]{40,}|SG\.[\w-]{20,99}\.[\w-]{40,}",
    r"(?<![_-])eyJ[\w-]{10,2000}\.eyJ[\w-]{10,20000}\.[\w-]{10,}",
)
# A token may also follow an escape, as it does in a quoted string or a URL.
_TOKEN = re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=\\[nt])|(?<=%3D))({'|'.join(_TOKENS)})", re.ASCII)
_LONG_WORD = re.compile(r"[A-Za-z0-9_.%\\-]{20,}")
"""Every token lies in one of these, which are much quicker to find."""
_SHAPES = (
    re.compile(r"://[^\s/:@\[]{0,200}:([^\s/@$<{*\[\"'`]{6,500})@"),
    re.compile(r"(?i)authorization[\"']?: *[\"']?(?:bearer|basic|token) ([\w.~+/=-]{20,})"),
    re.compile(r"(?i)secret_access_key[\"']? *[=:] *[\"']?([A-Za-z0-9/+]{40})"),
)
_PRIVATE_KEY = re.compile(r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?:(?!-----END).){0,13000}-?")
_KEY_END = re.compile(r"-----END [A-Z ]{0,20}PRIVATE KEY")
_LONGEST_KEY = 13_000
_KEY_LINE = re.compile(
    r"(?<!\\)[A-Za-z0-9+/]{60,}={0,2}|(?<!\\)[A-Za-z0-9+/]{16,}(?:={1,2}|(?=(?:\s|\\n)+-\Z))"
)
_SECRET_NAME = re.compile(
    r"(?i)secret|token|passw|pwd|credential|(pass|key|auth|salt|dsn)(?![a-z])"
)
_NAMES_A_PLACE = re.compile(r"(?i)(file|path|dir)$")
_LEADS_ELSEWHERE = re.compile(r"\$(\w+|\{.*\}|\(.*\))|\./.*|(/[a-z][a-z_.-]*){2,}")
_WHOLE_LINE = re.compile(r"""(?m)^(?:export )?([\w.-]{1,100})=([^\s"'].*?)(?:\s+#.*)?\s*$""")
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])([\w.-]{1,100})["']?[ \t]*[=:][ \t]*(?:"([^"]*)"|'([^']*)'|([^\s,{\[][^\s,]*))"""
)


class Secrets:
    """Values that are known to be secret, each with a name that is safe to show."""

    def __init__(self, named: Iterable[tuple[str, str]] = ()) -> None:
        self._markers: dict[str, str] = {}
        taken: dict[str, int] = {}
        for name, value in named:
            for form in _forms(value):
                if form not in self._markers:
                    number = taken[name] = taken.get(name, 0) + 1
                    suffix = f".{number}" if number > 1 else ""
                    self._markers[form] = f"[redacted:{name}{suffix}]"

    @property
    def values(self) -> list[str]:
        """In every form that is looked for, longest first."""
        return sorted(self._markers, key=len, reverse=True)

    def redact(self, text: str) -> str:
        return self._redact(text, {})

    def restore(self, text: str, original: str) -> str:
        """`text`, with the markers that stand for parts of `original` turned back into them."""
        hidden: dict[str, str] = {}
        if MARKER.search(text):
            self._redact(original, hidden)
        return MARKER.sub(lambda marker: hidden.get(marker[0], marker[0]), text)

    def markers_in(self, text: str) -> list[str]:
        """Those that could stand for a secret, and not any text that merely looks like one."""
        known = set(self._markers.values())
        return [m for m in MARKER.findall(text) if m in known or _BY_DIGEST.fullmatch(m)]

    def added_by(self, diff: str) -> str | None:
        """The marker of a known secret that this diff adds, if there is one."""
        added, removed = (
            "\n".join(line for line in diff.split("\n") if line.startswith(sign)) for sign in "+-"
        )
        return self.gained(removed, added)

    def gained(self, before: str, after: str) -> str | None:
        more = (value for value in self.values if after.count(value) > before.count(value))
        return next((self._markers[value] for value in more), None)

    def redact_excerpt(self, text: str, whole: str) -> str:
        """`text` may quote too little of `whole` for a secret in it to be known by its shape."""
        hidden: dict[str, str] = {}
        self._redact(whole, hidden)
        for marker, secret in hidden.items():
            text = text.replace(secret, marker)
        return text

    @cached_property
    def _known(self) -> re.Pattern[str]:
        return re.compile("|".join([MARKER.pattern, *map(re.escape, self.values)]))

    def _redact(self, text: str, hidden: dict[str, str]) -> str:
        def hide(secret: str) -> str:
            if MARKER.fullmatch(secret) or not _could_be_secret(secret):
                return secret
            marker = self._markers.get(secret) or f"[redacted:{digest(secret, length=6)}]"
            hidden[marker] = secret
            return marker

        def hide_group(found: re.Match[str]) -> str:
            start, end = (at - found.start() for at in found.span(1))
            return found[0][:start] + hide(found[1]) + found[0][end:]

        if self._markers:
            text = self._known.sub(lambda found: hide(found[0]), text)
        text = _PRIVATE_KEY.sub(lambda key: _KEY_LINE.sub(lambda at: hide(at[0]), key[0]), text)
        if end := _KEY_END.search(text, 0, _LONGEST_KEY):  # The text may begin inside a key.
            head = _KEY_LINE.sub(lambda at: hide(at[0]), text[: end.start() + 1])
            text = head + text[end.start() + 1 :]
        text = _LONG_WORD.sub(lambda word: _TOKEN.sub(hide_group, word[0]), text)
        for shape in _SHAPES:
            text = shape.sub(hide_group, text)
        return text


def in_variables(variables: Mapping[str, str], names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The named variables, whole, and the credentials of any URL in them."""
    for name in sorted(names):
        # A login such as `oauth2` is no secret, and is found in many a library's code.
        if (value := variables.get(name)) and not name.upper().endswith(("USER", "USERNAME")):
            yield name, value
            yield from in_urls(name, value)


def in_urls(name: str, text: str) -> Iterator[tuple[str, str]]:
    for login in re.findall(r"://([^/\s]+)@", text):
        user, _, password = login.partition(":")
        yield name, password or user  # Alone, the user is often a token.
        yield name, unquote(password or user)
        yield name, base64.b64encode(unquote(login).encode(errors="replace")).decode()


def in_file(text: str) -> Iterator[tuple[str, str]]:
    """What looks secret in a file of settings: `.env`, INI, TOML, YAML or JSON."""
    for name, *values in [*_WHOLE_LINE.findall(text), *_ASSIGNMENT.findall(text)]:
        value = "".join(values)
        indirect = _NAMES_A_PLACE.search(name) or _LEADS_ELSEWHERE.fullmatch(value)
        if _SECRET_NAME.search(name) and not indirect:
            yield name, value
        yield from in_urls(name, value)
    for key in _PRIVATE_KEY.findall(text):
        yield from (("PRIVATE_KEY", line) for line in _KEY_LINE.findall(key))


def _forms(value: str) -> Iterator[str]:
    """Each line as it is, and as a URL, JSON and base64 would hold it."""
    for line in map(str.strip, value.splitlines()):
        if _could_be_secret(line) and not line.startswith("-----"):
            raw = line.encode(errors="replace")
            yield from (line, quote(raw, safe=""), json.dumps(line)[1:-1])
            yield base64.b64encode(raw).decode()


def _could_be_secret(value: str) -> bool:
    """To hide a password such as `postgres` would garble the output, and give it away."""
    return len(value) >= 6 and not re.fullmatch(r"[A-Za-z_]{1,9}", value)
