"""What polling /readyz and /metrics costs a small request beside bulk. The tests run it at a smaller size."""

import functools
import http.client
import itertools
import os
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, quantiles

from emulated_path import forked
from processes import wait_for
from testbed import DEAF, DOWNLOAD, ECHO, FRONT, PATIENCE, Outcome, Testbed, ping

METRICS = 20020


def every(interval: float, seconds: float, action: Callable[[], float]) -> list[float]:
    end, results = time.monotonic() + seconds, []
    while time.monotonic() < end:
        results.append(action())
        time.sleep(interval)
    return results


def milliseconds(request: Callable[[], bool]) -> float:
    began = time.monotonic()
    if not request():
        raise RuntimeError("a request has failed")
    return 1000 * (time.monotonic() - began)


def get(path: str) -> bool:
    connection = http.client.HTTPConnection(FRONT, METRICS, timeout=PATIENCE)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return bool(response.read()) and response.status == 200
    finally:
        connection.close()


def waits_for_a_thread(pid: int) -> bool:
    """The main loop sleeps in epoll_wait when it has no work, and on a futex only for another thread."""
    return "futex" in Path(f"/proc/{pid}/task/{pid}/wchan").read_text()


def discard(client: socket.socket) -> None:
    buffer = bytearray(1 << 20)
    while client.recv_into(buffer):
        pass


def spin(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def polled(bed: Testbed, role: str, downloads: int = 8, busy: int = len(os.sched_getaffinity(0)),
           seconds: float = 5) -> Outcome:
    """A small request every 2 ms beside downloads and `busy` loops: first alone, and then with a poll every 10 ms."""
    bed.backend([*ECHO, DEAF])
    bed.backend([DOWNLOAD])  # in a process of its own, so that the echoes do not wait for its threads
    flag = f"--metrics={FRONT}:{METRICS}"
    pid, = (bed.forward([*ECHO, DOWNLOAD], flag) if role == "forward" else bed.tunnel(gateway_flags=[flag])[0]).leaders
    client, = bed.open_streams(1)
    wait_for(lambda: get("/readyz"), "the relay to be ready")
    for _ in range(downloads):
        bed.stack.enter_context(forked(functools.partial(discard, bed.download())))
    for _ in range(busy):
        bed.stack.enter_context(forked(lambda: spin(2 * seconds + 5)))
    time.sleep(1)  # for the downloads to reach their pump threads
    paths = itertools.cycle(["/readyz", "/metrics"])
    outcome: Outcome = {}
    with ThreadPoolExecutor(2) as threads:
        for phase in ("not polled", "polled"):
            waits = threads.submit(every, 0.002, seconds, lambda: waits_for_a_thread(pid))
            polls = threads.submit(every, 0.01, seconds if phase == "polled" else 0,
                                   lambda: milliseconds(lambda: get(next(paths))))
            pings = every(0.002, seconds, lambda: milliseconds(lambda: ping(client)))
            outcome[f"ms at p99, {phase}"] = quantiles(pings, n=100, method="inclusive")[-1]
            outcome[f"% of the time waiting for a thread, {phase}"] = 100 * mean(waits.result())
    return {**outcome, "ms for a poll": mean(polls.result())}
