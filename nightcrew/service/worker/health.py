"""The worker's `/health` endpoint. Each request runs the checks again."""

import asyncio
import json
import socket
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from nightcrew.core.errors import Unavailable
from nightcrew.core.redaction import Secrets
from nightcrew.core.text import one_line
from nightcrew.service.worker.options import Address

Check = Callable[[], Awaitable[object]]
"""It fails by raising, or by taking too long."""

_TIMEOUT = 4.0


class Health:
    def __init__(self, checks: Mapping[str, Check]) -> None:
        self._checks = checks
        self._loop = asyncio.get_running_loop()
        self._running: dict[str, asyncio.Future[object]] = {}

    def serve(self, address: Address) -> None:
        """From a thread, so that a stuck event loop is reported too."""
        health = self

        class Handler(BaseHTTPRequestHandler):
            timeout = _TIMEOUT

            def do_GET(self) -> None:
                if self.path.partition("?")[0] != "/health":
                    return self.send_error(404, "Ask for /health")
                found = health.report()
                ok = set(found.values()) == {"ok"}
                with suppress(OSError):  # The caller has given up.
                    self.send_response(200 if ok else 503)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(json.dumps({"ok": ok, "checks": found}).encode() + b"\n")
                return None

            def log_message(self, format: str, *arguments: object) -> None:
                """A probe every few seconds would drown the log."""

        class Server(ThreadingTCPServer):
            address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            allow_reuse_address = daemon_threads = True

        try:
            server = Server((address.host, address.port), Handler)
        except OSError as error:
            raise Unavailable(f"Cannot serve --health on {address}: {error.strerror}.") from None
        threading.Thread(target=server.serve_forever, name="health", daemon=True).start()

    def report(self) -> dict[str, str]:
        try:
            return asyncio.run_coroutine_threadsafe(self._run_checks(), self._loop).result(
                2 * _TIMEOUT
            )
        except TimeoutError:
            return {"worker": "Its event loop is stuck."}

    async def _run_checks(self) -> dict[str, str]:
        for name, check in self._checks.items():
            # One that hangs is not begun again, or each probe would cost a thread.
            if name not in self._running or self._running[name].done():
                self._running[name] = asyncio.ensure_future(check())
        running = dict(self._running)
        await asyncio.wait(running.values(), timeout=_TIMEOUT)
        return {name: _result(check) for name, check in running.items()}


def _result(check: asyncio.Future[object]) -> str:
    if not check.done():
        return f"No answer within {_TIMEOUT:g} seconds."
    if error := check.exception():
        return one_line(Secrets().redact(str(error) or type(error).__name__), 300)
    return "ok"
