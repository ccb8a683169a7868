"""Checks that includes point down the layers, and that platform code is chosen by file name."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = Path(__file__).with_name("layers.txt").read_text().split()
SOCKET_LAYERS = ["proxy/os", "proxy/event", "proxy/net", "proxy/net/tcp", "proxy/net/udp"]
SOCKET_HEADERS = re.compile(r"#include <(sys/socket|sys/epoll|netinet/\w+|netdb|winsock2|ws2tcpip)\.h>")


def faults(path: Path) -> Iterator[str]:
    layer = path.parent.as_posix()
    if layer not in LAYERS:
        yield f"{layer} is not a layer"
        return
    text = path.read_text()
    for included in re.findall(r'#include "(.+)/[^/]+"', text):
        if included not in LAYERS[:LAYERS.index(layer) + 1]:
            yield f"{layer} may not include from {included}"
    if layer not in SOCKET_LAYERS and SOCKET_HEADERS.search(text):
        yield "socket code belongs in proxy/net"
    if re.search(r"#\s*if.*(_WIN32|__linux__)", text):
        yield "platform code belongs in a file named *_linux.cpp or *_windows.cpp"


if __name__ == "__main__":
    found = [f"{name}: {fault}" for name in sys.argv[1:] for fault in faults(Path(name))]
    sys.exit("\n".join(found) or None)
