"""A scripted model behind Chat Completions on loopback, which keeps a bill and fails on demand."""

import json
import re
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from nightcrew.chaos.evidence import Call, Json

FAULTS = ("500", "529", "429", "hangup", "cut stream", "silence")
USD_A_REPLY = 0.1
"""Every reply costs its worst case, so that one too many passes a budget."""
_OUTPUT_TOKENS = 1_000


@dataclass
class Hold:
    """Keeps one reply back."""

    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class Model(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.scripts: dict[tuple[str, str], list[str]] = {}
        """The commands of each run's tasks. The coder then submits, and the reviewer accepts."""
        self.holds: dict[tuple[str, str, int], Hold] = {}
        self.faults: deque[str] = deque()
        """Each is applied to one of the next requests."""
        self.calls: list[Call] = []
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def settings(self, run: str) -> Json:
        return {
            "name": "openai-chat:scripted",
            "base_url": f"http://127.0.0.1:{self.server_port}/{run}",
            "context_window": 200_000,
            "max_output_tokens": _OUTPUT_TOKENS,
            "price": {"input": 0, "output": USD_A_REPLY / _OUTPUT_TOKENS * 1e6},
        }

    def hold(self, run: str, task: str, turn: int) -> Hold:
        return self.holds.setdefault((run, task, turn), Hold())

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def take(self, run: str, request: Json) -> Call:
        messages, fault = request["messages"], None
        with suppress(IndexError):
            fault = self.faults.popleft()
        tools = {tool["function"]["name"] for tool in request["tools"]}
        call = Call(
            at=time.time(),
            run=run,
            task=re.findall(r"Write (\w+)\.txt", json.dumps(messages[1]))[0],
            role="coder" if "submit" in tools else "reviewer",
            turn=1 + sum(message["role"] == "assistant" for message in messages),
            system=messages[0]["content"],
            usd=0 if fault else USD_A_REPLY,
            fault=fault,
        )
        self.calls.append(call)
        return call

    def reply(self, call: Call) -> tuple[str, Json]:
        """It goes by the turn, so a request that is repeated is answered alike."""
        if call.role == "reviewer":
            return "verdict", {"accept": True, "findings": []}
        if hold := self.holds.pop((call.run, call.task, call.turn), None):
            hold.reached.set()
            hold.released.wait()
        if commands := self.scripts[call.run, call.task][call.turn - 1 :]:
            return "bash", {"command": commands[0]}
        return "submit", {"summary": f"Write {call.task}.txt"}


class _Exchange(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        with suppress(ConnectionError):  # The worker was killed.
            body = self.rfile.read(length := int(self.headers.get("Content-Length", 1)))
            if len(body) == length:
                self._answer(self.server.take(self.path.split("/")[1], json.loads(body)), length)

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _answer(self, call: Call, length: int) -> None:
        if call.fault == "hangup":
            return
        if call.fault and call.fault.isdigit():
            self._begin(int(call.fault), {"Content-Type": "application/json", "Retry-After": "1"})
            self.wfile.write(b'{"error": {"message": "An injected fault."}}')
            return
        self._begin(200, {"Content-Type": "text/event-stream"})
        self._send({"choices": [{"index": 0, "delta": {"role": "assistant"}}]})
        if call.fault == "silence":
            self.rfile.read()  # Until the caller gives up.
        if call.fault:
            return
        tool, arguments = self.server.reply(call)
        function = {"name": tool, "arguments": json.dumps(arguments)}
        use = {"index": 0, "id": f"call_{call.turn}", "type": "function", "function": function}
        choice = {"index": 0, "delta": {"tool_calls": [use]}, "finish_reason": "tool_calls"}
        usage = {"prompt_tokens": length // 4, "completion_tokens": _OUTPUT_TOKENS}
        self._send({"choices": [choice], "usage": usage | {"total_tokens": sum(usage.values())}})
        self.wfile.write(b"data: [DONE]\n\n")

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, chunk: Json) -> None:
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        self.wfile.write(f"data: {json.dumps(head | chunk)}\n\n".encode())
