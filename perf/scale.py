"""Runs scenarios at the size of a cluster, each in a network namespace of its own, and prints their figures."""

import argparse
import contextlib
import ctypes
import functools
import os
import resource
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import polling_scenarios
import reader_scenarios
import relay_scenarios
import tunnel_scenarios
import upgrade_scenarios
from layouts import take_empty_network
from report import figures
from results import Metric, Results
from testbed import Outcome, Testbed

CLONE_NEWNET = 0x40000000
MOST_STREAMS = 50_000
SCENARIOS: dict[str, Callable[[Testbed], Outcome]] = {
    "resume": tunnel_scenarios.resume,
    "new-clients": tunnel_scenarios.new_clients,
    "agents": tunnel_scenarios.many_agents,
    "descriptors": tunnel_scenarios.few_descriptors,
    "uplink": tunnel_scenarios.full_uplink,
    "slow-16": reader_scenarios.slow_readers,
    "slow-1000": functools.partial(reader_scenarios.slow_readers, readers=1000, rate=10_000),
    "downloads": reader_scenarios.downloads,
    **{f"beside-{count}": functools.partial(reader_scenarios.beside_stalled, stalled=count) for count in (0, 10, 100)},
    "stalled": reader_scenarios.stalled_both_ways,
    "stalled-encrypted": functools.partial(reader_scenarios.stalled_both_ways, encrypt="always"),
    "limited": reader_scenarios.limited_agent,
    "memory": reader_scenarios.out_of_memory,
    **{f"streams-{count}": functools.partial(tunnel_scenarios.cost_per_stream, streams=count)
       for count in (500, 5000, MOST_STREAMS)},
    "held": relay_scenarios.held_clients,
    "dead-port": relay_scenarios.dead_port,
    "nodeports": relay_scenarios.node_ports,
    "vanished": relay_scenarios.vanished_peers,
    **{f"upgrade-{role}": functools.partial(upgrade_scenarios.upgrade, role=role)
       for role in ("forward", "gateway", "agent")},
    **{f"upgrade-stalled-{role}": functools.partial(upgrade_scenarios.stalled_upgrade, role=role)
       for role in ("gateway", "agent")},
    **{f"reload-{peer}": functools.partial(upgrade_scenarios.peer_reload, peer=peer) for peer in ("haproxy", "nginx")},
    "listing": upgrade_scenarios.listing,
    **{f"polled-{role}": functools.partial(polling_scenarios.polled, role=role) for role in ("forward", "gateway")},
}


def run(name: str, towline: Path) -> Outcome:
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        sys.exit("error: this needs root, to make network namespaces")
    take_empty_network()
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        outcome = SCENARIOS[name](Testbed(towline, Path(directory), stack))
    return outcome


def raise_descriptor_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in (hard, max(hard, 3 * MOST_STREAMS)):
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


def main() -> None:
    parser = argparse.ArgumentParser(prog="perf/scale", description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(SCENARIOS), choices=SCENARIOS, help="the scenarios")
    parser.add_argument("--towline", required=True, type=Path, help="the binary, which perf/scale gives")
    parser.add_argument("--baseline", type=Path, metavar="BINARY", help="another build, to run beside it")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 101), metavar="N", help="default: 3")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    raise_descriptor_limit()
    builds = {"towline": options.towline, **({"baseline": options.baseline} if options.baseline else {})}
    results = Results({}, list(builds), [], [])
    for number in range(options.rounds):
        for name in options.only:
            for build, path in builds.items():
                outcome = run(name, Path(os.path.abspath(path)))
                print(f"round {number + 1}, {name}, {build}: {outcome}", file=sys.stderr)
                for title, value in outcome.items():
                    results.add(Metric(f"{name}: {title}", False), build, value)
    print(figures(results))


if __name__ == "__main__":
    main()
