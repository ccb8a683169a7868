"""What lies between an agent and its gateway: it records the links, and breaks them on demand."""

import contextlib
import socket
import struct
import threading
import time

from support.sockets import Server, background, connect


class Link:
    def __init__(self, inside, outside, delay):
        self.sockets = (inside, outside)
        self.up, self.down = bytearray(), bytearray()
        self.silent, self._delay = False, delay
        for sock in self.sockets:
            sock.settimeout(None)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._running = threading.Semaphore(1)
        background(self._carry, inside, outside, self.up)
        background(self._carry, outside, inside, self.down)

    def _carry(self, source, sink, record):
        with contextlib.suppress(OSError):
            while chunk := source.recv(65536):
                time.sleep(self._delay)
                if not self.silent:
                    record += chunk
                    sink.sendall(chunk)
        if not self.silent:
            self.cut()
        if not self._running.acquire(blocking=False) and not self.silent:
            for sock in self.sockets:
                sock.close()

    def cut(self):
        """Each end sees a FIN in mid-stream, and then a reset."""
        for sock in self.sockets:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)


class Middlebox:
    """With `proxy`, a function from a request's head to the answer, it is an HTTP proxy that leads only to `to`."""

    def __init__(self, to, proxy=None):
        self.to, self.links, self.open, self._proxy = to, [], True, proxy
        self.delay, self.only_tls, self.refused = 0, False, 0
        self._server = Server().listen()
        self._server.socket.settimeout(None)
        self.address = self._server.address
        background(self._serve)

    def _serve(self):
        while True:
            inside = self._server.socket.accept()[0]
            inside.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(OSError):
                if self.open and self._lets_through(inside):
                    self.links.append(Link(inside, connect(self.to), self.delay))
                    continue
            self.refused += 1
            inside.close()

    def _lets_through(self, inside):
        if self._proxy is None:
            return not self.only_tls or inside.recv(1, socket.MSG_PEEK) == b"\x16"
        head = b""
        while not head.endswith(b"\r\n\r\n") and (chunk := inside.recv(4096)):
            head += chunk
        answer = self._proxy(head.decode())
        inside.sendall(answer.encode())
        return " 200 " in answer

    def cut(self):
        for link in list(self.links):
            link.cut()

    def silence_data_links(self):
        """All but the first link, which is the control link."""
        for link in self.links[1:]:
            link.silent = True

    def close(self):
        self._server.socket.shutdown(socket.SHUT_RDWR)
        self._server.close()
        self.cut()
