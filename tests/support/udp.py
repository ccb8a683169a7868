"""UDP sockets for tests."""

import contextlib
import json
import os
import socket

from support.managed_relay import status
from support.sockets import PATIENCE, family, fresh_address
from support.towline import WINDOWS, run

# Wine binds a UDP port on every address, so each of pytest's workers has ports of its own, below the ephemeral ones.
PORT = 16000 + 100 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
TARGET_PORT = PORT + 50
LISTEN, OFFER = f"{PORT}/udp", f"{PORT}:{TARGET_PORT}/udp"


class Udp(socket.socket):
    """A bound socket, as a client or as a target. A client has an address `to` which it sends."""

    def __init__(self, host=None, port=0, to=None):
        super().__init__(family(host or ""), socket.SOCK_DGRAM)
        self.settimeout(PATIENCE)
        self.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self.bind((host or fresh_address(), port))
        self.address = self.getsockname()[:2]
        self.label = "%s:%d" % self.address
        self.to = to

    def send(self, data):
        return self.sendto(data, self.to)

    def take(self):
        data, source = self.recvfrom(65536)
        # Wine ignores the source address that is asked for.
        assert not self.to or WINDOWS or source[:2] == self.to
        return data, source

    def has_datagram(self, patience=0):
        self.settimeout(patience)
        try:
            with contextlib.suppress(TimeoutError, BlockingIOError):
                self.recv(1, socket.MSG_PEEK)
                return True
            return False
        finally:
            self.settimeout(PATIENCE)


class UdpPath:
    """The processes between a client and a target: the one that listens, and then any agent."""

    def __init__(self, name, address, *processes):
        self.name, self.address, self.processes = name, address, processes
        self.first, self.last = processes[0], processes[-1]

    def route(self, suffix="/udp"):
        return next(each for each in status(self.name)["routes"] if each["listen"].endswith(suffix))

    def flows(self):
        streams = json.loads(run("streams", "--json", "--name", self.name).stdout)["streams"]
        return [each for each in streams if each["protocol"] == "udp"]


def exchange(client, target, request=b"ping", reply=b"pong"):
    """Returns where the request seemed to come from."""
    client.send(request)
    got, source = target.take()
    assert hash(got) == hash(request)
    target.sendto(reply, source)
    assert hash(client.take()[0]) == hash(reply)
    return source
