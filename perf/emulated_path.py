"""A path with delay, loss and a bottleneck, made of a TUN device. It needs a network namespace of its own."""

import contextlib
import fcntl
import multiprocessing
import os
import random
import select
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection

from layouts import TunnelEndpoint, ip
from tunnels import PORT

# What is sent to the second address comes back later, to the first.
ENDPOINT = TunnelEndpoint("198.18.0.1", "198.18.0.2")
TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


@dataclass(frozen=True)
class Conditions:
    round_trip: float = 0
    loss: float = 0  # of each packet, either way
    uplink: float = float("inf")  # in bit/s, from the agent to the gateway
    queue: float = 1  # in seconds, before the uplink


def reflect(device: int, conditions: Conditions, changes: Connection) -> None:
    """Swapping a packet's two addresses leaves its checksums right."""
    down: deque[tuple[float, bytes]] = deque()
    up: deque[tuple[float, bytes]] = deque()
    uplink_free = 0.0
    while True:
        due = [way[0][0] for way in (down, up) if way]
        ready = select.select([device, changes], [], [], max(min(due) - time.monotonic(), 0) if due else None)[0]
        now = time.monotonic()
        if changes in ready:
            conditions = changes.recv()
            changes.send(None)
        if device in ready and (packet := os.read(device, 65536))[0] >> 4 == 4 and random.random() >= conditions.loss:
            packet = packet[:12] + packet[16:20] + packet[12:16] + packet[20:]
            if int.from_bytes(packet[22:24], "big") != PORT:
                down.append((now + conditions.round_trip / 2, packet))
            elif uplink_free - now < conditions.queue:
                uplink_free = max(uplink_free, now) + 8 * len(packet) / conditions.uplink
                up.append((uplink_free + conditions.round_trip / 2, packet))
        for way in (down, up):
            while way and way[0][0] <= now:
                os.write(device, way.popleft()[1])


@contextlib.contextmanager
def forked(work: Callable[[], None]) -> Iterator[None]:
    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


@contextlib.contextmanager
def emulated_path(conditions: Conditions, mtu: int = 1500) -> Iterator[Callable[[Conditions], None]]:
    """Yields a function that changes the conditions."""
    ours, theirs = multiprocessing.Pipe()

    def change(new: Conditions) -> None:
        ours.send(new)
        ours.recv()

    with open("/dev/net/tun", "r+b", buffering=0) as device, ours, theirs:
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"far", TUN_WITHOUT_HEADER))
        ip(f"addr add {ENDPOINT.at}/24 dev far", f"link set far mtu {mtu} txqueuelen 10000 up")
        with forked(lambda: reflect(device.fileno(), conditions, theirs)):
            yield change
