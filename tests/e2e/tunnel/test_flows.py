"""UDP flows, in what only a tunnel has."""

import contextlib

import pytest
from support.managed_relay import fresh_name
from support.middlebox import Middlebox
from support.sockets import MIB, background, fresh_address, random_bytes, transfer, wait_for
from support.towline import run
from support.udp import LISTEN, OFFER, PORT, TARGET_PORT, UdpPath, exchange


@pytest.mark.linux
def test_a_gateway_admits_only_private_udp_clients(own_network, gateway, udp):
    own_network.ip("route add local 198.51.100.0/24 dev lo")
    target = udp(port=TARGET_PORT)
    outside = gateway("-p", LISTEN).start()
    outside.join(flags=[target.address[0], "-p", OFFER, "--no-probe"])
    udp("198.51.100.7").sendto(b"reflect me", (outside.address[0], PORT))
    outside.wait_log(f"refused 198.51.100.7 on port {PORT}/udp")
    exchange(udp(to=(outside.address[0], PORT)), target)


def test_a_tunnel_that_is_behind_drops_datagrams_and_keeps_its_streams(gateway, udp, server):
    target, name = udp(port=TARGET_PORT), fresh_name()
    outside = gateway("-p", LISTEN, "--name", name).start()
    listener = server(target.address[0], outside.address[1]).listen()
    agent = outside.join(flags=[target.address[0], "-p", OFFER, "--no-probe"])
    path, stream = UdpPath(name, (outside.address[0], PORT), outside), (outside.connect(), listener.accept())
    exchange(client := udp(to=path.address), target)

    def overflows():
        for _ in range(40):
            client.send(bytes(60_000))
        return path.route()["datagrams"]["dropped"] > 0

    with agent.frozen():
        wait_for(overflows, "a datagram to be dropped")
    background(transfer, *stream, random_bytes(MIB)).result(30)
    assert {len(target.take()[0]) for _ in range(3)} == {60_000}


def test_a_flow_outlasts_its_link_and_its_bytes_are_encrypted(gateway, udp, cleanup):
    target, outside = udp(port=TARGET_PORT), gateway("-p", LISTEN).start()
    between = cleanup.enter_context(contextlib.closing(Middlebox(outside.listen_address)))
    agent = outside.join(via=between.address, flags=[target.address[0], "-p", OFFER, "--no-probe"])
    client = udp(to=(outside.address[0], PORT))
    source = exchange(client, target, b"a secret question", b"a secret answer")
    assert not any(b"a secret" in link.up + link.down for link in between.links)
    for link in list(between.links):
        link.cut()
    agent.wait_log("connected as", 2)
    assert exchange(client, target) == source


def test_a_port_that_the_agent_lacks_is_named(gateway, udp):
    outside = gateway("-p", LISTEN).start()
    outside.join(flags=[fresh_address(), "-p", PORT, "--no-probe"])
    udp().sendto(b"?", (outside.address[0], PORT))
    outside.wait_log(f"dropping datagrams for port {PORT}/udp: agent office does not offer .* with -p {PORT}/udp")


@pytest.mark.linux
def test_a_loop_is_refused_or_stops_after_one_pass(own_network, gateway, udp):
    result = run("forward", "localhost", "-p", "53/udp")
    assert result.returncode == 2 and "leads back to this relay" in result.stderr and "10053:53/udp" in result.stderr
    outside = gateway("-p", LISTEN).start()
    agent = outside.join(flags=[outside.address[0], "-p", LISTEN, "--no-probe"])
    udp().sendto(b"again and again", (outside.address[0], PORT))
    agent.wait_log("now leads back to this relay")
    outside.wait_log("flow peer=.* to_target=15 .*leads back")
