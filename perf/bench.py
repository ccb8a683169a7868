"""Measures towline beside its peers on loopback, in interleaved rounds."""

import argparse
import random
import resource
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import loads
from contenders import DIRECT, RELAYS, Site
from processes import Group, running
from report import Samples, table


class Bench:
    def __init__(self, towline: str, directory: Path, seconds: int) -> None:
        self.towline, self.directory, self.seconds = towline, directory, seconds
        self.network = f"127.{random.randrange(1, 255)}.{random.randrange(1, 255)}"
        self.backend = f"{self.network}.1"
        self.samples: Samples = {}

    def site(self, name: str, ports: list[int]) -> Site:
        host = f"{self.network}.{1 + [DIRECT, *RELAYS].index(name)}"
        return Site(host, self.backend, ports, self.directory, self.towline)

    def measure(self, name: str, load: Callable[[loads.Trial], loads.Figures], ports: list[int]) -> None:
        """Everything starts anew for each sample, so that no lucky memory layout or stray connection lasts."""
        with ExitStack() as stack:
            site, relay = self.site(name, ports), Group([])
            if name != DIRECT:
                relay = stack.enter_context(running(RELAYS[name](site), [(site.host, port) for port in ports]))
            stack.enter_context(running(loads.servers(self.site(DIRECT, [])),
                                        [(self.backend, port) for port in loads.SERVED_PORTS]))
            for measure, value in load(loads.Trial(site.host, self.backend, relay, self.seconds)).items():
                self.samples.setdefault(measure, {}).setdefault(name, []).append(value)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="perf/run", description=__doc__)
    everyone, everything = [DIRECT, *RELAYS], [*loads.TIMED_LOADS, "idle"]
    parser.add_argument("--towline", required=True, help="the binary (default: build/towline)")
    parser.add_argument("--rounds", type=int, default=15, choices=range(1, 101), metavar="N", help="default: 15")
    parser.add_argument("--seconds", type=int, default=1, choices=range(1, 61), metavar="N",
                        help="of each sample (default: 1)")
    parser.add_argument("--only", nargs="+", default=everyone, choices=everyone, help="the contenders")
    parser.add_argument("--loads", nargs="+", default=everything, choices=everything)
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with tempfile.TemporaryDirectory() as directory:
        bench = Bench(options.towline, Path(directory), options.seconds)
        for number in range(options.rounds):
            print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
            for key, load in loads.TIMED_LOADS.items():
                for name in random.sample(options.only, len(options.only)) if key in options.loads else []:
                    bench.measure(name, load, loads.SERVED_PORTS)
        # socat would need a process for each stream.
        for name in options.only if "idle" in options.loads else []:
            if name not in (DIRECT, "socat"):
                bench.measure(name, loads.idle_streams, [loads.IDLE])
    print(table(bench.samples, options.only))


if __name__ == "__main__":
    main()
