"""Who is measured beside whom, under which loads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import contenders
import loads
import long_path
import tunnels
from contenders import Commands, Site

Contenders = Mapping[str, Callable[[Site], Commands]]


@dataclass(frozen=True)
class Suite:
    subjects: Contenders
    peers: Contenders
    reference: str  # the peer that every subject is compared with, besides the best
    loads: Mapping[str, Callable[[loads.Trial], loads.Figures]]


SUITES = {
    "relay": Suite({"towline": contenders.towline, "towline-copy": lambda s: contenders.towline(s, "--no-splice")},
                   contenders.PEERS, contenders.TUNED_HAPROXY, loads.TIMED_LOADS),
    # The load tools do not speak TLS, so `never` stands for what `auto` does with a stream that does.
    "tunnel": Suite({"towline-bare": lambda s: tunnels.towline(s, "--encrypt=never"),
                     "towline-no-resume": lambda s: tunnels.towline(s, "--encrypt=never", "--resume=0s"),
                     "towline-encrypted": lambda s: tunnels.towline(s, "--encrypt=always")},
                    tunnels.PEERS, tunnels.SSH,
                    {key: loads.TIMED_LOADS[key] for key in ("bulk", "latency", "connections")}),
    "long-path": Suite({"towline": tunnels.towline}, tunnels.PEERS, tunnels.SSH, {"felt": long_path.felt}),
}
