"""A path of 50 ms, and what users feel of a tunnel over it. It needs a network namespace of its own."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

from emulated_path import ENDPOINT, Conditions, emulated_path
from layouts import Layout, loopback, take_empty_network
from loads import IDLE, Figures, Trial, client_hello
from results import Metric

TRANSFER = 16 << 20
LOSSY = Conditions(round_trip=0.05, loss=0.01, uplink=20e6, queue=0.025)


@contextlib.contextmanager
def layout(conditions: Conditions = Conditions(round_trip=0.05), mtu: int = 60000) -> Iterator[Layout]:
    take_empty_network()
    with emulated_path(conditions, mtu):
        yield loopback(ENDPOINT)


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


def measure_lossy_path(trial: Trial) -> Figures:
    """Each of 100 streams makes a request every 2 s, for ten times the sample's seconds, beside one download."""
    def download(client: socket.socket, server: socket.socket) -> float:
        def send() -> None:
            with contextlib.suppress(OSError):
                while True:
                    server.sendall(bytes(1 << 16))

        threading.Thread(target=send, daemon=True).start()
        count = 0
        while time.monotonic() < until:
            count += len(client.recv(1 << 20))
        return count * 8 / 1e6 / (time.monotonic() - began)

    def requests(number: int) -> list[float]:
        client, server, _ = streams[number]
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        times = []
        due = began + 2 + number / 50
        while due < until:
            time.sleep(max(due - time.monotonic(), 0))
            sent = time.monotonic()
            for sender, receiver, size in ((client, server, 200), (server, client, 1000)):
                sender.sendall(bytes(size))
                if len(receiver.recv(size, socket.MSG_WAITALL)) != size:
                    raise RuntimeError("a stream was cut")
            times.append(1000 * (time.monotonic() - sent))
            due += 2
        return times

    with socket.create_server((trial.spec.backend, IDLE)) as listener, contextlib.ExitStack() as stack:
        streams = [stack.enter_context(tls_stream(trial, listener)) for _ in range(101)]
        began = time.monotonic()
        until = began + 2 + 10 * trial.seconds
        with ThreadPoolExecutor(len(streams)) as threads:
            rate = threads.submit(download, *streams[100][:2])
            ranks = quantiles([each for times in threads.map(requests, range(100)) for each in times], n=100)
    return {**{Metric(f"Request, p{rank} (ms)", False): ranks[rank - 1] for rank in (50, 90, 99)},
            Metric("Download (Mbit/s)", True): rate.result()}
