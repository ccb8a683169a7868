"""Who is measured beside whom, under which loads."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import contenders
import cut
import kubectl
import layouts
import loads
import long_path
import tunnels
import udp
from contenders import DIRECT, Commands, RelaySpec
from layouts import Layout

Contenders = Mapping[str, Callable[[RelaySpec], Commands]]
Load = Callable[[loads.Trial], loads.Figures]

NETWORKS: dict[str, Callable[[], AbstractContextManager[Layout]]] = {
    "loopback": lambda: nullcontext(layouts.loopback()),
    "veth": layouts.veth,
    "a path of 50 ms": long_path.layout,
    "a lossy path of 50 ms": lambda: long_path.layout(long_path.LOSSY, mtu=1500),
    "loopback with a firewall": cut.layout,
}


@dataclass(frozen=True)
class Suite:
    subjects: Contenders
    peers: Contenders
    loads: Mapping[str, Load]
    networks: Sequence[str] = ("loopback", "veth")
    direct: bool = True
    # For contenders that take only some of the loads.
    only: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # What runs at the backend from the first sample to the last.
    setting: Callable[[RelaySpec], AbstractContextManager[None]] = lambda _: nullcontext()

    def everyone(self) -> list[str]:
        return [*([DIRECT] if self.direct else []), *self.subjects, *self.peers]


SUITES = {
    "relay": Suite({"towline": contenders.towline, "towline-copy": lambda s: contenders.towline(s, "--no-splice"),
                    "towline-busy-poll": lambda s: contenders.towline(s, "--busy-poll")},
                   contenders.PEERS, {**loads.TIMED_LOADS, "idle": loads.idle_streams},
                   # socat would need a process for each idle stream.
                   only={"towline-copy": ["bulk", "bulk8"], "towline-busy-poll": ["latency"],
                         DIRECT: [*loads.TIMED_LOADS], "socat": [*loads.TIMED_LOADS]}),
    # Only `hellos` begins with TLS, so elsewhere `never` stands for what `auto` does with a stream that does.
    "tunnel": Suite({"towline-bare": lambda s: tunnels.towline(s, "--encrypt=never"),
                     "towline-no-resume": lambda s: tunnels.towline(s, "--encrypt=never", "--resume=0s"),
                     "towline-encrypted": lambda s: tunnels.towline(s, "--encrypt=always"),
                     "towline-auto": tunnels.towline},
                    tunnels.PEERS,
                    {**{key: loads.TIMED_LOADS[key] for key in ("bulk", "latency", "beside", "connections")},
                     "hellos": loads.hellos},
                    direct=False, only={"towline-no-resume": ["bulk"], "towline-auto": ["hellos"]}),
    "udp": Suite({"towline": udp.towline}, {"nginx": udp.nginx, "socat": udp.socat}, udp.LOADS, ["loopback"]),
    # What 2,768 more listeners cost the streams of other ports.
    "nodeports": Suite({"towline-nodeports": lambda s: contenders.towline(s, "--preset=nodeports")},
                       {"towline": contenders.towline},
                       {key: loads.TIMED_LOADS[key] for key in ("bulk", "latency", "requests", "connections")},
                       ["loopback"], direct=False),
    "kubectl": Suite({"towline": contenders.towline, "towline-tunnel": tunnels.towline},
                     {**contenders.PEERS, **tunnels.PEERS}, {"get": kubectl.get}, ["veth"], setting=kubectl.cluster),
    "long-path": Suite({"towline": tunnels.towline}, tunnels.PEERS, {"download": long_path.measure_long_path},
                       ["a path of 50 ms"],
                       direct=False),
    "lossy-path": Suite({"towline": tunnels.towline}, {tunnels.SSH: tunnels.ssh},
                        {"requests-beside-download": long_path.measure_lossy_path},
                        ["a lossy path of 50 ms"], direct=False),
    # No peer's streams outlive their link.
    "cut": Suite({"towline": tunnels.towline}, {}, cut.LOADS, ["loopback with a firewall"], direct=False),
}
