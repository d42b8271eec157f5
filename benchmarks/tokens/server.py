"""A scripted model behind Anthropic's Messages API on loopback."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from benchmarks.model import Json, Stalled
from benchmarks.tokens.scripted import ScriptedModel


class Server(HTTPServer):
    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.model, self.url = model, f"http://127.0.0.1:{self.server_port}"
        self.refusal: Stalled | None = None


@contextmanager
def serve(model: ScriptedModel) -> Iterator[Server]:
    """A request that was refused is the cause of whatever else went wrong, so it is raised."""
    with Server(model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            if server.refusal:
                raise server.refusal
    if not model.finished:
        raise Stalled(f"a harness ended early, after {len(model.calls)} calls")


class _Exchange(BaseHTTPRequestHandler):
    server: Server

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            message = self.server.model.answer(request)
        except Stalled as refusal:
            self.server.refusal = self.server.refusal or refusal
            error = {"type": "invalid_request_error", "message": str(refusal)}
            self._send(400, "application/json", json.dumps({"type": "error", "error": error}))
            return
        if request.get("stream"):
            events = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in _events(message))
            self._send(200, "text/event-stream", "".join(events))
        else:
            self._send(200, "application/json", json.dumps(message))

    def _send(self, status: int, kind: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


def _events(message: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}
