"""A server on loopback that receives notifications, as a phone would."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

TOKEN = "token-in-the-url"

NOTIFY = {"urls_env": "NIGHT_URLS"}


@pytest.fixture
def phone():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if server.flood:
                server.flood.send(self, server.status)
            elif server.status:  # Otherwise it hangs up.
                self.send_response(server.status)
                self.send_header("Content-Length", "0")
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.status, server.flood = [], 200, None
        server.url = f"json://127.0.0.1:{server.server_port}/{TOKEN}?rto=25"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
