"""Serving unary gRPC calls on one connection.

The package `grpcio` is not used, since Temporal's SDK would then import it in every command.
"""

import asyncio
import gzip
import socket
from base64 import b64encode
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from temporalio.service import RPCError, RPCStatusCode

Answer = Callable[[str, bytes], Awaitable[bytes]]
"""From a call's path and request to its reply. It may raise `RPCError`."""
_PREFIX = 5  # Whether the message is compressed, and its length.


class Connection:
    def __init__(self, answer: Answer, writer: asyncio.StreamWriter) -> None:
        self._answer, self._writer = answer, writer
        self._h2 = H2Connection(H2Configuration(client_side=False))
        self._requests: dict[int, tuple[str, bytearray]] = {}
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._heard = asyncio.Event()
        self._h2.initiate_connection()

    def receive(self, data: bytes) -> None:
        for event in self._h2.receive_data(data):
            match event:
                case events.RequestReceived(stream_id=stream, headers=headers):
                    self._requests[stream] = dict(headers)[b":path"].decode(), bytearray()
                case events.DataReceived(stream_id=stream):
                    self._requests[stream][1].extend(event.data)
                    self._h2.acknowledge_received_data(event.flow_controlled_length, stream)
                case events.StreamEnded(stream_id=stream):
                    call = self._call(stream, *self._requests.pop(stream))
                    self._calls[stream] = asyncio.create_task(call)
                case events.StreamReset(stream_id=stream) if stream in self._calls:
                    self._calls.pop(stream).cancel()
                case _:
                    pass
        self._heard.set()
        self._flush()

    async def _call(self, stream: int, path: str, body: bytearray) -> None:
        self._h2.send_headers(stream, [(":status", "200"), ("content-type", "application/grpc")])
        try:
            request = bytes(body[_PREFIX:])
            reply = await self._answer(path, gzip.decompress(request) if body[0] else request)
            await self._send(stream, b"\0" + len(reply).to_bytes(4) + reply)
            status = _status(RPCStatusCode.OK, "")
        except RPCError as error:
            status = _status(error.status, error.message)
            if error.raw_grpc_status:
                status["grpc-status-details-bin"] = b64encode(error.raw_grpc_status).decode()
        except Exception as error:
            status = _status(RPCStatusCode.UNAVAILABLE, str(error))
        self._h2.send_headers(stream, list(status.items()), end_stream=True)
        del self._calls[stream]
        self._flush()

    async def _send(self, stream: int, data: bytes) -> None:
        while data:
            room = min(self._h2.local_flow_control_window(stream), self._h2.max_outbound_frame_size)
            if room > 0:
                self._h2.send_data(stream, data[:room])
                data = data[room:]
            else:
                self._flush()
                self._heard.clear()
                await self._heard.wait()

    def _flush(self) -> None:
        self._writer.write(self._h2.data_to_send())


def _status(code: RPCStatusCode, message: str) -> dict[str, str]:
    return {"grpc-status": str(int(code)), "grpc-message": quote(message)}


async def serve(caller: socket.socket, answer: Answer) -> None:
    reader, writer = await asyncio.open_connection(sock=caller)
    connection = Connection(answer, writer)
    while data := await reader.read(2**16):
        connection.receive(data)
