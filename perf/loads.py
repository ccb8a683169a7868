"""The loads, their servers, and the figures that each yields."""

import contextlib
import json
import re
import socket
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

from contenders import Commands, Site, nginx_command
from processes import Group, listening, wait_for

IPERF, SOCKPERF, HTTP, IDLE = 25201, 25202, 25203, 25204
SERVED_PORTS = [IPERF, SOCKPERF, HTTP]
IDLE_STREAMS = 5000


@dataclass(frozen=True)
class Measure:
    title: str
    higher_is_better: bool


@dataclass(frozen=True)
class Trial:
    host: str
    backend: str
    relay: Group
    seconds: int


Figures = dict[Measure, float]


def servers(site: Site) -> Commands:
    temporary = "".join(f"{kind}_temp_path {site.directory};"
                        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    return [["iperf3", "--server", "--bind", site.host, "--port", str(IPERF)],
            ["sockperf", "server", "--tcp", "-i", site.host, "-p", str(SOCKPERF)],
            nginx_command(site, "", f"http {{ {temporary} access_log off; keepalive_requests 1000000000;"
                                    f"server {{ listen {site.host}:{HTTP} backlog=4096; return 200 ok; }} }}")]


def await_answer(trial: Trial) -> None:
    """A tunnel listens before its two halves have met."""
    with socket.create_connection((trial.host, HTTP), timeout=10) as client:
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        if not client.recv(4096).startswith(b"HTTP/1.1 200"):
            raise RuntimeError("a first request got no answer")


def output_of(trial: Trial, *command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=trial.seconds + 30)
    if result.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def number_after(pattern: str, text: str) -> float:
    match = re.search(pattern + r"\s*([\d.]+)", text)
    if match is None:
        raise RuntimeError(f"no {pattern!r} in:\n{text}")
    return float(match[1])


def bulk(trial: Trial, streams: int) -> Figures:
    wait_for(lambda: listening((trial.backend, IPERF)), "iperf3 to listen again")
    before = trial.relay.cpu_seconds()
    report = output_of(trial, "iperf3", "--json", "-c", trial.host, "-p", str(IPERF), "-t", str(trial.seconds),
                       "-P", str(streams))
    cpu = trial.relay.cpu_seconds() - before
    received = json.loads(report)["end"]["sum_received"]
    title = f"Bulk, {streams} stream{'s' * (streams > 1)} (Gbit/s)"
    figures = {Measure(title, True): received["bits_per_second"] / 1e9}
    if streams == 1 and cpu > 0:
        figures[Measure("GB per second of relay CPU", True)] = received["bytes"] / 1e9 / cpu
    return figures


def round_trip(trial: Trial) -> Figures:
    report = output_of(trial, "sockperf", "ping-pong", "--tcp", "--full-rtt", "-m", "64", "-i", trial.host,
                       "-p", str(SOCKPERF), "-t", str(trial.seconds))
    return {Measure(f"Round trip, p{rank} (us)", False): number_after(rf"percentile {rank}\.000 =", report)
            for rank in (50, 99)}


def http(trial: Trial, title: str, *flags: str) -> Figures:
    report = output_of(trial, "wrk", "-t1", "-c64", f"-d{trial.seconds}", *flags, f"http://{trial.host}:{HTTP}/")
    if "Non-2xx" in report:
        raise RuntimeError(f"wrk got wrong answers:\n{report}")
    return {Measure(title, True): number_after("Requests/sec:", report)}


def idle_streams(trial: Trial) -> Figures:
    """What a fresh relay grows by, per stream that has carried one message each way."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server((trial.backend, IDLE)))
        listener.settimeout(10)

        def open_stream() -> None:
            client = stack.enter_context(socket.create_connection((trial.host, IDLE), timeout=10))
            client.sendall(b"?")
            # towline's trial connection at start is empty.
            while not (server := stack.enter_context(listener.accept()[0])).recv(1):
                pass
            server.sendall(b"!")
            if client.recv(1) != b"!":
                raise RuntimeError("a stream did not carry its reply")

        open_stream()
        memory, descriptors = trial.relay.anonymous_kib(), trial.relay.descriptors()
        for _ in range(IDLE_STREAMS):
            open_stream()
        memory, descriptors = trial.relay.anonymous_kib() - memory, trial.relay.descriptors() - descriptors
    return {Measure("KiB per idle stream", False): memory / IDLE_STREAMS,
            Measure("Descriptors per idle stream", False): descriptors / IDLE_STREAMS}


TIMED_LOADS: dict[str, Callable[[Trial], Figures]] = {
    "bulk": lambda trial: bulk(trial, 1),
    "bulk8": lambda trial: bulk(trial, 8),
    "latency": round_trip,
    "requests": lambda trial: http(trial, "Requests/s, 64 connections"),
    "connections": lambda trial: http(trial, "New connections/s", "-H", "Connection: close"),
}
# Here the relays lie within a few percent of each other, and one sample differs from the next by 15%.
SAMPLES_PER_ROUND = {"latency": 2, "requests": 5}
