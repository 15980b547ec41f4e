"""A TCP relay before the client port, which a scenario can break."""

import asyncio
from asyncio import StreamReader, StreamWriter
from contextlib import suppress

from server import Server


class Relay:
    def __init__(self, server: Server) -> None:
        self.url = ""
        self.bytes_carried = 0
        self._server = server
        self._mode = "heal"
        self._ends: set[StreamWriter] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        self._listener = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"ws://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"

    async def stop(self) -> None:
        self._listener.close()
        self.set_mode("cut")
        await asyncio.gather(*self._tasks)

    def set_mode(self, mode: str) -> None:
        if mode not in ("cut", "mute", "heal"):
            raise ValueError(f"the relay cannot {mode}")
        # A stream that has lost bytes cannot go on.
        if mode == "cut" or self._mode == "mute":
            for end in self._ends:
                end.transport.abort()
        self._mode = mode

    def _accept(self, reader: StreamReader, client: StreamWriter) -> None:
        task = asyncio.create_task(self._carry(reader, client))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _carry(self, from_client: StreamReader, client: StreamWriter) -> None:
        ends = {client}
        self._ends |= ends
        with suppress(OSError):
            if self._mode != "cut" and (port := self._server.client_port):
                from_server, server = await asyncio.open_connection("127.0.0.1", port)
                ends.add(server)
                self._ends |= ends
                await asyncio.gather(
                    self._pump(from_client, server, can_be_muted=False),
                    self._pump(from_server, client, can_be_muted=True),
                )
        self._ends -= ends
        for end in ends:
            end.close()

    async def _pump(self, source: StreamReader, sink: StreamWriter, can_be_muted: bool) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                if not (can_be_muted and self._mode == "mute"):
                    self.bytes_carried += len(data)
                    sink.write(data)
                    await sink.drain()
        sink.close()
