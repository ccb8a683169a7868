"""Puts a stand-in TLS controller on one loopback address, and reaches it through towline on another."""

import http.client
import http.server
import random
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

PORTS = {6443: "Kubernetes API", 8132: "konnectivity", 17070: "Juju API"}
NAME = "controller.test"


class Controller(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        host, port = self.connection.getsockname()
        body = f"stand-in {PORTS[port]} at {host}:{port}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def make_certificate(directory: Path) -> Path:
    path = directory / "controller.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                    "-subj", f"/CN={NAME}", "-addext", f"subjectAltName=DNS:{NAME}", "-keyout", path, "-out", path],
                   check=True, capture_output=True)
    return path


def serve(host: str, certificate: Path) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    for port in PORTS:
        try:
            server = http.server.HTTPServer((host, port), Controller)
        except OSError as error:
            sys.exit(f"error: the demonstration cannot listen on {host}:{port}: {error.strerror}\n"
                     "  Stop the program that has this port, or run towline itself: scripts/run forward ADDRESS")
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()


def fetch(host: str, port: int, certificate: Path) -> str:
    context = ssl.create_default_context(cafile=certificate)
    connection = http.client.HTTPConnection(NAME)
    connection.sock = context.wrap_socket(socket.create_connection((host, port), timeout=10), server_hostname=NAME)
    try:
        connection.request("GET", "/")
        response = connection.getresponse()
        return f"{response.status} {response.read().decode()}"
    finally:
        connection.close()


def demonstrate(towline: str, certificate: Path) -> int:
    network = f"127.{random.randrange(1, 255)}.{random.randrange(1, 255)}"
    relay_host, controller_host = f"{network}.1", f"{network}.2"
    serve(controller_host, certificate)
    arguments = ["forward", controller_host, "--bind", relay_host]
    print(f"A stand-in controller listens on {controller_host}.\n\n$ towline {' '.join(arguments)}")
    with subprocess.Popen([towline, *arguments], stderr=subprocess.PIPE, text=True) as relay:
        assert relay.stderr is not None
        try:
            surveyed = 0
            while surveyed < len(PORTS) and (line := relay.stderr.readline()):
                print(line, end="")
                surveyed += " target " in line
            if surveyed == len(PORTS):
                print("\nThrough the relay, with the controller's certificate verified:")
                for port in PORTS:
                    print(f"  GET https://{relay_host}:{port}/ -> {fetch(relay_host, port, certificate)}")
        finally:
            relay.terminate()
        print("\n" + relay.stderr.read(), end="")
    return relay.returncode


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(demonstrate(sys.argv[1], make_certificate(Path(scratch))))
