"""The middleware that checks every request: a known Host, the same origin, and a valid token."""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, urlencode

from fastapi import HTTPException, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from nightcrew.core.errors import Problem
from nightcrew.core.limits.network import LOOPBACK_NAMES
from nightcrew.core.values import digest
from nightcrew.host.home import Home
from nightcrew.host.web_address import public_url
from nightcrew.web.rendering import error_response
from nightcrew.web.tokens import Person, people

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With `no-referrer`, a form's Origin would be `null`.
    "X-Content-Type-Options": "nosniff",
}
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d{1,5})?")
_SIGNED_IN_FOR = 30 * 86_400
_LARGEST_FORM = 2 * 2**20  # The longest text that a command takes, with every byte escaped.
_UNKNOWN = "That token is not known. It was revoked, or its `nightcrew web` has exited."


@dataclass(frozen=True)
class Auth:
    home: Home
    owner: Person
    """Whoever ran `nightcrew web`. Their token is valid only while it runs."""
    host: str

    async def __call__(
        self, request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        try:
            response = await self._intercept(request) or await call_next(request)
        except HTTPException as error:
            response = error_response(request, error.status_code, error.detail)
        except Problem as problem:
            response = error_response(request, 503, str(problem))
        except Exception:  # An error page still needs the Stop button and the headers below.
            logging.exception("Could not answer %r", request.scope["path"])
            response = error_response(
                request, 500, "That failed. See the output of `nightcrew web`."
            )
        response.headers.update(_HEADERS)
        cacheable = request.scope["path"].startswith("/static/") and response.status_code == 200
        response.headers["Cache-Control"] = "max-age=86400" if cacheable else "no-store"
        return response

    async def _intercept(self, request: Request) -> Response | None:
        """Refuse the request, or sign in or out. None lets it through."""
        path, public = request.scope["path"], public_url(self.home)
        if not self._knows_host(request, public):
            advice = "If it is yours: nightcrew web url https://HOST"
            return PlainTextResponse(f"The page is not served under this name. {advice}\n", 421)
        if _is_cross_site(request, public):
            raise HTTPException(
                403,
                "This request came from another site, so nothing was done. "
                "Behind a proxy, set the public URL: nightcrew web url URL",
            )
        if path.startswith("/static/"):
            return None
        if request.method == "POST" and path in ("/sign-in", "/sign-out"):
            form = await read_form(request)
            if path == "/sign-out":
                (response := RedirectResponse("/", 303)).delete_cookie(self._cookie)
                return response
            return self._sign_in(request, public, form.get("token", ""), form.get("next", "/"))
        if request.method == "GET" and "token" in request.query_params:
            return self._sign_in(
                request, public, request.query_params["token"], _return_path(request)
            )
        token = _bearer(request) or request.cookies.get(self._cookie)
        request.state.who = token and self._name_for(token)
        if not request.state.who:
            why = _UNKNOWN if token else "Sign in, or send `Authorization: Bearer TOKEN`."
            return error_response(request, 401, why, next=_return_path(request), tried=bool(token))
        return None

    @property
    def _cookie(self) -> str:
        """Browsers share cookies between ports, so each home's has a name of its own."""
        return f"nightcrew-{digest(self.home.path, length=8)}"

    def _knows_host(self, request: Request, public: str | None) -> bool:
        """Refusing unknown names prevents DNS rebinding."""
        known = {*LOOPBACK_NAMES, self.host.lower(), request.scope["server"][0]}
        if public:
            known.add(_host_of(public.partition("://")[2]))
        return _host_of(request.headers.get("host", "")) in known - {None}

    def _name_for(self, token: str) -> str | None:
        if self.owner.matches(token):
            return self.owner.name
        return next((person.name for person in people(self.home) if person.matches(token)), None)

    def _sign_in(self, request: Request, public: str | None, token: str, next: str) -> Response:
        if not self._name_for(token := token.strip()):
            return error_response(request, 401, _UNKNOWN, next=next, tried=True)
        response = RedirectResponse(local_path(next), 303)
        secure = request.url.scheme == "https" or (
            public == f"https://{request.headers['host']}".lower()
        )
        # Not `strict`, which would drop the cookie from a link that a notification holds.
        response.set_cookie(
            self._cookie, token, _SIGNED_IN_FOR, httponly=True, secure=secure, samesite="lax"
        )
        return response


def _host_of(authority: str) -> str | None:
    found = _AUTHORITY.fullmatch(authority.lower())
    return (found[1] or found[2]) if found else None


def _bearer(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _is_cross_site(request: Request, public: str | None) -> bool:
    """Another site may link to the page, and that is all. Another port counts as another site."""
    headers = request.headers
    foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if request.method in ("GET", "HEAD"):
        return foreign and headers.get("sec-fetch-mode") != "navigate"
    if (origin := headers.get("origin")) is None:  # A browser always sends it with a POST.
        return foreign or ("cookie" in headers and not _bearer(request))
    return foreign or origin not in (public, f"{request.url.scheme}://{headers['host']}")


def _return_path(request: Request) -> str:
    """Where to come back to, without the token."""
    if request.method != "GET":
        return "/"
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return quote(request.scope["path"], safe="/@") + (f"?{query}" if query else "")


def local_path(path: str) -> str:
    """`path`, unless a browser could take it for another site."""
    return path if re.fullmatch(r"/(?![/\\])[!-~]*", path) else "/"


async def read_form(request: Request) -> dict[str, str]:
    """The fields that were filled in."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise HTTPException(413, f"A form may hold {_LARGEST_FORM // 2**20} MB at most.")
    fields = parse_qsl(body.decode(errors="replace"))
    return {name: text.replace("\r\n", "\n") for name, text in fields}
