"""A path of 50 ms, and what users feel of a tunnel over it. It needs a network namespace of its own."""

import contextlib
import fcntl
import os
import queue
import socket
import ssl
import struct
import threading
import time
from collections.abc import Iterator
from statistics import median

from layouts import TunnelEndpoint, Layout, ip, loopback, take_empty_network
from loads import IDLE, Figures, Trial
from results import Metric

NEAR, FAR = "198.18.0.1", "198.18.0.2"
ONE_WAY = 0.025
TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
TRANSFER = 16 << 20


@contextlib.contextmanager
def layout() -> Iterator[Layout]:
    """What is sent to FAR comes back later, to NEAR. Swapping its two addresses leaves a packet's checksums right."""
    take_empty_network()
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"far", TUN_WITHOUT_HEADER))
    ip(f"addr add {NEAR}/24 dev far", "link set far mtu 60000 txqueuelen 10000 up")
    under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def take() -> None:
        while packet := os.read(device, 65536):
            if packet[0] >> 4 == 4:
                under_way.put((time.monotonic() + ONE_WAY, packet[:12] + packet[16:20] + packet[12:16] + packet[20:]))

    def give() -> None:
        while True:
            due, packet = under_way.get()
            time.sleep(max(due - time.monotonic(), 0))
            os.write(device, packet)

    for work in (take, give):
        threading.Thread(target=work, daemon=True).start()
    yield loopback(TunnelEndpoint(NEAR, FAR))


def client_hello() -> bytes:
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="kubernetes").do_handshake()
    return outgoing.read()


@contextlib.contextmanager
def tls_stream(trial: Trial, listener: socket.socket) -> Iterator[tuple[socket.socket, socket.socket, float]]:
    """Both ends, and the seconds from the client's dial to the first byte of the reply."""
    hello, began = client_hello(), time.monotonic()
    with socket.create_connection((trial.spec.host, IDLE)) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.sendall(hello)
        # towline's trial connection at start is empty.
        while not (server := listener.accept()[0]).recv(len(hello), socket.MSG_WAITALL):
            server.close()
        with server:
            server.sendall(b"!")
            client.recv(1)
            yield client, server, time.monotonic() - began


def download_rate(client: socket.socket, server: socket.socket) -> float:
    began = time.monotonic()
    threading.Thread(target=server.sendall, args=(bytes(TRANSFER),), daemon=True).start()
    if len(client.recv(TRANSFER, socket.MSG_WAITALL)) != TRANSFER:
        raise RuntimeError("a download was cut short")
    return TRANSFER * 8 / 1e6 / (time.monotonic() - began)


def stall(server: socket.socket) -> None:
    server.settimeout(0.5)
    with contextlib.suppress(TimeoutError):
        while True:
            server.send(bytes(1 << 20))


def measure_long_path(trial: Trial) -> Figures:
    figures = {}
    with socket.create_server((trial.spec.backend, IDLE)) as listener, contextlib.ExitStack() as stack:
        listener.settimeout(10)
        for case in ("", ", beside a stalled stream"):
            streams = [stack.enter_context(tls_stream(trial, listener)) for _ in range(5)]
            figures[Metric(f"First reply to a TLS hello{case} (ms)", False)] = 1000 * median(s[2] for s in streams)
            figures[Metric(f"16 MiB download{case} (Mbit/s)", True)] = download_rate(*streams[0][:2])
            if not case:
                stall(streams[1][1])
    return figures
