"""A command that tries addresses from inside the sandbox."""

import os
import shlex
import sys
from pathlib import Path

PATH = f"{Path(sys.base_prefix, 'bin')}{os.pathsep}{os.environ['PATH']}"

CLIENT = """
import http.client, os, sys, urllib.error, urllib.parse, urllib.request
for url in sys.argv[1:]:
    try:
        if url.startswith("tunnel:"):
            proxy = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"])
            connection = http.client.HTTPConnection(proxy.hostname, proxy.port)
            connection.set_tunnel(url.removeprefix("tunnel:"))
            connection.request("GET", "/tunnelled")
            print(connection.getresponse().read().decode())
        else:
            body = iter([b"x" * 300_000] * 3) if url.endswith("upload") else None
            print(urllib.request.urlopen(url, body).read().decode())
    except urllib.error.HTTPError as error:
        print(error.code, error.read().decode().strip())
    except OSError as error:
        print("failed")
"""


def fetching(*urls):
    return shlex.join(["python3", "-c", CLIENT, *urls])


def registry(model):
    """The host of a server that gives `a package`, and closes with the model's."""

    class Registry(model.handler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"a package")

    return model.listen(Registry).removeprefix("http://")
