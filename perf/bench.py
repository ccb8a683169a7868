"""Measures towline beside its peers, in interleaved rounds."""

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
import long_path
from contenders import DIRECT, Site
from processes import Group, running
from report import Samples, report
from suites import SUITES


class Bench:
    def __init__(self, options: argparse.Namespace, directory: Path) -> None:
        self.options, self.directory = options, directory
        self.suite = SUITES[options.suite]
        self.relays = {**self.suite.subjects, **self.suite.peers}
        self.network = f"127.{random.randrange(1, 255)}.{random.randrange(1, 255)}"
        self.backend = f"{self.network}.1"
        self.samples: Samples = {}

    def site(self, name: str, ports: list[int]) -> Site:
        number = 1 + [DIRECT, *self.relays].index(name)
        doors = [f"{self.network}.{100 + number}"] * 2
        door, far_door = (long_path.NEAR, long_path.FAR) if self.options.suite == "long-path" else doors
        return Site(f"{self.network}.{number}", door, far_door, self.backend, ports, self.directory,
                    self.options.towline)

    def measure(self, name: str, load: Callable[[loads.Trial], loads.Figures]) -> None:
        """Everything starts anew for each sample, so that no lucky memory layout or stray connection lasts."""
        with ExitStack() as stack:
            site, relay = self.site(name, [*loads.SERVED_PORTS, loads.IDLE]), Group([])
            if name != DIRECT:
                relay = stack.enter_context(running([*self.relays[name](site), *site.addresses()]))
            backend = self.site(DIRECT, loads.SERVED_PORTS)
            stack.enter_context(running([*loads.servers(backend), *backend.addresses()]))
            trial = loads.Trial(site.host, self.backend, relay, self.options.seconds)
            loads.await_answer(trial)
            for measure, value in load(trial).items():
                self.samples.setdefault(measure, {}).setdefault(name, []).append(value)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="perf/run", description=__doc__)
    parser.add_argument("suite", nargs="?", default="relay", choices=SUITES, help="it comes first (default: relay)")
    parser.add_argument("--towline", required=True, help="the binary, which perf/run gives")
    parser.add_argument("--rounds", type=int, default=12, choices=range(1, 101), metavar="N", help="default: 12")
    parser.add_argument("--seconds", type=int, default=1, choices=range(1, 61), metavar="N",
                        help="of each sample (default: 1)")
    name = sys.argv[1] if sys.argv[1:] and sys.argv[1] in SUITES else "relay"
    everyone = [DIRECT] * (name != "long-path") + [*SUITES[name].subjects, *SUITES[name].peers]
    everything = [*SUITES[name].loads] + ["idle"] * (name == "relay")
    parser.add_argument("--only", nargs="+", default=everyone, choices=everyone, help="the contenders")
    parser.add_argument("--loads", nargs="+", default=everything, choices=everything)
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    if options.suite == "long-path":
        long_path.make_path()
    with tempfile.TemporaryDirectory() as directory:
        bench = Bench(options, Path(directory))
        for number in range(options.rounds):
            print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
            for key, load in bench.suite.loads.items():
                for _ in range(loads.SAMPLES_PER_ROUND.get(key, 1) if key in options.loads else 0):
                    for name in random.sample(options.only, len(options.only)):
                        bench.measure(name, load)
        # socat would need a process for each stream.
        for name in options.only if "idle" in options.loads else []:
            if name not in (DIRECT, "socat"):
                bench.measure(name, loads.idle_streams)
    print(report(bench.samples, options.only, bench.suite))


if __name__ == "__main__":
    main()
