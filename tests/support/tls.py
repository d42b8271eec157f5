"""A TLS front on loopback that admits only clients with its certificate."""

import asyncio
import ssl
import threading
from contextlib import contextmanager, suppress

NAME = "temporal.test"


class Front:
    def __init__(self, upstream):
        self.upstream = upstream
        self.address = None
        self.open = True
        """While this is false, it drops each connection that has something to say."""

    async def relay(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*self.upstream.split(":"))
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while (data := await reader.read(2**16)) and self.open:
                writer.write(data)
                await writer.drain()
        writer.transport.abort()


@contextmanager
def tls_front(upstream, cert, key):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    front, listening, closing = Front(upstream), threading.Event(), threading.Event()

    async def serve():
        server = await asyncio.start_server(front.relay, "127.0.0.1", 0, ssl=context)
        front.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        listening.set()
        await asyncio.to_thread(closing.wait)
        server.close()

    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
    assert listening.wait(60)
    try:
        yield front
    finally:
        closing.set()
