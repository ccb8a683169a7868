"""A target that serves by itself."""

import contextlib
import socket
import socketserver
import threading

from support.sockets import fresh_address, read_exactly


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            self.request.sendall(self.server.greeting)
            while data := self.request.recv(1 << 16):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_WR)


class Echo(socketserver.ThreadingTCPServer):
    """It sends one byte that tells it from others, and then all that it gets."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, greeting):
        super().__init__((fresh_address(), 0), _Handler)
        self.greeting, self.label = greeting, "%s:%d" % self.server_address
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


def greeting(client):
    return read_exactly(client, 1)


def echoes(client):
    client.sendall(b"still")
    return read_exactly(client, 5) == b"still"
