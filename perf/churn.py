"""The moving parts of a soak: targets that come and go, links that are cut, and clients that check every byte."""

import asyncio
import contextlib
import random
import socket
import struct
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
NOISE = b"x" + random.Random(0).randbytes(4_000_000)


def set_reset_on_close(sock: socket.socket, on: bool) -> None:
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", on, 0))


def reset(writer: asyncio.StreamWriter) -> None:
    set_reset_on_close(writer.get_extra_info("socket"), True)
    writer.transport.abort()


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        reset(writer)


class FlakyServer:
    """A server that resets all its connections, and goes away for a moment, when it is told to."""

    def __init__(self, host: str, port: int, handler: Handler) -> None:
        self._host, self._port, self._handler = host, port, handler
        self._writers: set[asyncio.StreamWriter] = set()

    async def start(self) -> None:
        listener = socket.create_server((self._host, self._port))
        # Connections inherit it. asyncio drops one that it accepts just as it closes, which would be a clean end.
        set_reset_on_close(listener, True)
        self._server = await asyncio.start_server(self._serve, sock=listener, backlog=1024)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        with contextlib.suppress(OSError, asyncio.CancelledError):
            await self._handler(reader, writer)
        self._writers.discard(writer)
        if not writer.is_closing():
            set_reset_on_close(writer.get_extra_info("socket"), False)
        writer.close()

    async def fail(self) -> None:
        self._server.close()
        for writer in list(self._writers):
            reset(writer)
        await asyncio.sleep(0.2)
        await self.start()


def middlebox(host: str, port: int) -> Handler:
    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(host, port)
        tasks = [asyncio.create_task(copy(reader, far_writer)), asyncio.create_task(copy(far_reader, writer))]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        reset(far_writer)
        reset(writer)
        await asyncio.wait(tasks)

    return carry


async def stream(host: str, port: int, bulk_share: float, tally: Counter[str]) -> None:
    """A stream may be reset, since its target may be; one that ends cleanly must be whole."""
    data = NOISE if random.random() < bulk_share else NOISE[:random.choice([1, 100, 10_000, 200_000])]
    began = time.monotonic()
    reader, writer = await asyncio.open_connection(host, port)
    try:
        writer.write(data)
        silent = time.monotonic() - began > 0.4  # for long enough to be spared a reset
        if random.random() < 0.1:
            tally["abandoned"] += 1
            return
        writer.write_eof()
        received = await asyncio.wait_for(reader.read(), 60)
        if silent and not received:
            tally["spared"] += 1
            return
        if received != data:
            raise AssertionError(f"a stream ended cleanly with {len(received)} of {len(data)} bytes")
        tally["whole"] += 1
    except TimeoutError:
        raise
    except OSError:
        tally["reset"] += 1
    finally:
        reset(writer)


@contextlib.asynccontextmanager
async def unbroken_stream(host: str, port: int) -> AsyncIterator[None]:
    """A stream that has bytes under way in both directions meanwhile, and must not lose one."""
    data = NOISE[:random.choice([100, 200_000, len(NOISE)])]
    reader, writer = await asyncio.open_connection(host, port)
    try:
        writer.write(data)
        first = await asyncio.wait_for(reader.readexactly(1), 60)
        yield
        writer.write(data)
        writer.write_eof()
        if first + await asyncio.wait_for(reader.read(), 60) != 2 * data:
            raise AssertionError("a stream has lost or changed bytes")
    finally:
        reset(writer)


async def echo_datagrams(host: str, port: int) -> None:
    loop = asyncio.get_running_loop()
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.setblocking(False)
        sock.bind((host, port))
        while True:
            await loop.sock_sendto(sock, *await loop.sock_recvfrom(sock, 65536))


async def flow(host: str, port: int, tally: Counter[str]) -> None:
    """A datagram may be lost, as while a link is down. One that comes back must be whole, and come only once."""
    loop, unanswered = asyncio.get_running_loop(), set()
    # With an address of its own, it gets no late reply to an earlier flow that had the same port.
    source = "127.%d.%d.%d" % tuple(random.randrange(1, 255) for _ in "abc")
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.setblocking(False)
        sock.bind((source, 0))
        sock.connect((host, port))
        for number in range(random.choice([1, 5, 50])):
            data = bytes([number]) + NOISE[number:number + random.choice([0, 100, 1400, 60_000])]
            unanswered.add(data)
            await loop.sock_sendall(sock, data)
            with contextlib.suppress(TimeoutError):
                while data in unanswered:
                    if (reply := await asyncio.wait_for(loop.sock_recv(sock, 65536), 0.2)) not in unanswered:
                        raise AssertionError(f"a datagram of {len(reply)} bytes came back changed, or twice")
                    unanswered.remove(reply)
                    tally["answered"] += 1
            await asyncio.sleep(0.005)
    tally["lost"] += len(unanswered)
