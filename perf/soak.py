"""Shows that memory and descriptors stay flat: over time, or with --scale at ten times the size."""

import argparse
import asyncio
import contextlib
import json
import os
import random
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from churn import FlakyServer, copy, echo_datagrams, flow, middlebox, stream, unbroken_stream
from processes import ProcessGroup, listening, wait_for

NOBODY = 65534
DIRECT, TUNNELLED, SPARE, PORT, MIDDLE, METRICS, TARGET = range(26001, 26008)
ROUNDS = 6
MOST_GROWTH_KIB = 2048


class Sandbox:
    """A directory and a loopback network, for the towlines of one user."""

    def __init__(self, stack: contextlib.ExitStack, towline: Path, user: int) -> None:
        self._stack, self._user = stack, user
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.network = "127.%d.%d" % tuple(random.randrange(1, 255) for _ in "ab")
        self.host = f"{self.network}.254"
        self._towline = shutil.copy(towline, self.directory)
        os.chown(self.directory, user, -1)

    def ask(self, *args: object) -> str:
        return subprocess.check_output([self._towline, *map(str, args)], cwd=self.directory, user=self._user, text=True)

    def run(self, name: str) -> ProcessGroup:
        with open(self.directory / f"{name}.log", "w") as log:
            process = subprocess.Popen([self._towline, "run", f"{name}.toml", "--state-dir", name], stderr=log,
                                       cwd=self.directory, user=self._user)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        wait_for(lambda: "connections" in Path(log.name).read_text(), f"the {name} to start")
        return ProcessGroup([process.pid])

    def write(self, name: str, text: str) -> None:
        (path := self.directory / f"{name}.toml").write_text(text)
        path.chmod(0o644)

    def route(self, ports: object, to: object, more: str = "") -> str:
        return f'[[route]]\nbind = "{self.host}"\nports = {json.dumps(ports)}\nto = {json.dumps(to)}\n{more}\n'

    def open_streams(self, relay: ProcessGroup) -> int:
        return int(json.loads(self.ask("status", "--json", "--name", relay.leaders[0]))["streams"]["open"])


def held_descriptors(relay: ProcessGroup) -> int:
    """Less what is opened once and kept, up to its cap: the pool of pipes, and the loops of the pump threads."""
    links = []
    for entry in Path(f"/proc/{relay.leaders[0]}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(entry))
    return len(links) - sum(min(sum(link.startswith(kind) for link in links), cap)
                            for kind, cap in (("pipe", 52), ("anon_inode", 16)))


class Soak:
    def __init__(self, stage: Sandbox) -> None:
        self.stage, self.tally = stage, Counter[str]()
        host = stage.host
        self.datagrams = {port: Counter[str]() for port in (DIRECT, TUNNELLED)}
        self.target_hosts = [f"{stage.network}.{number}" for number in (1, 2, 3)]
        self.targets = [FlakyServer(each, TARGET, copy) for each in self.target_hosts]
        self.middle = FlakyServer(host, MIDDLE, middlebox(host, PORT))
        (stage.directory / "token").write_text(
            stage.ask("invite", "soak", "--address", f"{host}:{MIDDLE}", "--state-dir", "gateway"))
        (stage.directory / "token").chmod(0o644)
        self.configure()
        self.relays = {name: stage.run(name) for name in ("gateway", "agent")}

    def configure(self) -> None:
        stage, host = self.stage, self.stage.host
        some = random.sample(self.target_hosts, 2)
        direct, tunnelled = ([f"{port}:{TARGET}", f"{port}:{TARGET}/udp"] for port in (DIRECT, TUNNELLED))
        brief = 'udp_timeout = "1s"\n'
        self.spare_listeners = random.randrange(2)
        stage.write("gateway", f'threads = 3\nmetrics = "{host}:{METRICS}"\n[gateway]\nlisten = "{host}:{PORT}"\n' +
                    stage.route(direct, some, brief + 'health = "tcp"\nhealth_interval = "200ms"') +
                    stage.route([TUNNELLED, f"{TUNNELLED}/udp"], "agent",
                                brief + f'encrypt = "{random.choice(["auto", "never"])}"') +
                    stage.route(f"{SPARE}:{TARGET}", some, f'name = "r{random.random()}"') * self.spare_listeners)
        stage.write("agent", f'[[agent]]\ntoken_file = "token"\nports = {json.dumps(tunnelled)}\n'
                             f'to = {json.dumps(some)}\n')

    async def clients(self, port: int, until: float) -> None:
        while time.monotonic() < until:
            # Bulk streams go to pump threads. In the tunnel, the heap left by their replay buffers would hide a leak.
            await stream(self.stage.host, port, 0.01 if port == DIRECT else 0, self.tally)
            await asyncio.sleep(0.01)

    async def flows(self, port: int, until: float) -> None:
        while time.monotonic() < until:
            await flow(self.stage.host, port, self.datagrams[port])

    async def upgrade(self, relay: ProcessGroup) -> None:
        """No other fault comes meanwhile, so these two streams have no excuse for a reset."""
        async with unbroken_stream(self.stage.host, DIRECT), unbroken_stream(self.stage.host, TUNNELLED):
            said = await asyncio.to_thread(self.stage.ask, "upgrade", "--name", relay.leaders[0])
        if "and 0 could not be" not in said:
            raise AssertionError(said)
        self.tally["upgrades"] += 1

    async def faults(self, until: float, upgrades: bool) -> None:
        while time.monotonic() < until:
            self.configure()
            for relay in self.relays.values():
                await asyncio.to_thread(self.stage.ask, "reload", "--name", relay.leaders[0])
                if upgrades:
                    await self.upgrade(relay)
            reader, writer = await asyncio.open_connection(self.stage.host, METRICS)
            writer.write(b"GET /metrics HTTP/1.0\r\n\r\n")
            await reader.read()
            writer.close()
            cut = self.tally["reloads"] % 8 == 2
            await (self.middle if cut else random.choice(self.targets)).fail()
            self.tally.update(["reloads", "link cuts" if cut else "target failures"])

    def descriptors(self, name: str) -> int:
        """Less the listener that reloads add and remove, so that counts from different times compare."""
        return held_descriptors(self.relays[name]) - (self.spare_listeners if name == "gateway" else 0)

    def describe(self) -> str:
        query = ["ss", "-tuanp", "exclude", "time-wait", "dst", f"{self.stage.network}.0/24"]
        sockets = subprocess.check_output(query, text=True)
        return sockets + "".join(f"{name}:\n{self.stage.ask('streams', '--name', relay.leaders[0])}"
                                 for name, relay in self.relays.items())

    async def at_rest(self, most: dict[str, int]) -> dict[str, tuple[int, int]]:
        """Memory and descriptors, once the streams have closed and, given `most`, the links that were ordered too."""
        for name, relay in self.relays.items():
            deadline = time.monotonic() + 70
            while await asyncio.to_thread(self.stage.open_streams, relay) or \
                    self.descriptors(name) > most.get(name, sys.maxsize):
                if time.monotonic() > deadline:
                    raise AssertionError(f"the {name} keeps streams, or {self.descriptors(name)} descriptors where "
                                         f"{most.get(name)} may be\n{self.describe()}")
                await asyncio.sleep(0.1)
        return {name: (relay.anonymous_kib(), self.descriptors(name)) for name, relay in self.relays.items()}

    async def run(self, seconds: float, label: str) -> None:
        # Without a link, and so far without a stream. The control link and a status request come on top.
        most = {name: self.descriptors(name) + 2 for name in self.relays}
        for server in (*self.targets, self.middle):
            await server.start()
        echoes = [asyncio.create_task(echo_datagrams(host, TARGET)) for host in self.target_hosts]
        samples = []
        for number in range(ROUNDS):
            until = time.monotonic() + seconds / ROUNDS
            # An upgrade starts with a new heap, which would hide a leak. So only the first round has them.
            await asyncio.gather(self.faults(until, upgrades=number == 0),
                                 *(self.clients(port, until) for port in [DIRECT, TUNNELLED] * 4),
                                 *(self.flows(port, until) for port in self.datagrams))
            if number == ROUNDS - 1:
                await self.middle.fail()  # which ends unused data links without the wait
            samples.append(await self.at_rest(most if number == ROUNDS - 1 else {}))
            print(label, number + 1, "; ".join(f"{name} {kib} KiB, {count} descriptors"
                                               for name, (kib, count) in samples[-1].items()), flush=True)
        for echo in echoes:
            echo.cancel()
        print(label, dict(self.tally), "datagrams:", [dict(each) for each in self.datagrams.values()])
        if self.tally["whole"] <= self.tally["reset"]:
            raise AssertionError("most streams were reset")
        if any(each["answered"] <= each["lost"] for each in self.datagrams.values()):
            raise AssertionError("most datagrams were lost")
        for name in self.relays:
            early, late = max(each[name][0] for each in samples[1:3]), min(each[name][0] for each in samples[-2:])
            if late - early > MOST_GROWTH_KIB:
                raise AssertionError(f"the {name}'s memory has grown from {early} to {late} KiB")


def cpu_microseconds(relay: ProcessGroup) -> float:
    """Of the loop's thread."""
    return int(Path(f"/proc/{relay.leaders[0]}/schedstat").read_text().split()[0]) / 1000


@contextlib.contextmanager
def per_item(relay: ProcessGroup, count: int, figures: dict[str, float], what: str) -> Iterator[None]:
    before = cpu_microseconds(relay)
    yield
    figures[f"us of CPU to {what}"] = (cpu_microseconds(relay) - before) / count


def measure_size(towline: Path, streams: int, routes: int) -> dict[str, float]:
    figures: dict[str, float] = {}
    with contextlib.ExitStack() as stack:
        stage = Sandbox(stack, towline, os.geteuid())
        stage.write("relay", "".join(stage.route(20000 + n, f"{stage.host}:{TARGET}") for n in range(routes)))
        target = stack.enter_context(socket.create_server((stage.host, TARGET)))
        target.settimeout(20)
        relay = stage.run("relay")
        target.accept()[0].close()
        wait_for(lambda: listening((stage.host, 20000)), "the relay")
        memory = relay.anonymous_kib()
        pairs: list[tuple[socket.socket, socket.socket]] = []
        for what in ("open a stream", "relay a round trip"):
            with per_item(relay, streams, figures, what):
                for number in range(streams):
                    if number == len(pairs):
                        client = socket.create_connection((stage.host, 20000 + number % routes), 20)
                        pairs.append((stack.enter_context(client), stack.enter_context(target.accept()[0])))
                    for source, sink in (pairs[number], pairs[number][::-1]):
                        source.sendall(b"x")
                        sink.recv(1)
        figures["bytes per stream"] = (relay.anonymous_kib() - memory) * 1024 / streams
        with per_item(relay, routes, figures, "reload a route"):
            stage.ask("reload", "--name", relay.leaders[0])
        if stage.open_streams(relay) != streams:
            raise AssertionError("streams were lost")
    return figures


def scale(towline: Path) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    runs = [(measure_size(towline, 900, 100), measure_size(towline, 9000, 1000)) for _ in range(3)]
    print(f"{'median of 3':32} {'900, 100':>10} {'9000, 1000':>12}  ratio")
    for title in runs[0][0]:
        small, large = (sorted(run[size][title] for run in runs)[1] for size in (0, 1))
        print(f"{title:32} {small:10.1f} {large:12.1f}  {large / small:.2f}x")


async def soak_each_user(towline: Path, seconds: float) -> None:
    with contextlib.ExitStack() as stack:
        users = {"root": 0, "nobody": NOBODY} if os.geteuid() == 0 else {"you": os.geteuid()}
        await asyncio.gather(*(Soak(Sandbox(stack, towline, user)).run(seconds, name) for name, user in users.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("perf/soak", description=__doc__)
    parser.add_argument("--towline", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=600, help="as root, it runs as nobody too, side by side")
    parser.add_argument("--scale", action="store_true", help="compare 900 streams on 100 routes with 9,000 on 1,000")
    arguments = parser.parse_args()
    if arguments.scale:
        scale(arguments.towline)
    else:
        asyncio.run(soak_each_user(arguments.towline, arguments.seconds))
