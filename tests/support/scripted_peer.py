"""Either end of the tunnel, written from docs/internals/protocol.md, so that a test can say what towline never
would."""

import base64
import hashlib
import os
import ssl
import struct
import subprocess

from support.sockets import connect, read_exactly

LOGIN, WELCOME, GOODBYE, PING, PONG, TICKET, CLAIM, DISCARD, OPEN, STATUS, REFUSE, FORGET, PAYLOAD = range(1, 14)
CONTROL, DATA = 1, 2
REACHED, ENDED, RESET = 1, 2, 4
SHARED_LINK = (1 << 64) - 1
WINDOW = struct.pack(">I", 1 << 20)
CAPABILITIES = struct.pack(">I", 3)


def preamble(kind, value=bytes(16), version=1):
    return b"towline" + struct.pack(">BH", kind, version) + value


def text(data):
    return struct.pack(">H", len(data)) + data


def status(stream, generation=0, link=0, sent=0, received=0, flags=0):
    return struct.pack(">QIQQQBQIB", stream, generation, link, sent, received, flags, 1 << 18, 0, 0)


def opening(stream, port, resume_ms=60000):
    """The body of an Open frame."""
    return struct.pack(">QHBQ", stream, port, 1, resume_ms) + (text(b"127.0.0.1") + bytes(2)) * 2 + bytes(1)


def payload(stream, offset, data):
    """The body of a Data frame."""
    return struct.pack(">QQ", stream, offset) + text(data)


def secret_of(token):
    return base64.urlsafe_b64decode(token[4:] + "==")[-20:-4]


class ScriptedPeer:
    def __init__(self, directory):
        directory.mkdir()

        def openssl(*args):
            return subprocess.run(["openssl", *args], cwd=directory, check=True, capture_output=True).stdout

        openssl("req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=x", "-keyout", "key", "-out", "crt")
        self.fingerprint = hashlib.sha256(openssl("pkey", "-in", "key", "-pubout", "-outform", "DER")[-32:]).digest()
        self._files, self.socket = (directory / "crt", directory / "key"), None

    def _wrap(self, sock, server):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.load_cert_chain(*self._files)
        self.socket = context.wrap_socket(sock, server_side=server)

    def log_in(self, gateway, secret=b"", version=1, capabilities=CAPABILITIES):
        """As an agent. Returns the gateway's preamble."""
        self._wrap(connect(gateway.listen_address), False)
        self.socket.sendall(preamble(CONTROL, version=version))
        self.send(LOGIN, os.urandom(16) + text(secret) + WINDOW + struct.pack(">BHH", 0, 1, gateway.address[1]) +
                  capabilities)
        return read_exactly(self.socket, 26)

    def token_for(self, server):
        payload = text(b"office") + text(server.label.encode()) + self.fingerprint + bytes(16)
        return "tl1_" + base64.urlsafe_b64encode(payload + hashlib.sha256(payload).digest()[:4]).decode()

    def answer(self, server, version=1, capabilities=CAPABILITIES):
        """As a gateway."""
        self._wrap(server.accept(), True)
        assert read_exactly(self.socket, 26) == preamble(CONTROL)
        self.expect(LOGIN)
        self.socket.sendall(preamble(CONTROL, version=version))
        if version == 1:
            self.send(WELCOME, os.urandom(16) + WINDOW + bytes(32) + bytes(2) + os.urandom(16) + capabilities)

    def send(self, kind, body):
        self.socket.sendall(struct.pack(">IB", 1 + len(body), kind) + body)

    def expect(self, kind):
        """The body of the next frame of this kind."""
        while True:
            frame = read_exactly(self.socket, struct.unpack(">I", read_exactly(self.socket, 4))[0])
            if frame[0] == kind:
                return frame[1:]
