"""A tunnel with as many streams and agents as a cluster has. The tests run each scenario at a smaller size."""

import contextlib
import resource
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from emulated_path import Conditions
from testbed import BLOCK, DEAF, ECHO, HELLO, Outcome, Testbed, exchange, links, reset_every_link

FAR = Conditions(round_trip=0.2)
MIB = 1 << 20


def resume_after_reset(clients: list[socket.socket]) -> Outcome:
    began = time.monotonic()
    reset_every_link()
    return {**exchange(clients, b"?", began), "links": links()}


def resume(bed: Testbed, streams: int = 5000) -> Outcome:
    """Idle streams on a path of 200 ms. Every link is reset, and each stream then makes a request."""
    change = bed.path(Conditions())
    bed.backend()
    bed.tunnel()
    clients = bed.open_streams(streams)
    change(FAR)
    return resume_after_reset(clients)


def new_clients(bed: Testbed, clients: int = 1000) -> Outcome:
    """Clients that all arrive at once, on a path of 200 ms."""
    bed.path(FAR)
    bed.backend()
    bed.tunnel()
    bed.open_streams(1)
    began = time.monotonic()
    return {**exchange([bed.connect() for _ in range(clients)], HELLO, began), "links": links()}


def many_agents(bed: Testbed, agents: int = 500) -> Outcome:
    """Agents with a stream each, on a path of 200 ms. Every link is reset."""
    change = bed.path(Conditions())
    bed.backend()
    bed.tunnel(agents=agents)
    clients = [bed.connect(ECHO[0]) for _ in range(agents)]
    if exchange(clients, HELLO)["lost"]:
        raise RuntimeError("a stream could not be opened")
    change(FAR)
    return resume_after_reset(clients)


def few_descriptors(bed: Testbed, agents: int = 70, limit: int = 1024) -> Outcome:
    """Idle agents at a gateway with few descriptors, and then two clients for each."""
    bed.backend()
    bed.tunnel(agents=agents, gateway_limits=[f"--nofile={limit}"])
    idle_links = links()
    return {**exchange([bed.connect() for _ in range(2 * agents)], HELLO), "descriptors per agent": idle_links / agents}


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


def full_uplink(bed: Testbed, clients: int = 30, queue: float = 4) -> Outcome:
    """New clients, while one download fills the queue of an uplink of 1 Mbit/s. BBR would not fill it."""
    bed.path(Conditions(round_trip=0.02, uplink=1e6, queue=queue))
    bed.backend()
    bed.tunnel("--congestion=cubic")
    probe = bed.open_streams(1)
    download = bed.download()
    threading.Thread(target=read, args=(download, float("inf")), daemon=True).start()
    deadline = time.monotonic() + 90
    while (delay := exchange(probe, b"?")["seconds"]) < 0.8 * queue:
        if time.monotonic() > deadline:
            raise RuntimeError("the download did not fill the queue")
    began = time.monotonic()
    return {**exchange([bed.connect() for _ in range(clients)], HELLO, began), "round trip": delay}


def stall(bed: Testbed, count: int) -> list[socket.socket]:
    """Downloads that are read for 1 MiB, and then no more."""
    stalled = [bed.download() for _ in range(count)]
    if {read(client, MIB) for client in stalled} != {"whole"}:
        raise RuntimeError("a download failed before any fault")
    return stalled


def downloads(bed: Testbed, fast: int = 30, stalled: int = 30, memory: str = "64MiB", size: int = 128 * MIB) -> Outcome:
    """Fast downloads beside stalled ones, which together want more than `resume_memory`. Every link is reset."""
    bed.backend()
    bed.tunnel(f"--resume-memory={memory}")
    sleepers = stall(bed, stalled)
    time.sleep(3)  # the stall itself
    clients = [bed.download() for _ in range(fast)]
    half_way = threading.Event()

    def finish(client: socket.socket) -> str:
        first = read(client, size // 2)
        half_way.set()
        return read(client, size, size // 2) if first == "whole" else first

    def wake(client: socket.socket) -> tuple[str, float]:
        return read(client, 32 * MIB, MIB), time.monotonic() - began

    with ThreadPoolExecutor(fast + stalled) as threads:
        ends = threads.map(finish, clients)
        half_way.wait()
        began = time.monotonic()
        reset_every_link()
        woken = list(threads.map(wake, sleepers))
    resets = [seconds for end, seconds in woken if end == "reset"]
    return {"lost": fast - list(ends).count("whole"), "stalled and hung": sum(end == "hung" for end, _ in woken),
            "stalled and reset": len(resets), "seconds to the last reset": max(resets, default=0)}


def out_of_memory(bed: Testbed, streams: int = 400, spare: int = 16 * MIB) -> Outcome:
    """The agent may grow by `spare` bytes. Its streams stall, half of them in each direction, and want far more."""
    # With buffers of the usual size, these streams would use up the TCP memory of the whole machine.
    for buffers in ("tcp_rmem", "tcp_wmem"):
        Path("/proc/sys/net/ipv4", buffers).write_text("4096 65536 262144")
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

    def resume_reading(client: socket.socket) -> str:
        # A TLS client that has received nothing gets a FIN in place of a reset.
        with contextlib.suppress(OSError):
            if not client.recv(1, socket.MSG_PEEK):
                return "reset"
        with client:
            return read(client, 4 * MIB)

    uploads = [bed.connect(DEAF) for _ in range(streams // 2)]
    with ThreadPoolExecutor(len(uploads)) as threads:
        ends = list(threads.map(upload, uploads))
    ends += map(resume_reading, stalled)
    return {"shed": ends.count("reset"), "hung": ends.count("hung"), "quiet and lost": exchange(quiet, b"?")["lost"],
            "new and lost": exchange([bed.connect()], HELLO)["lost"], "agent died": not agent.descriptors()}


def cost_per_stream(bed: Testbed, streams: int) -> Outcome:
    """What the gateway and the agent spend together on each stream, on loopback."""
    streams = min(streams, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 - 1000)
    bed.backend()
    ends = bed.tunnel()
    bed.open_streams(250)

    def spent() -> tuple[float, float]:
        time.sleep(6)  # for the last acknowledgements, and the check of each socket that has sent bytes
        return sum(end.run_seconds() for end in ends) * 1e6, sum(end.anonymous_kib() for end in ends)

    start = spent()
    clients = bed.open_streams(streams)
    opened, idled = spent(), spent()
    lost = resume_after_reset(clients)["lost"]
    resumed = spent()
    return {"streams": streams, "lost": lost, "us of CPU to open": (opened[0] - start[0]) / streams,
            "us of CPU to resume": (resumed[0] - idled[0]) / streams, "KiB": (opened[1] - start[1]) / streams,
            "% of a core while idle": (idled[0] - opened[0]) / 6e4}
