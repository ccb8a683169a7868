"""Upgrading a running towline, and a load that shows whether that harmed a stream."""

import contextlib
import hashlib
import random
import re
import selectors
import socket
import threading

import pytest
from support.sockets import PATIENCE, background, connect, fresh_address, read_exactly, read_to_end, wait_for
from support.towline import EMULATOR, run

BLOCK = random.Random(0).randbytes(1 << 18)


def try_upgrade(process, *flags):
    if EMULATOR:
        pytest.skip("a program under qemu-user cannot execute another of its architecture")
    return run("upgrade", "--name", process.pid, *flags)


def refusal(process, *flags):
    """Returns why the upgrade has changed nothing."""
    result = try_upgrade(process, *flags)
    assert (result.returncode, result.stdout) == (1, "") and result.stderr.endswith("Nothing was changed.\n"), result
    return result.stderr


def upgrade(process, *flags):
    """Returns how many streams were carried, and how many could not be."""
    result = try_upgrade(process, *flags)
    assert result.returncode == 0, result.stderr
    counts = re.fullmatch(r"upgraded from \S+ to \S+: (\d+) streams? carried, and (\d+) could not be\n", result.stdout)
    assert (result.stderr == "") == (counts[2] == "0")
    return int(counts[1]), int(counts[2])


def resident_kib(process):
    with open(f"/proc/{process.pid}/status") as status:
        return int(re.search(r"RssAnon:\s+(\d+)", status.read())[1])


class ManyEchoes:
    """An echo server for thousands of streams. One that starts with a "B" gets a thread, to carry bulk."""

    def __init__(self):
        self._listener = socket.create_server((fresh_address(), 0), backlog=4096)
        self.label = "%s:%d" % self._listener.getsockname()
        self._selector, self._done = selectors.DefaultSelector(), threading.Event()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._serving = background(self._serve)

    def _serve(self):
        while not self._done.is_set():
            for key, _ in self._selector.select(0.05):
                if key.fileobj is self._listener:
                    self._selector.register(self._listener.accept()[0], selectors.EVENT_READ)
                else:
                    self._answer(key.fileobj)

    def _answer(self, sock):
        data = b""
        with contextlib.suppress(OSError):
            sock.sendall(data := sock.recv(4096))
        if data in (b"", b"B"):
            self._selector.unregister(sock)
            background(self._echo, sock) if data else sock.close()

    @staticmethod
    def _echo(sock):
        with sock:
            while data := sock.recv(1 << 18):
                sock.sendall(data)

    def close(self):
        self._done.set()
        self._serving.result(PATIENCE)
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()
        self._selector.close()


def ping(client, word=b"ping"):
    client.sendall(word)
    assert read_exactly(client, len(word)) == word
    return client


class Load:
    """Against a ManyEchoes: idle streams, hashed bulk both ways, and one new client after another."""

    def __init__(self, address, idle):
        self._address, self._done = address, threading.Event()
        self.idle = [connect(address) for _ in range(idle)]
        self.check_idle()
        self.received = self.clients = 0
        self._bulk = ping(connect(address), b"B")
        self._jobs = [background(job) for job in (self._send, self._receive, self._churn)]

    def _send(self):
        digest, offsets = hashlib.sha256(), random.Random(1)
        while not self._done.is_set():
            self._bulk.sendall(piece := BLOCK[offsets.randrange(1000):])
            digest.update(piece)
        self._bulk.shutdown(socket.SHUT_WR)
        return digest.digest()

    def _receive(self):
        digest = hashlib.sha256()
        while data := self._bulk.recv(1 << 18):
            digest.update(data)
            self.received += len(data)
        return digest.digest()

    def _churn(self):
        while not self._done.is_set():
            with connect(self._address) as client:
                ping(client, b"client %d" % self.clients).shutdown(socket.SHUT_WR)
                assert read_to_end(client) == (b"", "fin")
            self.clients += 1

    def check_idle(self):
        for number, client in enumerate(self.idle):
            client.sendall(b"%6d" % number)
        for number, client in enumerate(self.idle):
            assert read_exactly(client, 6) == b"%6d" % number

    def wait_for_progress(self):
        received, clients = self.received, self.clients
        wait_for(lambda: any(job.done() and job.result() for job in self._jobs) or
                 (self.received > received + len(BLOCK) and self.clients > clients), "the load to move")

    def finish(self):
        self._done.set()
        sent, received, _ = [job.result(PATIENCE) for job in self._jobs]
        assert sent == received
        self.check_idle()

    def close(self):
        self._done.set()
        for client in [self._bulk, *self.idle]:
            client.close()
