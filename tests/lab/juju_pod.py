"""Stands in for a Juju controller, inside a real pod. It listens once the file `listen` is in its directory."""

import hashlib
import http.server
import os
import random
import ssl
import time


class Handler(http.server.BaseHTTPRequestHandler):
    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path == "/bulk":
            self.reply(random.Random(1).randbytes(100_000_000))
        else:
            self.reply(b"running" if self.path == "/health" else os.environ["UID"].encode())

    def do_POST(self):
        self.reply(hashlib.sha256(self.rfile.read(int(self.headers["Content-Length"]))).digest())


while not os.path.exists("listen"):
    time.sleep(0.05)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("juju.crt", "juju.key")
server = http.server.ThreadingHTTPServer(("", 17070), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
