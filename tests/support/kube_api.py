"""A stand-in for an API server that has one Service, lab/web, and forwards ports to its pods."""

import base64
import hashlib
import queue
import struct

from support.sockets import PATIENCE

SERVICE = "/api/v1/namespaces/lab/services/web"
PODS = "/api/v1/namespaces/lab/pods"
CLOSE, PING, PONG = 8, 9, 10


class Forwarded:
    """The server's end of one port-forward. The test drives it."""

    def __init__(self, request):
        self.path, self._input, self.socket = request.path, request.rfile, request.connection
        digest = hashlib.sha1((request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").encode())
        self.socket.sendall(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                            b"Sec-WebSocket-Protocol: v4.channel.k8s.io\r\nSec-WebSocket-Accept: " +
                            base64.b64encode(digest.digest()) + b"\r\n\r\n")
        for channel in b"\0\1":
            self.frame(struct.pack("<BH", channel, int(self.path.split("=")[1])))
        self.ended = queue.Queue()

    def frame(self, payload, opcode=2, final=True):
        size = len(payload)
        length = bytes([size]) if size < 126 else struct.pack(">BH", 126, size) if size < 65536 else \
            struct.pack(">BQ", 127, size)
        self.socket.sendall(bytes([final << 7 | opcode]) + length + payload)

    def send(self, data):
        self.frame(b"\0" + data)

    def next_frame(self):
        """Passes over pings and empty messages, which come whenever a test is slow."""
        while (frame := self.any_frame())[0] == PING or frame == (2, b""):
            pass
        return frame

    def any_frame(self):
        first, size = self._input.read(2)
        assert size & 128, "a client masks"
        size = int.from_bytes(self._input.read({126: 2, 127: 8}.get(size & 127, 0)), "big") or size & 127
        mask = int.from_bytes((self._input.read(4) * (size // 4 + 1))[:size], "big")
        return first & 15, (int.from_bytes(self._input.read(size), "big") ^ mask).to_bytes(size, "big")

    def read(self, count):
        data = bytearray()
        while len(data) < count:
            opcode, payload = self.next_frame()
            assert (opcode, payload[0]) == (2, 0)
            data += payload[1:]
        return bytes(data)

    def close(self, error=b""):
        """As a runtime ends it."""
        if error:
            self.frame(b"\1" + error)
        self.frame(struct.pack(">H", 1000), CLOSE)

    def drop(self):
        self.ended.put(None)


class KubeApi:
    def __init__(self, served, cleanup):
        self.served, self._cleanup, self._forwards = served, cleanup, queue.Queue()

    def create(self, pod="web-0", address="127.0.0.1", port=8443):
        """The Service's port 443 leads to the pod's `port`, by its name."""
        item = {"metadata": {"name": pod}, "status": {"podIP": address},
                "spec": {"containers": [{"ports": [{"name": "tls", "containerPort": port}]}]}}
        self.served.pages = {
            SERVICE: (200, {"spec": {"selector": {"app": "web"}, "ports": [{"port": 443, "targetPort": "tls"}]}}),
            PODS: (200, {"items": [item]}), f"{PODS}/{pod}/portforward": self._forward}

    def _forward(self, request):
        forwarded = Forwarded(request)
        self._cleanup.callback(forwarded.drop)
        self._forwards.put(forwarded)
        forwarded.ended.get()

    def accept(self):
        return self._forwards.get(timeout=PATIENCE)
