"""A tunnel with as many streams and agents as a cluster has. The tests run each scenario at a smaller size."""

import resource
import socket
import threading
import time

from emulated_path import Conditions
from reader_scenarios import read
from testbed import ECHO, HELLO, Outcome, Testbed, exchange, links, reset_every_link

FAR = Conditions(round_trip=0.2)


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
