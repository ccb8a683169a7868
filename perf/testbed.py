"""Real towline processes, their targets and their clients, for a scenario in a network namespace of its own."""

import contextlib
import selectors
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from emulated_path import ENDPOINT, Conditions, emulated_path, forked
from layouts import TunnelEndpoint
from loads import client_hello
from processes import ProcessGroup, running, wait_for
from tunnels import PORT

FRONT, BACKEND = "127.0.1.1", "127.0.2.1"
# Several ports echo, since the kernel is slow to find a source port once one destination has 14,000 connections.
ECHO, DOWNLOAD, DEAF = range(20001, 20006), 20010, 20011
BLOCK = bytes(range(256)) * 256
HELLO = client_hello()
PATIENCE = 70

Outcome = dict[str, float]


def send_forever(client: socket.socket) -> None:
    with client, contextlib.suppress(OSError):
        if client.recv(len(HELLO), socket.MSG_WAITALL):
            while True:
                client.sendall(BLOCK)


def serve(listeners: Sequence[socket.socket]) -> None:
    """ECHO returns what it gets, DOWNLOAD repeats BLOCK after a hello, and DEAF reads nothing."""
    events, deaf = selectors.DefaultSelector(), []
    for listener in listeners:
        events.register(listener, selectors.EVENT_READ, (listener, listener.getsockname()[1]))
    while True:
        for key, _ in events.select():
            sock, port = key.data
            if port == DOWNLOAD:
                threading.Thread(target=send_forever, args=(sock.accept()[0],), daemon=True).start()
            elif port == DEAF:
                deaf.append(sock.accept()[0])
            elif port is not None:
                events.register(client := sock.accept()[0], selectors.EVENT_READ, (client, None))
            elif not echo(sock):
                events.unregister(sock)
                sock.close()


def echo(client: socket.socket) -> bool:
    try:
        client.sendall(data := client.recv(65536))
    except OSError:
        return False
    return bool(data)


def ping(client: socket.socket) -> bool:
    client.sendall(b"?")
    return client.recv(1) == b"?"


def await_echoes(clients: Sequence[socket.socket], message: bytes) -> list[float]:
    """When each client that got `message` back within PATIENCE had it."""
    deadline, answered = time.monotonic() + PATIENCE, []
    with selectors.DefaultSelector() as events:
        for client in clients:
            events.register(client, selectors.EVENT_READ, (client, bytearray()))
        while events.get_map() and time.monotonic() < deadline:
            for key, _ in events.select(1):
                client, got = key.data
                chunk = b""
                with contextlib.suppress(OSError):
                    got += (chunk := client.recv(len(message) - len(got)))
                if got == message:
                    answered.append(time.monotonic())
                if not chunk or len(got) == len(message):
                    events.unregister(client)
    return answered


def exchange(clients: Sequence[socket.socket], message: bytes, began: float | None = None) -> Outcome:
    """Sends `message` on every client at once, and waits for it to come back."""
    began = began or time.monotonic()
    for client in clients:
        with contextlib.suppress(OSError):
            client.sendall(message)
    answered = await_echoes(clients, message)
    return {"lost": len(clients) - len(answered), "seconds": max(answered, default=began + PATIENCE) - began}


def reset_every_link() -> None:
    killed = subprocess.check_output(["ss", "-HKtn", "state", "established", f"dport = :{PORT}"], text=True)
    if not killed:
        raise RuntimeError("no link was reset; this needs a kernel with CONFIG_INET_DIAG_DESTROY")


def links() -> int:
    return len(subprocess.check_output(["ss", "-Htn", "state", "established", f"dport = :{PORT}"]).splitlines())


class Testbed:
    """All that it starts or opens ends with `stack`."""

    def __init__(self, towline: Path, directory: Path, stack: contextlib.ExitStack) -> None:
        self.towline, self.directory, self.stack = str(towline), directory, stack
        self._endpoint = TunnelEndpoint("127.0.3.1", "127.0.3.1")
        self._connected = 0

    def path(self, conditions: Conditions) -> Callable[[Conditions], None]:
        """Puts the tunnel's links on an emulated path."""
        self._endpoint = ENDPOINT
        return self.stack.enter_context(emulated_path(conditions))

    def backend(self, ports: Sequence[int] = (*ECHO, DOWNLOAD, DEAF)) -> None:
        with contextlib.ExitStack() as opened:
            listeners = [opened.enter_context(socket.create_server((BACKEND, port), backlog=4096)) for port in ports]
            self.stack.enter_context(forked(lambda: serve(listeners)))

    def forward(self, ports: Sequence[int], *flags: str) -> ProcessGroup:
        command = [self.towline, "forward", BACKEND, f"--bind={FRONT}", *(f"--port={port}" for port in ports), *flags]
        return self.stack.enter_context(running([command, (FRONT, ports[-1])]))

    def tunnel(self, *flags: str, agents: int = 1, gateway_flags: Sequence[str] = (),
               gateway_limits: Sequence[str] = ()) -> tuple[ProcessGroup, ProcessGroup]:
        """The gateway and its agents, once all have logged in."""
        state, log = f"--state-dir={self.directory / 'gateway'}", self.directory / "gateway.log"
        common = [*(f"--port={port}" for port in (*ECHO, DOWNLOAD, DEAF)), *flags]
        gateway = self.stack.enter_context(running([
            ["prlimit", *gateway_limits, self.towline, "gateway", f"--listen={self._endpoint.at}:{PORT}",
             f"--bind={FRONT}", state, f"--log-file={log}", *common, *gateway_flags], (FRONT, DEAF)]))
        invite = [self.towline, "invite", f"--address={self._endpoint.reached_as}:{PORT}", state]
        started: list[int] = []
        for name in (f"agent{number}" for number in range(agents)):
            words = [*invite, name, "--same-cluster"] if started else [*invite, name]
            token = subprocess.run(words, check=True, capture_output=True, text=True).stdout.strip()
            started += self.stack.enter_context(running([[self.towline, "agent", BACKEND, f"--token={token}", *common,
                                                          f"--state-dir={self.directory / name}"]])).leaders
            wait_for(lambda: f"agent {name}: connected" in log.read_text(), f"{name} to log in")
        return gateway, ProcessGroup(started)

    def connect(self, port: int | None = None) -> socket.socket:
        self._connected += 1
        address = FRONT, port or ECHO[self._connected % len(ECHO)]
        return self.stack.enter_context(socket.create_connection(address, PATIENCE))

    def open_streams(self, count: int) -> list[socket.socket]:
        """Streams that have carried a TLS hello each way."""
        clients: list[socket.socket] = []
        while len(clients) < count:
            batch = [self.connect() for _ in range(min(count - len(clients), 250))]
            if exchange(batch, HELLO)["lost"]:
                raise RuntimeError("a stream could not be opened")
            clients += batch
        return clients

    def download(self) -> socket.socket:
        client = self.connect(DOWNLOAD)
        client.sendall(HELLO)
        return client
