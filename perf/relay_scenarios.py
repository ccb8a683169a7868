"""The plain relay with dead targets and dead clients. The tests run each scenario at a smaller size."""

import bisect
import select
import socket
import subprocess
import time
from pathlib import Path

from processes import ProcessGroup, running, wait_for
from testbed import BACKEND, BLOCK, DEAF, ECHO, HELLO, Outcome, Testbed, await_echoes, exchange


def dials() -> int:
    """Of every program in this network."""
    names, values = (line.split() for line in Path("/proc/thread-self/net/snmp").read_text().splitlines()
                     if line.startswith("Tcp:"))
    return int(values[names.index("ActiveOpens")])


def held_clients(bed: Testbed, clients: int = 5000, seconds: float = 5) -> Outcome:
    """Clients are held for a dead target, which then starts."""
    relay = bed.forward(ECHO[:1], "--hold=1h")
    before = dials()
    held = [bed.connect(ECHO[0]) for _ in range(clients)]
    for client in held:
        client.sendall(HELLO)
    wait_for(lambda: dials() >= before + 2 * clients, "each client's first dial")
    time.sleep(0.5)
    before, cpu = dials(), relay.run_seconds()
    time.sleep(seconds)  # the measurement itself
    outcome = {"dials/s": (dials() - before) / seconds, "% of a core": 100 * (relay.run_seconds() - cpu) / seconds}
    began = time.monotonic()
    bed.backend()
    times = await_echoes(held, HELLO)
    return {**outcome, "lost": clients - len(times), "seconds to release": times[-1] - began,
            "most released in a second": max(bisect.bisect(times, at + 1) - index for index, at in enumerate(times))}


def dead_port(bed: Testbed, limit: int = 1000) -> Outcome:
    """Twice `max_connections` clients wait at one dead port, and then one comes to a healthy port."""
    bed.backend([ECHO[0]])
    bed.forward(ECHO[:2], "--hold=1h", f"--max-connections={limit}")
    held = [bed.connect(ECHO[1]) for _ in range(2 * limit)]
    outcome = exchange([bed.connect(ECHO[0])], HELLO)
    bed.backend([ECHO[1]])
    for client in held:
        client.sendall(HELLO)
        client.shutdown(socket.SHUT_WR)
    return {**outcome, "held and lost": len(held) - len(await_echoes(held, HELLO))}


def node_ports(bed: Testbed) -> Outcome:
    """The whole NodePort range, on every address of both families, beside a process that has one port."""
    def start(ports: str, name: str) -> tuple[float, ProcessGroup]:
        log, began = bed.directory / name, time.monotonic()
        process = bed.stack.enter_context(running([[bed.towline, "forward", "192.0.2.2", ports, f"--log-file={log}"]]))
        wait_for(lambda: log.exists() and "listening: " in log.read_text(), "the ports to open")
        return time.monotonic() - began, process

    _, single = start("--port=20000", "single.log")
    seconds, whole = start("--preset=nodeports", "range.log")
    return {"seconds to listen": seconds, "MiB": whole.anonymous_kib() / 1024,
            "MiB more than one port": (whole.anonymous_kib() - single.anonymous_kib()) / 1024,
            "listeners": len(subprocess.check_output(["ss", "-Hltn", "sport >= 30000"]).splitlines())}


def vanished_peers(bed: Testbed, watch: float = 180) -> Outcome:
    """Bytes wait for three clients. Two vanish, one of them with its window closed. The third only stalls."""
    listener = bed.stack.enter_context(socket.create_server((BACKEND, DEAF)))
    bed.forward([DEAF])
    listener.accept()[0].close()  # towline's trial connection at start
    clients, targets = {}, {}
    for name in ("open window", "closed window", "stalled"):
        clients[name], targets[name] = bed.connect(DEAF), bed.stack.enter_context(listener.accept()[0])
        targets[name].settimeout(0.5)
        try:
            while name != "open window":
                targets[name].send(BLOCK)
        except TimeoutError:
            pass
    ports = ", ".join(str(clients[name].getsockname()[1]) for name in ("open window", "closed window"))
    rules = "".join(f"tcp {end} {{ {ports} }} drop;" for end in ("sport", "dport"))
    chain = f"chain in {{ type filter hook input priority 0; {rules} }};"
    subprocess.run(["nft", f"table ip gone {{ {chain} }}"], check=True)
    began = time.monotonic()
    targets["open window"].sendall(b"anyone there?")
    reset_after: dict[str, float] = {}
    while (left := began + watch - time.monotonic()) > 0:
        waiting = {target: name for name, target in targets.items() if name not in reset_after}
        for target in select.select(list(waiting), [], [], left)[0]:
            reset_after[waiting[target]] = time.monotonic() - began
    return {**{f"seconds, {name}": reset_after.get(name, float("inf")) for name in ("open window", "closed window")},
            "live peer cut": "stalled" in reset_after}
