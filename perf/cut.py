"""How long a tunnelled stream stands still when a firewall cuts its links. It needs a network namespace of its own."""

import contextlib
import random
import socket
import subprocess
import time
from collections.abc import Callable, Iterator

from loads import IDLE, Figures, Trial
from long_path import tls_stream
from results import Metric
from tunnels import PORT


def links() -> set[str]:
    """The agent's ports."""
    listed = subprocess.check_output(["ss", "-Htn", "state", "established", f"dport = :{PORT}"], text=True)
    return {line.split()[2].rpartition(":")[2] for line in listed.splitlines()}


@contextlib.contextmanager
def firewall(ports: set[str], verdict: str) -> Iterator[None]:
    rules = "".join(f"tcp {end} {{ {', '.join(ports)} }} tcp flags & rst == 0 {verdict};" for end in ("sport", "dport"))
    chain = f"chain in {{ type filter hook input priority 0; {rules} }};"
    subprocess.run(["nft", f"table ip cut {{ {chain} }}"], check=True)
    try:
        yield
    finally:
        subprocess.run(["nft", "delete table ip cut"], check=True)


def stall(trial: Trial, title: str, verdict: str) -> Figures:
    """The round trip of a message that is sent just after the cut. New connections still get through."""
    with socket.create_server((trial.spec.backend, IDLE)) as listener, tls_stream(trial, listener) as ends:
        client, server, _ = ends
        time.sleep(1 + random.random())  # to fall anywhere between two heartbeats
        with firewall(links(), verdict):
            began = time.monotonic()
            for sender, receiver in ((client, server), (server, client)):
                receiver.settimeout(30)
                sender.sendall(b"?")
                if receiver.recv(1) != b"?":
                    raise RuntimeError("the stream did not outlive its link")
            return {Metric(title, False): 1000 * (time.monotonic() - began)}


LOADS: dict[str, Callable[[Trial], Figures]] = {
    "reset": lambda trial: stall(trial, "Stall after every link is reset (ms)", "reject with tcp reset"),
    "silence": lambda trial: stall(trial, "Stall after every link goes silent (ms)", "drop"),
}
