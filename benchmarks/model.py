"""A scripted model behind Chat Completions on loopback. Its clock times every contender."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

from benchmarks.workload import Workload, mark, turns_finished

Json = dict[str, Any]
Role = Literal["coder", "reviewer", "summariser"]
_PATIENCE = 120


class Stalled(Exception):
    """A contender ended, or fell silent, before it had done its work."""


@dataclass(frozen=True)
class Call:
    at: float
    role: Role
    finished: int
    """The turns that were over when it came."""
    body: bytes


@dataclass
class Script:
    """One contender's dealings with the model."""

    url: str
    workload: Workload
    keep_bodies: bool
    calls: list[Call] = field(default_factory=list)
    arrivals: dict[int, float] = field(default_factory=dict)
    """When the coder first called with so many turns over."""
    reviews: int = 0
    news: threading.Condition = field(default_factory=threading.Condition)

    def wait(
        self,
        reached: Callable[[], bool],
        alive: Callable[[], bool] = lambda: True,
        patience: float = _PATIENCE,
    ) -> None:
        began = time.monotonic()
        while True:
            with self.news:
                if self.news.wait_for(reached, 0.5):
                    return
            quiet = time.monotonic() - max(began, self.calls[-1].at if self.calls else 0)
            if (quiet > patience or not alive()) and not reached():
                raise Stalled(f"stopped at turn {max(self.arrivals, default=0)}")

    def reach(self, turn: int, alive: Callable[[], bool] = lambda: True) -> float:
        self.wait(lambda: turn in self.arrivals, alive)
        return self.arrivals[turn]

    def ms_per_turn(self, after: int, until: int) -> float:
        return 1000 * (self.arrivals[until] - self.arrivals[after]) / (until - after)

    def answer(self, body: bytes) -> Json:
        role, finished = _role(body), turns_finished(body)
        with self.news:
            call = Call(time.monotonic(), role, finished, body if self.keep_bodies else b"")
            self.calls.append(call)
            self.reviews += role == "reviewer"
            if role == "coder":
                self.arrivals.setdefault(finished, call.at)
            self.news.notify_all()
        time.sleep(self.workload.latency)
        if role == "reviewer":
            return use("verdict", finished, accept=True, findings=[])
        if role == "summariser":
            return {"content": f"Carry on after {mark(finished)}."}
        return self.coders_reply(body, finished)

    def coders_reply(self, body: bytes, finished: int) -> Json:
        if finished < self.workload.turns:
            return use("bash", finished, command=self.workload.command(finished + 1))
        if _offers(body, "submit"):
            return use("submit", finished, summary="Append the lines")
        return {"content": "Done."}


def _offers(body: bytes, tool: str) -> bool:
    return f'"name":"{tool}"'.encode() in body


def _role(body: bytes) -> Role:
    if _offers(body, "verdict"):
        return "reviewer"
    return "coder" if _offers(body, "bash") else "summariser"


def use(tool: str, turn: int, **arguments: object) -> Json:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{turn}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


class Model(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.scripts: list[Script] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def script(
        self, workload: Workload, keep_bodies: bool = False, kind: type[Script] = Script
    ) -> Script:
        url = f"http://127.0.0.1:{self.server_port}/{len(self.scripts)}"
        self.scripts.append(kind(url, workload, keep_bodies))
        return self.scripts[-1]

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Exchange(BaseHTTPRequestHandler):
    server: Model
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # The caller was killed.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        message = self.server.scripts[int(self.path.split("/")[1])].answer(body)
        streamed = b'"stream":true' in body
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 40}
        choice = {
            "index": 0,
            "delta" if streamed else "message": {"role": "assistant"} | message,
            "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
        }
        reply = {
            "id": f"reply_{time.monotonic_ns()}",
            "object": "chat.completion.chunk" if streamed else "chat.completion",
            "created": 1,
            "model": "scripted",
            "choices": [choice],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }
        text = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n" if streamed else json.dumps(reply)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())
