"""What an upgrade, a peer's reload and `towline streams` do to traffic. The tests run each at a smaller size."""

import contextlib
import multiprocessing
import os
import resource
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import contenders
from layouts import TunnelEndpoint
from processes import ProcessGroup, running, wait_for
from reader_scenarios import fill, read, use_small_buffers
from testbed import BACKEND, DEAF, ECHO, FRONT, HELLO, PATIENCE, Outcome, Testbed, exchange, ping

AGE = 6  # by then, what a relay does once for each new stream is over
SETTLE = 0.5
PAUSE = 0.001
FORK = multiprocessing.get_context("fork")


def dial_and_ping() -> bool:
    with contextlib.suppress(OSError), socket.create_connection((FRONT, ECHO[0]), PATIENCE) as client:
        return ping(client)
    return False


def repeat(request: Callable[[], bool], control: Connection) -> None:
    """Until told to stop. Then it reports the longest request, and how many failed."""
    longest, failed = 0.0, 0
    control.send(None)
    while not control.poll(PAUSE):
        began = time.monotonic()
        failed += not request()
        longest = max(longest, time.monotonic() - began)
    control.send((1000 * longest, failed))


def felt_during(action: Callable[[], None], client: socket.socket) -> Outcome:
    """The longest wait of an open stream and of a new client, each of which asks every millisecond."""
    controls, processes = [], []
    for request in (lambda: ping(client), dial_and_ping):
        ours, theirs = multiprocessing.Pipe()
        processes.append(FORK.Process(target=repeat, args=(request, theirs), daemon=True))
        processes[-1].start()
        ours.recv()
        controls.append(ours)
    action()
    time.sleep(SETTLE)  # a part of the measurement, since the relay may still be catching up
    for control in controls:
        control.send(None)
    (open_ms, cut), (new_ms, refused) = (control.recv() for control in controls)
    for process in processes:
        process.join()
    return {"ms, open stream": open_ms, "ms, new client": new_ms, "failed requests": cut + refused}


def command(bed: Testbed, word: str, relay: ProcessGroup) -> None:
    subprocess.run([bed.towline, word, f"--name={relay.leaders[0]}"], check=True, stdout=subprocess.DEVNULL)


def measure(bed: Testbed, streams: int, action: Callable[[], None]) -> Outcome:
    clients = bed.open_streams(streams)
    time.sleep(AGE)
    return {**felt_during(action, clients[-1]), "lost": exchange(clients, b"!")["lost"]}


def upgrade(bed: Testbed, role: str, streams: int = 5000) -> Outcome:
    bed.backend()
    relay = bed.forward(ECHO) if role == "forward" else bed.tunnel()[role == "agent"]
    return measure(bed, streams, lambda: command(bed, "upgrade", relay))


def kib(file: str, field: str) -> int:
    return int(Path(file).read_text().split(f"\n{field}:")[1].split()[0])


class HeldMemory:
    """A process's anonymous memory, and what the machine's shared memory has grown by.

    The handover is a memfd. Only the machine's total counts each of its pages once, whether it is open, mapped or both.
    """

    def __init__(self, pid: int) -> None:
        self._status, self._shared_before = f"/proc/{pid}/status", kib("/proc/meminfo", "Shmem")

    def mib(self) -> float:
        # Pages move from one kind to the other between the readings, and must not count as both.
        shared, anonymous = kib("/proc/meminfo", "Shmem"), kib(self._status, "RssAnon")
        return (anonymous + min(shared, kib("/proc/meminfo", "Shmem")) - self._shared_before) / 1024


def accept_hello(listener: socket.socket) -> socket.socket:
    """Skips the trial connections, which send nothing."""
    while (target := listener.accept()[0]).recv(len(HELLO), socket.MSG_WAITALL) != HELLO:
        target.close()
    return target


def stalled_upgrade(bed: Testbed, role: str, streams: int = 600) -> Outcome:
    """Tunnelled streams stall in both directions, one end is upgraded, and then every byte is read."""
    use_small_buffers()
    bed.backend(ECHO)
    listener = bed.stack.enter_context(socket.create_server((BACKEND, DEAF)))
    listener.settimeout(PATIENCE)
    relay = bed.tunnel()[role == "agent"]
    quiet, = bed.open_streams(1)
    clients, targets = [], []
    for _ in range(streams):
        clients.append(bed.connect(DEAF))
        clients[-1].sendall(HELLO)
        targets.append(bed.stack.enter_context(accept_hello(listener)))
    sent = fill([*clients, *targets])
    memory = HeldMemory(relay.leaders[0])
    samples = [memory.mib()]

    def upgrade_and_sample() -> None:
        with ThreadPoolExecutor(1) as thread:
            upgrading = thread.submit(command, bed, "upgrade", relay)
            while not upgrading.done():
                samples.append(memory.mib())
                time.sleep(PAUSE)
            upgrading.result()

    felt = felt_during(upgrade_and_sample, quiet)
    samples.append(memory.mib())
    with ThreadPoolExecutor(64) as threads:
        ends = list(threads.map(read, [*targets, *clients], sent))
    return {"MiB before": samples[0], "peak, as a ratio": max(samples) / samples[0], "MiB afterwards": samples[-1],
            **felt, "directions that lost bytes": len(ends) - ends.count("whole")}


def listing(bed: Testbed, streams: int = 10_000) -> Outcome:
    """With fewer streams, if the limit on descriptors has no room for so many."""
    streams = min(streams, resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 2 - 500)
    bed.backend()
    gateway, _ = bed.tunnel(agents=2)
    clients = bed.open_streams(streams)
    time.sleep(AGE)
    quiet = felt_during(lambda: None, clients[-1])
    return {**felt_during(lambda: command(bed, "streams", gateway), clients[-1]),
            "ms, open stream, without it": quiet["ms, open stream"], "streams": streams}


def peer_reload(bed: Testbed, peer: str, streams: int = 5000) -> Outcome:
    """The peer runs with a master process, which starts a new worker on its signal."""
    nowhere = TunnelEndpoint("", "")
    spec = contenders.RelaySpec(FRONT, nowhere, nowhere, BACKEND, [], ECHO, bed.directory, bed.towline)
    if peer == "haproxy":
        steps, number = contenders.haproxy(spec, "", "option splice-auto", "-W"), signal.SIGUSR2
    else:
        steps, number = contenders.nginx(spec, master=True), signal.SIGHUP
    bed.backend()
    master = bed.stack.enter_context(running([*steps, (FRONT, ECHO[-1])])).leaders[0]

    def workers() -> set[str]:
        return set(Path(f"/proc/{master}/task/{master}/children").read_text().split())

    def reload() -> None:
        before = workers()
        os.kill(master, number)
        wait_for(lambda: bool(workers() - before), "a new worker")

    return {**measure(bed, streams, reload), "old workers left": len(workers()) - 1}
