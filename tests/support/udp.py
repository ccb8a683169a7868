"""UDP sockets for tests."""

import contextlib
import os
import socket

from support.sockets import PATIENCE, family, fresh_address
from support.towline import WINDOWS

# Wine binds a UDP port on every address, so each of pytest's workers has ports of its own, below the ephemeral ones.
PORT = 16000 + 100 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
TARGET_PORT = PORT + 50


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


def exchange(client, target, request=b"ping", reply=b"pong"):
    """Returns where the request seemed to come from."""
    client.send(request)
    got, source = target.take()
    assert hash(got) == hash(request)
    target.sendto(reply, source)
    assert hash(client.take()[0]) == hash(reply)
    return source
