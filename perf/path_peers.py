"""Ways over the emulated path that are no TCP tunnel: plain TCP and UDP, WireGuard and VXLAN."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import replace

import tunnels
from contenders import Commands, RelaySpec, haproxy_command
from emulated_path import ENDPOINT
from layouts import TunnelEndpoint, ip
from loads import IDLE
from tunnels import PORT
from wireguard import MTU, device, wg

RELAYED = 51820


def haproxy_pair(spec: RelaySpec, endpoint: TunnelEndpoint) -> Commands:
    """One TCP connection for each stream, between the two addresses of `endpoint`."""
    def side(hops: list[tuple[str, str]]) -> list[str]:
        return haproxy_command(spec, "tune.bufsize 262144", "", hops)

    return [side([(f"{endpoint.at}:{port + 100}", f"{spec.backend}:{port}") for port in spec.ports]),
            (endpoint.at, spec.ports[-1] + 100),
            side([(f"{spec.host}:{port}", f"{endpoint.reached_as}:{port + 100}") for port in spec.ports])]


def plain_tcp(spec: RelaySpec) -> Commands:
    return haproxy_pair(spec, ENDPOINT)


def inside_overlay(spec: RelaySpec) -> Commands:
    return haproxy_pair(spec, TunnelEndpoint("10.78.1.1", "10.78.0.2"))


@contextlib.contextmanager
def rewriting(name: str, hook: str, rule: str) -> Iterator[None]:
    subprocess.run(["nft", f"table ip {name} {{ chain one {{ type {hook} priority raw; {rule}; }}; }}"], check=True)
    try:
        yield
    finally:
        subprocess.run(["nft", f"delete table ip {name}"], check=True)


def addressed(name: str, own: int) -> contextlib.AbstractContextManager[None]:
    """Both ends of an overlay are in this namespace, so each packet that arrives gets the addresses of its own device's
    network."""
    algorithm = re.findall(r" congctl \w+", subprocess.getoutput("ip route show dev far"))
    ip(f"addr add 10.78.{own}.1/32 dev {name}", f"link set {name} mtu {MTU} up",
       f"route add 10.78.{own}.2 dev {name} src 10.78.{own}.1{''.join(algorithm)}")
    return rewriting(name, "filter hook prerouting",
                     f"iifname {name} ip saddr set 10.78.{own}.2 ip daddr set 10.78.{own}.1")


@contextlib.contextmanager
def wireguard_pair(second: str) -> Iterator[None]:
    """Two devices that reach each other; the first dials the `second`."""
    keys = [wg("genkey"), wg("genkey")]
    with contextlib.ExitStack() as stack:
        for own, other in ((0, 1), (1, 0)):
            name = f"path{os.getpid()}{own}"
            stack.enter_context(device(name, ()))
            wg("set", name, "private-key", "/dev/stdin", "listen-port", str(PORT + own), "peer",
               wg("pubkey", given=keys[other]), "allowed-ips", "0.0.0.0/0", *(["endpoint", second] * other),
               given=keys[own])
            stack.enter_context(addressed(name, own))
        yield


@contextlib.contextmanager
def vxlan_pair(first: str, port: int) -> Iterator[None]:
    """The second device, which sends the download, reaches the `first` at that address and port. The other way is
    always the path, since a relay carries VXLAN one way only."""
    with contextlib.ExitStack() as stack:
        for own, other, address, to in ((0, 1, ENDPOINT.reached_as, PORT + 1), (1, 0, first, port)):
            name = f"path{os.getpid()}{own}"
            ip(f"link add {name} address 02:00:00:00:00:0{own} type vxlan id 1 dstport {PORT + own} nolearning "
               "noudpcsum")
            stack.callback(ip, f"link delete {name}")
            stack.enter_context(addressed(name, own))
            ip(f"neigh add 10.78.{own}.2 lladdr 02:00:00:00:00:0{other} dev {name}")
            subprocess.run(f"bridge fdb add 02:00:00:00:00:0{other} dev {name} dst {address} port {to}".split(),
                           check=True)
        yield


def wireguard_on_path(_: RelaySpec) -> contextlib.AbstractContextManager[None]:
    return wireguard_pair(f"{ENDPOINT.reached_as}:{PORT + 1}")


def wireguard_in_tunnel(spec: RelaySpec) -> contextlib.AbstractContextManager[None]:
    return wireguard_pair(f"{spec.host}:{RELAYED}")


def towline_for_wireguard(spec: RelaySpec) -> Commands:
    return [*tunnels.towline(replace(spec, ports=[]), udp=f"{RELAYED}:{PORT + 1}/udp"), *inside_overlay(spec)]


def vxlan_on_path(_: RelaySpec) -> contextlib.AbstractContextManager[None]:
    return vxlan_pair(ENDPOINT.reached_as, PORT)


@contextlib.contextmanager
def vxlan_in_tunnel(spec: RelaySpec) -> Iterator[None]:
    """The kernel sends VXLAN to no local address but another VXLAN device's, so the relay gets one on the path."""
    alias = "198.18.0.3"
    with vxlan_pair(alias, RELAYED), rewriting("relayed", "route hook output",
                                               f"ip daddr {alias} ip saddr set 127.0.0.1 ip daddr set {spec.host}"):
        yield


def towline_for_vxlan(spec: RelaySpec) -> Commands:
    return [*tunnels.towline(replace(spec, ports=[]), udp=f"{RELAYED}:{PORT}/vxlan"), *inside_overlay(spec)]


def towline_for_udp(spec: RelaySpec) -> Commands:
    return tunnels.towline(spec, udp=f"{IDLE}/udp")


def plain_udp(spec: RelaySpec) -> Commands:
    hops = ((ENDPOINT.at, spec.backend), (spec.host, ENDPOINT.reached_as))
    return [*(["socat", f"UDP-LISTEN:{IDLE},bind={at}", f"UDP:{to}:{IDLE}"] for at, to in hops), *plain_tcp(spec)]
