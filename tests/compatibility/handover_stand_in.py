"""Stands in for the program on either side of a handover.

    record PROGRAM PATH ARGUMENT...            as the next one: writes down what it inherits, and ends
    replay STATE DESCRIPTORS PROGRAM ARGUMENT...   as the previous one: becomes PROGRAM, with that state
"""

import fcntl
import json
import os
import socket
import sys
from pathlib import Path


def describe(number):
    if not os.readlink(f"/proc/self/fd/{number}").startswith("socket:"):
        return ["other"]
    sock = socket.socket(fileno=number)
    try:
        if sock.family == socket.AF_UNIX:
            return ["admin"]
        if sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return ["listener", *sock.getsockname()]
        return ["stream", "%s:%d %s:%d" % (*sock.getpeername(), *sock.getsockname())]
    finally:
        sock.detach()


def record(program, path, *arguments):
    if arguments[0] == "check-handover":
        os.execv(program, [program, *arguments])
    state = int(os.environ["TOWLINE_HANDOVER"].split(":")[1])
    numbers = [number for number in range(3, 200) if number != state and os.path.lexists(f"/proc/self/fd/{number}")]
    Path(path + ".json").write_text(json.dumps({number: describe(number) for number in numbers}))
    Path(path).write_bytes(os.pread(state, 1 << 24, 0))


def replay(state, descriptors, *command):
    """`descriptors` says which of this process's goes to each number of the handover; null is the admin socket."""
    admin = socket.socket(socket.AF_UNIX)
    admin.bind(f"\0towline/towline/{os.getpid()}/0")
    admin.listen()
    moved = {int(number): fcntl.fcntl(source or admin, fcntl.F_DUPFD_CLOEXEC, 500)
             for number, source in json.loads(descriptors).items()}
    admin.close()
    os.closerange(3, 500)
    for number, source in moved.items():
        os.set_blocking(os.dup2(source, number), False)
    os.write(memory := os.memfd_create("state", 0), Path(state).read_bytes())
    os.execve(command[0], command, {**os.environ, "TOWLINE_HANDOVER": f"{os.getpid()}:{memory}"})


if __name__ == "__main__":
    {"record": record, "replay": replay}[sys.argv[1]](*sys.argv[2:])
