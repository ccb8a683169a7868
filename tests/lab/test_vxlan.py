"""The kernel's VXLAN with all its offloads, from a host on the LAN to a pod behind the NAT."""

import contextlib
import socket

import pytest
from cluster import CONTROLLER, HOST, WORKER, Networks
from support.needs import need_programs
from support.network import Network
from support.sockets import MIB, PATIENCE, connect, random_bytes, transfer
from support.towline import run

pytestmark = pytest.mark.linux
MTU = 1450
# The overlay's two ends, and the pod's gateway and the pod.
ADDRESSES = {4: ("10.244.0.1/24", "10.244.0.2/24", "10.244.1.1/24", "10.244.1.2/24"),
             6: ("fd00::1/64 nodad", "fd00::2/64 nodad", "fd01::1/64 nodad", "fd01::2/64 nodad")}


def counter(network, name):
    output = network.run("nstat", "-asz", name, capture_output=True).stdout
    return int(output.split()[2])


@pytest.mark.parametrize("through, version", [("relay", 4), ("relay", 6), ("tunnel", 4)])
def test_it_carries_tcp_both_ways_at_the_full_mtu(through, version, tmp_path, cleanup, start):
    need_programs("ping")
    lab, pod = Networks(cleanup), cleanup.enter_context(contextlib.closing(Network()))
    inside, outside, gateway, own = ADDRESSES[version]
    for network, address, local, remote in ((lab.controller, inside, CONTROLLER, WORKER),
                                            (lab.worker, outside, WORKER, HOST)):
        network.ip(f"link add overlay type vxlan id 1 local {local} remote {remote} dev eth0 dstport 8472 nolearning",
                   f"addr add {address} dev overlay", "link set overlay up")
    lab.controller.run("sysctl", "-q", "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
    lab.controller.ip(f"link add pod mtu {MTU} type veth peer name eth0 mtu {MTU} netns {pod.path}",
                      f"addr add {gateway} dev pod", "link set pod up")
    pod.ip(f"addr add {own} dev eth0", "link set eth0 up", f"route add default via {gateway.split('/')[0]}")
    own = own.split("/")[0]
    lab.worker.ip(f"route add {own} via {inside.split('/')[0]}")

    state = ["--state-dir", tmp_path / "gateway"]
    with lab.host.entered():
        start(*(["forward", CONTROLLER] if through == "relay" else ["gateway", *state]), "--preset=vxlan")
    if through == "tunnel":
        token = run("invite", "office", "--address", HOST, *state).stdout
        with lab.controller.entered():
            start("agent", "--token", token, "--state-dir", tmp_path / "a", "--preset=vxlan").wait_log("connected as")

    lab.worker.run("ping", "-c1", f"-w{PATIENCE}", "-Mdo", f"-s{MTU - (28 if version == 4 else 48)}", own)
    with pod.entered():
        listener = cleanup.enter_context(
            socket.create_server((own, 80), family=socket.AF_INET if version == 4 else socket.AF_INET6))
    with lab.worker.entered():
        client = cleanup.enter_context(connect((own, 80)))
    target = cleanup.enter_context(listener.accept()[0])
    transfer(client, target, random_bytes(10 * MIB))
    transfer(target, client, random_bytes(10 * MIB))
    assert counter(pod, "TcpInCsumErrors") == 0
    assert counter(lab.controller, "IpFragFails" if version == 4 else "Ip6InTooBigErrors") == 0


def test_a_node_cannot_relay_it(cleanup):
    network = cleanup.enter_context(contextlib.closing(Network()))
    network.ip("link add overlay type vxlan id 1 dstport 8472", "link set overlay up")
    with network.entered():
        result = run("forward", CONTROLLER, "--preset=vxlan")
    assert result.returncode == 1 and "a host that is a node itself cannot relay VXLAN" in result.stderr
