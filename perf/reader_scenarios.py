"""A tunnel whose readers are slow, or stall. The tests run each scenario at a smaller size."""

import contextlib
import resource
import socket
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from emulated_path import Conditions
from processes import wait_for
from testbed import BLOCK, DEAF, DOWNLOAD, HELLO, PATIENCE, Outcome, Testbed, exchange, links, reset_every_link

MIB = 1 << 20


def use_small_buffers() -> None:
    """With socket buffers of the usual size, hundreds of stalled streams use up the TCP memory of the whole machine."""
    for buffers in ("tcp_rmem", "tcp_wmem"):
        Path("/proc/sys/net/ipv4", buffers).write_text("4096 65536 262144")


def read(client: socket.socket, count: float, done: int = 0) -> str:
    """Reads a download on from offset `done`, and checks its bytes. Says how that ended."""
    try:
        while done < count:
            start = done % len(BLOCK)
            chunk = client.recv(int(min(count - done, len(BLOCK) - start)))
            if not chunk or not BLOCK.startswith(chunk, start):
                raise RuntimeError("a download has a wrong byte, or a clean end")
            done += len(chunk)
    except ConnectionResetError:
        return "reset"
    except OSError:
        return "hung"
    return "whole"


def read_all(clients: Sequence[socket.socket], count: int, done: int = 0) -> list[str]:
    with ThreadPoolExecutor(len(clients)) as threads:
        return list(threads.map(lambda client: read(client, count, done), clients))


def resume_reading(client: socket.socket, count: int) -> str:
    """Reads a download that has stalled from its start, and closes it."""
    with client:
        try:
            # A TLS client that has received nothing gets a FIN in place of a reset.
            return read(client, count) if client.recv(1, socket.MSG_PEEK) else "reset"
        except ConnectionResetError:
            return "reset"
        except OSError:
            return "hung"


def stall(bed: Testbed, count: int) -> list[socket.socket]:
    """Downloads that are read for 1 MiB, and then no more."""
    stalled = [bed.download() for _ in range(count)]
    if {read(client, MIB) for client in stalled} != {"whole"}:
        raise RuntimeError("a download failed before any fault")
    return stalled


def fill(clients: Sequence[socket.socket]) -> list[int]:
    """Repeats BLOCK until no client has taken a byte for a second. Returns how many bytes each has taken."""
    moved, sent = time.monotonic(), [0] * len(clients)
    for client in clients:
        client.setblocking(False)
    while time.monotonic() < moved + 1:
        for index, client in enumerate(clients):
            with contextlib.suppress(BlockingIOError):
                sent[index] += client.send(BLOCK[sent[index] % len(BLOCK):])
                moved = time.monotonic()
        time.sleep(0.02)
    for client in clients:
        client.settimeout(PATIENCE)
    return sent


def slow_readers(bed: Testbed, readers: int = 16, rate: int = 250_000, fault: str = "cut") -> Outcome:
    """Downloads that are read steadily. Every link is cut, or the gateway or the agent is upgraded."""
    buffered = 16 * MIB  # more than the sockets on the way can hold
    if readers > 32:
        use_small_buffers()
        buffered = 3 * MIB // 2
    bed.backend()
    gateway, agent = bed.tunnel()
    clients = [bed.download() for _ in range(readers)]
    done = 0
    for step in range(60):
        done += rate // 10
        clients = [client for client in clients if read(client, done, done - rate // 10) == "whole"]
        time.sleep(0.1)
        if step == 40 and fault == "cut":
            reset_every_link()
        elif step == 40:
            pid, = {"gateway": gateway, "agent": agent}[fault].leaders
            subprocess.run([bed.towline, "upgrade", f"--name={pid}"], check=True, capture_output=True)
    return {"lost": readers - (read_all(clients, done + buffered, done).count("whole") if clients else 0)}


def downloads(bed: Testbed, fast: int = 30, stalled: int = 30, memory: str = "64MiB", size: int = 128 * MIB) -> Outcome:
    """Fast downloads beside stalled ones, which together want more than `resume_memory`. Every link is reset."""
    bed.backend()
    bed.tunnel(f"--resume-memory={memory}")
    sleepers = stall(bed, stalled)
    time.sleep(3)  # the stall itself
    clients = [bed.download() for _ in range(fast)]
    read_all(clients, size // 2)
    reset_every_link()
    return {"lost": fast - read_all(clients, size, size // 2).count("whole"),
            "stalled and lost": stalled - read_all(sleepers, 32 * MIB, MIB).count("whole")}


def beside_stalled(bed: Testbed, stalled: int) -> Outcome:
    """One download on a path of 20 ms, beside others that stalled one after another."""
    change = bed.path(Conditions())
    bed.backend()
    bed.tunnel()
    if stalled > 0:
        stall(bed, stalled)
    change(Conditions(round_trip=0.02))
    time.sleep(3)  # for both ends to measure the new round trip
    client, began, done = bed.download(), time.monotonic(), 0
    while time.monotonic() < began + 3 and read(client, done + len(BLOCK), done) == "whole":
        done += len(BLOCK)
    return {"MB/s": done / (time.monotonic() - began) / 1e6}


def stalled_both_ways(bed: Testbed, streams: int = 600, memory: int = 64, encrypt: str = "auto") -> Outcome:
    """Nobody reads in either direction, and then the clients close. `memory` is `resume_memory` in MiB."""
    use_small_buffers()
    bed.backend()
    ends = bed.tunnel(f"--resume-memory={memory}MiB", f"--encrypt={encrypt}")
    bed.open_streams(1)
    idle = [end.anonymous_kib() for end in ends]

    def grown() -> float:
        return max(end.anonymous_kib() - before for end, before in zip(ends, idle)) / 1024

    clients = [bed.connect(DOWNLOAD) for _ in range(streams)]
    for client in clients:
        client.sendall(HELLO)
    fill(clients)
    stalled = grown()
    for client in clients:
        client.close()
    with contextlib.suppress(TimeoutError):
        wait_for(lambda: grown() < 3, "the memory to be given back")
    return {"MiB while stalled": stalled, "MiB afterwards": grown()}


def limited_agent(bed: Testbed, streams: int = 300, limit: int = 96 * MIB, size: int = 4 * MIB) -> Outcome:
    """Downloads on a path of 20 ms stall, at an agent with little address space. Then all are read again."""
    use_small_buffers()
    bed.path(Conditions(round_trip=0.02))
    bed.backend()
    _, agent = bed.tunnel()
    resource.prlimit(agent.leaders[0], resource.RLIMIT_AS, (limit, limit))
    clients = [bed.download() for _ in range(streams)]
    time.sleep(5)  # the stall itself
    began, most_links = time.monotonic(), links()
    with ThreadPoolExecutor(streams) as threads:
        reading = [threads.submit(resume_reading, client, size) for client in clients]
        while wait(reading, timeout=1).not_done:
            most_links = max(most_links, links())
    ends = [each.result() for each in reading]
    return {"reset": ends.count("reset"), "hung": ends.count("hung"), "seconds": time.monotonic() - began,
            "links": most_links}


def out_of_memory(bed: Testbed, streams: int = 400, spare: int = 16 * MIB) -> Outcome:
    """The agent may grow by `spare` bytes. Its streams stall, half of them in each direction, and want far more."""
    use_small_buffers()
    bed.backend()
    _, agent = bed.tunnel("--resume-memory=1GiB", "--encrypt=always")
    quiet = bed.open_streams(10)
    pid, = agent.leaders
    limit = int(Path(f"/proc/{pid}/statm").read_text().split()[5]) * resource.getpagesize() + spare
    resource.prlimit(pid, resource.RLIMIT_DATA, (limit, limit))
    stalled = [bed.download() for _ in range(streams // 2)]

    def upload(client: socket.socket) -> str:
        client.settimeout(2)
        try:
            while True:
                client.sendall(BLOCK)
        except TimeoutError:
            return "whole"
        except ConnectionError:
            return "reset"

    uploads = [bed.connect(DEAF) for _ in range(streams // 2)]
    with ThreadPoolExecutor(len(uploads)) as threads:
        ends = list(threads.map(upload, uploads))
    ends += [resume_reading(client, 4 * MIB) for client in stalled]
    return {"shed": ends.count("reset"), "hung": ends.count("hung"), "quiet and lost": exchange(quiet, b"?")["lost"],
            "new and lost": exchange([bed.connect()], HELLO)["lost"], "agent died": not agent.descriptors()}
