"""Who is measured beside whom, under which loads."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import contenders
import cut
import ingress
import kubectl
import layouts
import loads
import long_path
import path_peers
import tunnels
import udp
import wireguard
from contenders import BBR, DIRECT, RelaySpec, Start, variants
from layouts import Layout

Contenders = Mapping[str, Start]
Load = Callable[[loads.Trial], loads.Figures]

NETWORKS: dict[str, Callable[[], AbstractContextManager[Layout]]] = {
    "loopback": layouts.own_loopback,
    "veth": layouts.veth,
    "a path of 50 ms": long_path.layout,
    "a path of 50 ms with 1% loss": lambda: long_path.layout(long_path.LOSSY),
    "a lossy uplink": lambda: long_path.layout(long_path.LOSSY_UPLINK),
    "loopback with a firewall": layouts.own_loopback,
}


@dataclass(frozen=True)
class Suite:
    subjects: Contenders
    peers: Contenders
    loads: Mapping[str, Load]
    networks: Sequence[str] = ("loopback", "veth")
    direct: bool = True
    # Peers that do less, such as those that do not encrypt, with which only the first subject is compared.
    plain_peers: Contenders = field(default_factory=dict)
    # Whether iperf3 and sockperf begin each connection with a TLS hello.
    hello_first: bool = False
    # For programs that take only some of the loads.
    only: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # What runs at the backend from the first sample to the last.
    setting: Callable[[RelaySpec], AbstractContextManager[None]] = lambda _: nullcontext()

    # What a program needs beneath it during a sample.
    beneath: Mapping[str, Callable[[RelaySpec], AbstractContextManager[None]]] = field(default_factory=dict)

    def everyone(self) -> list[str]:
        return [*([DIRECT] if self.direct else []), *self.subjects, *self.peers, *self.plain_peers]


def on_path(network: str, path_loads: Mapping[str, Load]) -> Suite:
    peers = {**tunnels.PEERS, **variants({"wireguard": path_peers.inside_overlay})}
    return Suite(variants({"towline": tunnels.towline}), peers, path_loads, [network], direct=False,
                 plain_peers=variants({"tcp": path_peers.plain_tcp}),
                 beneath={"wireguard": path_peers.wireguard_on_path})


SUITES = {
    "relay": Suite({**variants({"towline": contenders.towline}),
                    "towline-one-thread": lambda s: contenders.towline(s, "--threads=1"),
                    "towline-copy": lambda s: contenders.towline(s, "--no-splice")},
                   contenders.PEERS, {**loads.TIMED_LOADS, **loads.SINGLE_LOADS},
                   # socat has a process for each stream: too many to hold, and gone before their CPU time is read.
                   only={"towline-one-thread": ["bulk8", "beside"], "towline-copy": ["bulk"],
                         DIRECT: [*loads.TIMED_LOADS], "socat": [key for key in loads.TIMED_LOADS if key != "paced"]}),
    "tunnel": Suite({**variants({"towline": tunnels.towline}),
                     "towline-encrypted": lambda s: tunnels.towline(s, "--encrypt=always")},
                    tunnels.PEERS,
                    {**{key: loads.TIMED_LOADS[key] for key in ("bulk", "latency", "beside")}, "hellos": loads.hellos},
                    direct=False, plain_peers=tunnels.PLAIN_PEERS, hello_first=True),
    "udp": Suite({"towline": udp.towline},
                 {name: start for name, start in variants({"nginx": udp.nginx, "socat": udp.socat}, ["nginx"]).items()
                  if BBR not in name}, udp.LOADS, ["loopback"]),
    "wireguard": Suite({"towline": wireguard.towline},
                       {name: start for name, start in variants({"nginx": wireguard.nginx}, ["nginx"]).items()
                        if BBR not in name}, wireguard.LOADS, ["veth"], direct=False,
                       plain_peers={DIRECT: lambda _: []}),
    # What 2,768 more listeners cost the streams of other ports.
    "nodeports": Suite({"towline-nodeports": lambda s: contenders.towline(s, "--preset=nodeports")},
                       {"towline": contenders.towline},
                       {key: loads.TIMED_LOADS[key] for key in ("bulk", "latency", "requests", "connections")},
                       ["loopback"], direct=False),
    "kubectl": Suite({"towline": contenders.towline, "towline-tunnel": tunnels.towline},
                     {**contenders.PEERS, **tunnels.PEERS}, {"get": kubectl.get}, ["veth"], setting=kubectl.cluster),
    "long-path": on_path("a path of 50 ms", {"1mib": long_path.download(1), "16mib": long_path.download(16)}),
    "lossy-path": on_path("a path of 50 ms with 1% loss", {"4mib": long_path.download(4)}),
    "lossy-udp": Suite({"towline": path_peers.towline_for_udp}, {"udp": path_peers.plain_udp},
                       {"echo": long_path.datagrams}, ["a path of 50 ms with 1% loss"], direct=False),
    "lossy-wireguard": Suite({"towline": path_peers.towline_for_wireguard}, {"wireguard": path_peers.inside_overlay},
                             {"4mib": long_path.download(4)}, ["a path of 50 ms with 1% loss"], direct=False,
                             beneath={"towline": path_peers.wireguard_in_tunnel,
                                      "wireguard": path_peers.wireguard_on_path}),
    "lossy-vxlan": Suite({"towline": path_peers.towline_for_vxlan}, {"vxlan": path_peers.inside_overlay},
                         {"4mib": long_path.download(4)}, ["a path of 50 ms with 1% loss"], direct=False,
                         beneath={"towline": path_peers.vxlan_in_tunnel, "vxlan": path_peers.vxlan_on_path}),
    "uplink": Suite(variants({"towline": tunnels.towline}), variants({tunnels.SSH: tunnels.ssh}),
                    {"requests-beside-download": long_path.measure_uplink}, ["a lossy uplink"], direct=False),
    "websocket": Suite({"towline": ingress.towline},
                       {"frp": lambda s: ingress.frp(s, multiplexed=True),
                        "frp+links": lambda s: ingress.frp(s, multiplexed=False)},
                       {**{key: loads.TIMED_LOADS[key] for key in ("bulk", "latency")}, "download": ingress.download},
                       ["loopback"], direct=False),
    # No peer's streams outlive their link.
    "cut": Suite({"towline": tunnels.towline}, {}, cut.LOADS, ["loopback with a firewall"], direct=False),
}
