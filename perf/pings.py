"""Prints the microseconds that each small request takes. Usage: pings.py HOST PORT SECONDS PER_SECOND

It pauses between requests, or most of them would fall into the moments when the relay has nothing else to do.
"""

import socket
import sys
import time

REQUEST, END_OF_REPLY = b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n", b"\r\n\r\nok"


def main(host: str, port: str, seconds: str, per_second: str) -> None:
    with socket.create_connection((host, int(port)), timeout=10) as stream:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        start, interval, times = time.monotonic(), 1 / int(per_second), []
        while (began := time.monotonic()) < start + int(seconds):
            stream.sendall(REQUEST)
            reply = b""
            while not reply.endswith(END_OF_REPLY):
                if not (piece := stream.recv(4096)):
                    sys.exit("the stream ended")
                reply += piece
            times.append(1e6 * (time.monotonic() - began))
            time.sleep(interval - (time.monotonic() - start) % interval)
    print(*times)


if __name__ == "__main__":
    main(*sys.argv[1:])
