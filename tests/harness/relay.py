"""A loopback TCP proxy that balances over servers, and loses replies that they have committed."""

import asyncio
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from rollyard.loop_thread import LoopThread

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_CUT_OFF = (OSError, asyncio.IncompleteReadError)


@dataclass
class Exchange:
    """One request, and the whole of the server's reply."""

    path: str
    status: int
    request_body: bytes
    reply_body: bytes

    @cached_property
    def request(self):
        return json.loads(self.request_body or "null")

    @cached_property
    def reply(self):
        return json.loads(self.reply_body)


class Relay:
    """Each connection goes to the next server that accepts it. Bodies must state their length.

    `on_reply` hears of every exchange, and `drops` says whether to hang up in place of passing its
    reply on. While `stale` is set, a connection that is used again closes as the request arrives,
    which is how a keep-alive timeout looks to a client at its worst.
    """

    def __init__(self, *urls, on_reply=lambda exchange: None):
        self._ports = [urlsplit(url).port for url in urls]
        self._on_reply = on_reply
        self._connections = set()
        self.drops = lambda exchange: False
        self.dropped = 0
        self.stale = False
        self.closed_stale = 0

    def __enter__(self):
        self._thread = LoopThread()
        self._listener = self._thread.run(asyncio.start_server(self._accept, "127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    def __exit__(self, *exception):
        self._thread.run(self._close())
        self._thread.close()

    def drop_first(self, matches):
        before = self.dropped
        self.drops = lambda exchange: self.dropped == before and matches(exchange)

    async def _close(self):
        self._listener.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader, writer):
        connection = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _serve(self, from_client, to_client):
        try:
            if server := await self._connect():
                await self._pump(from_client, to_client, *server)
        finally:
            to_client.close()

    async def _connect(self):
        self._ports = self._ports[1:] + self._ports[:1]
        for port in self._ports:
            with suppress(OSError):
                return await asyncio.open_connection("127.0.0.1", port)
        return None

    async def _pump(self, from_client, to_client, from_server, to_server):
        """Both directions at once, so that either side hears when the other hangs up."""
        sent = []

        async def requests():
            with suppress(*_CUT_OFF):
                while True:
                    request = await _message(from_client)
                    if sent and self.stale:
                        self.closed_stale += 1
                        return
                    sent[:] = request
                    to_server.write(b"".join(request))

        async def replies():
            with suppress(*_CUT_OFF):
                while True:
                    head, body = await _message(from_server)
                    path, status = sent[0].split()[1].decode(), int(head.split()[1])
                    exchange = Exchange(path, status, sent[1], body)
                    self._on_reply(exchange)
                    if self.drops(exchange):
                        self.dropped += 1
                        return
                    to_client.write(head + body)

        directions = [asyncio.create_task(requests()), asyncio.create_task(replies())]
        try:
            ended, _ = await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            to_server.close()
            for direction in directions:
                direction.cancel()
            await asyncio.wait(directions)


async def _message(stream):
    head = await stream.readuntil(b"\r\n\r\n")
    length = _LENGTH.search(head)
    return head, await stream.readexactly(int(length[1])) if length else b""
