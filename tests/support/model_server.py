"""A model on loopback that speaks as each provider does, and refuses a malformed conversation."""

import itertools
import json
import re
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.floods import Flood
from tests.support.gateway_protocols import Ollama, OpenRouter
from tests.support.gemini_protocol import Gemini
from tests.support.protocols import Anthropic, Chat, Malformed, Responses, error_event, require
from tests.support.subscription_protocols import ClaudeCode, Codex

PROVIDERS = {
    "anthropic": ("claude-sonnet-4-6", ""),
    "openai": ("gpt-6.1-sol", "/v1"),
    "openai-chat": ("local", "/v1"),
    "openrouter": ("anthropic/claude-sonnet-5.5", "/api/v1"),
    "google": ("gemini-3.1-pro-preview", ""),
    "ollama": ("qwen3", "/ollama"),
}
"""Each one's usual model, and the path of its `base_url`."""
SUBSCRIPTIONS = {"claude-agent": "claude-sonnet-4-6", "openai-codex": "gpt-6.1-sol"}
"""The fixtures `claude_code` and `chatgpt` lead these here."""
_IMAGE = re.compile(rb"(?:iVBORw0KGgo|[/_]9j[/_])[\w+/=-]*")


@dataclass
class Say:
    """One answer of the server."""

    calls: list = field(default_factory=list)  # (tool, arguments as a dict or as raw text)
    text: str = ""
    thinking: str = ""
    finish: str = "stop"  # or "length", or "refusal", or any other word of the provider's
    usage: bool = True
    delay: float = 0
    # "silence" after the headers, a "hangup" before them, or a stream that ends "early", that
    # ends in an "error", or that is "endless". Or a "pause" in the stream, before it first has
    # the text `until`, which lasts until the server's `go_on` is set.
    fault: str | None = None
    status: int = 200
    error: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    call_id: str | None = None  # For every call, in place of a new id for each.
    until: str = ""
    # In a chat stream, every call has the index "zero", or "none", or is at zero with its id and
    # name "repeated" in each piece.
    numbering: str | None = None
    category: str | None = None  # Of a refusal.
    explanation: str | None = None
    cost: float | None = None  # As OpenRouter reports it.
    writes_cache: bool = False
    flood: Flood | None = None  # It makes the body from the stream's events.


def call(tool, **arguments):
    return Say([(tool, arguments)])


def bash(command):
    return call("bash", command=command)


def refuse(status, message="It failed.", headers=None, **error):
    return Say(status=status, error={"message": message, **error}, headers=headers or {})


SUBMIT = call("submit", summary="Do the task")
ACCEPT = call("verdict", accept=True, findings=[])


def reject(comment, file="app.py"):
    return call("verdict", accept=False, findings=[{"file": file, "comment": comment}])


@dataclass
class Request:
    body: bytes
    headers: dict
    tools: list
    system: str
    messages: list  # (kind, text), where kind is "user", "assistant" or "result"
    arrived: float
    ended: float | None = None
    answer: Say | None = None
    window: float = float("inf")  # The server drops what does not fit.

    @property
    def role(self):
        if "answer" in self.tools and "submit" not in self.tools:
            return "subagent"
        if self.system.startswith("You are the tester"):
            return "tester"
        return "coder" if "submit" in self.tools else "reviewer" if self.tools else "summary"

    @property
    def brief(self):
        return self.messages[0][1].partition("<brief>\n")[2].partition("\n</brief>")[0]

    @property
    def turn(self):
        """How many replies the conversation holds."""
        return sum(kind == "assistant" for kind, _ in self.messages)

    @property
    def results(self):
        return [text for kind, text in self.messages if kind == "result"]

    @property
    def text(self):
        return "\n".join(text for _, text in self.messages)

    @property
    def images(self):
        """As base64."""
        found = _IMAGE.findall(self.body)
        return [image.decode().replace("-", "+").replace("_", "/") for image in found]

    @property
    def input_tokens(self):
        text, images = _IMAGE.subn(b"", self.body)
        return min(len(text) // 4 + 1_500 * images, self.window)


def plays(*coder, reviews=(ACCEPT,)):
    """A model that goes by the turn it is at, so a request that is repeated is answered alike."""
    reviewed = Counter()

    def respond(request):
        if request.role == "summary":
            return Say(text="The work is under way.")
        if request.role == "coder":
            return coder[min(request.turn, len(coder) - 1)]
        reviewed[request.brief] += 1
        return reviews[min(reviewed[request.brief], len(reviews)) - 1]

    return respond


def _on_the_wire(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


class ModelServer:
    """Set `respond` to a function from a `Request` to a `Say`. It may block."""

    OUTPUT_TOKENS = 20

    def __init__(self):
        self.respond = plays(bash("echo new > new.txt"), SUBMIT)
        self.requests = []
        self.refused = []
        self.closing, self.go_on = threading.Event(), threading.Event()
        self.ollama = Ollama()
        self._ids = itertools.count(1)
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                with suppress(ConnectionError):
                    outer._serve(self)

            def log_message(self, *_):
                pass

        self.handler, self._servers = Handler, []
        self.url = self.listen(Handler)

    def listen(self, handler, listener=None):
        """Returns the URL. The server ends with this one."""
        listener = listener or socket.create_server(("127.0.0.1", 0), backlog=128)
        server = ThreadingHTTPServer(listener.getsockname(), handler, bind_and_activate=False)
        server.socket.close()
        server.socket = listener
        self._servers.append(server)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    def settings(self, provider="openai-chat", **more):
        """The `[model]` table that leads here."""
        if provider in SUBSCRIPTIONS:
            return {"name": f"{provider}:{SUBSCRIPTIONS[provider]}", **more}
        name, path = PROVIDERS[provider]
        if provider == "openai-chat" and "api_key_env" in more:  # With a key, it needs a price.
            more.setdefault("price", {"input": 0, "output": 0})
        return {"name": f"{provider}:{name}", "base_url": self.url + path, **more}

    def of(self, role, brief=None):
        return [r for r in self.requests if r.role == role and brief in (None, r.brief)]

    def close(self):
        self.closing.set()
        self.go_on.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _serve(self, http):
        arrived = time.time()
        body = http.rfile.read(length := int(http.headers["Content-Length"]))
        if len(body) < length:
            return
        protocol = self._protocol(http.path)
        try:
            fields = json.loads(body.decode())
            if protocol is self.ollama and (answer := protocol.answer(http.path, fields)):
                self._send_json(http, *answer)
                return
            require(len(body) < 20_000_000, "the request is too large")
            parsed = protocol.parse(fields)
        except (Malformed, ValueError, KeyError) as error:
            self.refused.append(repr(error))
            self._send_error(http, protocol, refuse(400, repr(error), type="invalid_request_error"))
            return
        headers = {name.lower(): value for name, value in http.headers.items()}
        self.requests.append(request := Request(body, headers, *parsed, arrived))
        if protocol is self.ollama:
            request.window = protocol.window(fields)
        request.answer = say = self.respond(request)
        self.closing.wait(say.delay)
        request.ended = time.time()
        if say.status != 200 and not say.flood:
            self._send_error(http, protocol, say)
            return
        if say.fault == "hangup":
            return
        if not say.flood:
            http.send_response(200)
            http.send_header("Content-Type", "text/event-stream")
            http.end_headers()
        if say.fault == "silence":
            self.closing.wait(120)
            return
        calls = [
            (
                say.call_id or f"call_{next(self._ids)}",
                tool,
                args if isinstance(args, str) else json.dumps(args),
            )
            for tool, args in say.calls
        ]
        events = list(protocol.stream(say, calls, request.input_tokens, self.OUTPUT_TOKENS))
        if say.flood:
            say.flood.send(http, say.status, map(_on_the_wire, events))
            return
        beginning = events[: min(2, len(events) - 1)]
        if say.fault == "error":
            events = [*beginning, error_event(protocol, say.error)]
        if say.fault == "endless":
            events = self._without_end(events, say.text)
        for event in beginning if say.fault == "early" else events:
            if say.fault == "pause" and say.until.encode() in _on_the_wire(event):
                self.go_on.wait(120)
            http.wfile.write(_on_the_wire(event))

    def _protocol(self, path):
        if re.fullmatch(r"/v1beta/models/[\w.-]+:streamGenerateContent\?alt=sse", path):
            return Gemini
        ollama = ("/ollama/v1/chat/completions", "/ollama/api/show", "/ollama/api/create")
        return {
            "/v1/chat/completions": Chat,
            "/v1/messages": Anthropic,
            "/v1/responses": Responses,
            "/claude-code/v1/messages": ClaudeCode,
            "/backend-api/codex/responses": Codex,
            "/api/v1/chat/completions": OpenRouter,
            **dict.fromkeys(ollama, self.ollama),
        }[path.partition("?")[0]]

    def _without_end(self, events, text):
        """The stream as far as its first piece of text, then that piece again and again."""
        for event in events:
            yield event
            if text[: len(text) // 2] in json.dumps(event):
                while not self.closing.wait(0.05):
                    yield event
                return

    def _send_error(self, http, protocol, say):
        error = {"type": "error", "error": say.error}
        if hasattr(protocol, "error"):
            error = protocol.error(say.status, say.error)
        self._send_json(http, say.status, error, say.headers)

    def _send_json(self, http, status, fields, headers=None):
        if isinstance(fields, Flood):
            fields.send(http, status)
            return
        body = json.dumps(fields).encode()
        http.send_response(status)
        headers = {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **(headers or {}),
        }
        for name, value in headers.items():
            http.send_header(name, str(value))
        http.end_headers()
        http.wfile.write(body)


ONE_IN_CI = [pytest.param(p, marks=[pytest.mark.slow] * (p != "anthropic")) for p in PROVIDERS]
one_provider_in_ci = pytest.mark.parametrize("provider", ONE_IN_CI)
