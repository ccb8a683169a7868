"""Port ranges."""

import json
import re

import pytest
from support.managed_relay import fresh_name, status
from support.sockets import (assert_round_trip, client_hello, connect, fresh_address, is_dialled, read_exactly,
                             read_to_end, wait_for)
from support.towline import WINDOWS, run
from support.udp import PORT, TARGET_PORT, exchange
from support.upgrades import try_upgrade, upgrade

FIRST = 14000  # on addresses of the test's own


def test_a_range_is_one_line_everywhere_and_is_not_probed(managed, server, udp):
    relay, host, near, far = managed(), fresh_address(), f"{PORT}-{PORT + 9}", f"{TARGET_PORT}-{TARGET_PORT + 9}"
    targets = [server(host, 15000 + offset).listen() for offset in (0, 4, 9)]
    relay.write(relay.route(to=host, ports=["14000 - 14009:15000\u201315009", f"{near}:{far}/udp"])).start()
    assert re.findall(r"\S+ -> .*", relay.log) == [f"{relay.host}:14000-14009 -> {host}:15000-15009",
                                                   f"{relay.host}:{near}/udp -> {host}:{far}/udp"]
    assert relay.status()["ready"] and not any(map(is_dialled, targets))
    for target in targets:
        assert_round_trip(connect((relay.host, target.port - 1000)), target.accept())
    exchange(udp(to=(relay.host, PORT + 7)), udp(host, TARGET_PORT + 7))
    assert [(each["listen"], each["streams"]["total"], [(one["target"], one["health"]) for one in each["targets"]])
            for each in relay.status()["routes"]] == [
        (f"{relay.host}:14000-14009", 3, [(f"{host}:15000-15009", "up")]),
        (f"{relay.host}:{near}/udp", 1, [(f"{host}:{far}/udp", "up")])]
    assert relay.get("/metrics")[1].count("towline_streams_open{") == 2


def test_a_closed_port_does_not_count_against_the_rest(managed, server):
    relay, hosts = managed(), [fresh_address(), fresh_address()]
    targets = [server(host, FIRST).listen() for host in hosts]
    relay.write(relay.route(to=hosts, ports="14000-14099", hold="0s")).start()
    for port in range(FIRST + 1, FIRST + 100):
        assert read_to_end(connect((relay.host, port))) == (b"", "fin")
    for target in targets * 2:
        assert_round_trip(connect((relay.host, FIRST)), target.accept())
    assert relay.status()["broken"] == [] and relay.log.count("warning") < 10


@pytest.mark.parametrize("way", ["direct", "tunnel"])
@pytest.mark.parametrize("hold", [[], ["--hold=1h"]])
def test_a_client_of_a_closed_port_is_held_only_if_hold_is_given(start, gateway, server, way, hold):
    front, host, name = fresh_address(), fresh_address(), fresh_name()
    flags = ["-p14000-14009", "--name", name, *hold]
    if way == "direct":
        start("forward", host, "--bind", front, *flags)
    else:
        front = (outside := gateway(*flags).start()).address[0]
        outside.join(flags=[host, "-p14000-14009", "--no-probe"])
    with connect((front, FIRST)) as client:
        client.sendall(client_hello())
        if hold:
            wait_for(lambda: status(name)["streams"]["held"] == 1)
            assert read_exactly(server(host, FIRST).listen().accept(), len(client_hello())) == client_hello()
        else:
            client.settimeout(20)  # less than the default `hold`
            assert read_to_end(client) == (b"", "fin")


def test_a_client_of_a_range_is_held_until_an_agent_is_there_to_ask(gateway, server):
    name, target = fresh_name(), server(None, FIRST).listen()
    outside = gateway("-p14000-14009", "--name", name).start()
    served, closed, not_offered = (connect((outside.address[0], FIRST + offset)) for offset in range(3))
    wait_for(lambda: status(name)["streams"]["held"] == 3)
    outside.join(flags=[target.host, "-p14000-14001", "--no-probe"])
    assert_round_trip(served, target.accept())
    for client in (closed, not_offered):
        client.settimeout(15)
        assert read_to_end(client) == (b"", "fin")


def test_clients_that_are_held_for_a_closed_port_do_not_stop_the_others(managed, server):
    relay, target = managed(), server(None, FIRST + 1).listen()
    relay.write(relay.route(to=target.host, ports="14000-14001", hold="1h"), max_connections=10).start()
    clients = [connect((relay.host, FIRST)) for _ in range(20)]
    assert read_to_end(clients[-1]) == (b"", "fin")
    assert_round_trip(connect((relay.host, FIRST + 1)), target.accept())
    assert 0 < relay.metric("streams_held") <= 5


def test_a_range_that_changes_keeps_its_streams_its_flows_and_its_drain(managed, server, udp):
    relay, listener = managed(), server(None, FIRST + 1).listen()
    target, client = udp(listener.host, TARGET_PORT + 1), udp(to=(relay.host, PORT + 1))

    def write(more):
        ports = [f"{FIRST}-{FIRST + more}", f"{PORT}-{PORT + more}:{TARGET_PORT}-{TARGET_PORT + more}/udp"]
        return relay.write(relay.route(to=listener.host, ports=ports))

    write(3).start()
    stream, source = (connect((relay.host, FIRST + 1)), listener.accept()), exchange(client, target)
    assert run("drain", listener.host, "--name", relay.name).returncode == 0
    for more, change in ((9, relay.reload), (1, relay.reload if WINDOWS else lambda: upgrade(relay))):
        write(more)
        change()
        assert exchange(client, target) == source
        assert_round_trip(*stream)
        routes = [each for each in relay.status()["routes"] if not each["removed"]]
        assert [each["targets"][0]["draining"] for each in routes] == [True, True]


@pytest.mark.linux
def test_an_upgrade_to_ports_that_cannot_be_had_cuts_no_stream(own_network, managed, server, udp):
    relay, target = managed(), server().listen()
    routes = [relay.route(target, probe=False), relay.route(to="192.0.2.2", ports="53/udp")]
    relay.write(*routes).start(prefix=["prlimit", "--nofile=1024"])
    stream = relay.connect(), target.accept()
    udp("127.0.0.53", 53), server(relay.host, FIRST).listen(), server(relay.host, FIRST + 1).listen()
    relay.write(routes[0], {**routes[1], "bind": "0.0.0.0"})
    assert "cannot listen on 0.0.0.0:53/udp: address already in use" in try_upgrade(relay).stderr
    relay.write(*routes, relay.route(to="192.0.2.2", ports="20000-22000"))
    assert "the new ports need 2001 descriptors" in try_upgrade(relay).stderr
    relay.write(routes[0], {**routes[1], "bind": "0.0.0.0", "ports": "54/udp"},
                relay.route(to="192.0.2.2", ports="14000-14001"))
    assert upgrade(relay) == (1, 0)
    relay.wait_log("skipping 14000-14001 of the range")
    assert_round_trip(*stream)


@pytest.mark.linux
@pytest.mark.parametrize("typed", ["80 - 89/udp", "80 -89/udp", "80- 89/udp", "80 \u2013 89/udp"])
def test_a_range_that_the_shell_has_split_is_read_as_meant(own_network, start, typed):
    assert "[::]:80-89/udp -> 192.0.2.2:80-89/udp" in start("forward", "-p", *typed.split(), "192.0.2.2").log


def test_a_taken_port_is_skipped_until_a_reload_finds_it_free(managed, server):
    relay, host = managed(), fresh_address()
    taken = [server(relay.host, port).listen() for port in (FIRST, FIRST + 3, FIRST + 4)]
    relay.write(relay.route(to=host, ports="14000-14009")).start()
    assert f"skipping 14000, 14003-14004 of the range 14000-14009 on {relay.host}: address already in use" in relay.log
    target = server(host, FIRST + 1).listen()
    assert_round_trip(*(stream := (connect((relay.host, FIRST + 1)), target.accept())))
    taken[0].close()
    relay.reload()
    target = server(host, FIRST).listen()
    assert_round_trip(connect((relay.host, FIRST)), target.accept())
    assert_round_trip(*stream)
    second = run("forward", host, "--bind", relay.host, "-p", "14000-14009")
    assert second.returncode == 1 and f"cannot listen on any of {relay.host}:14000-14009" in second.stderr


@pytest.mark.linux
def test_the_node_ports_go_through_a_tunnel_and_an_upgrade(own_network, gateway, server):
    name, host = fresh_name(), fresh_address()
    outside = gateway("--preset=nodeports", "--name", name, "--no-probe")
    outside.address = (outside.address[0], 6443)
    outside.start()
    agent = outside.join(flags=[host, "--preset=nodeports", "-p30000-32767/udp", "--no-probe"])
    offers = "6443, 30000-32767, 30000-32767/udp"
    assert f"it offers {offers}" in outside.log
    assert len(re.findall("offers port", agent.log)) == 3
    assert json.loads(outside.command("agents", "--json").stdout)["agents"][0]["offers"] == offers
    streams = []
    for port in (*range(30000, 32768, 20), 32767):
        target = server(host, port).listen()
        streams.append((connect((outside.address[0], port)), target.accept()))
        assert_round_trip(*streams[-1])
    for process in (outside.process, agent):
        assert upgrade(process)[1] == 0
        for stream in streams:
            assert_round_trip(*stream)
    route = next(each for each in status(name)["routes"] if each["listen"].endswith(":30000-32767"))
    assert route["streams"]["total"] == len(streams) and [each["removed"] for each in route["targets"]] == [False]


def test_an_agent_may_offer_a_part_of_a_range(gateway, server):
    host, outside = fresh_address(), gateway("-p14000-14009", "--hold=0s").start()
    outside.join(flags=[host, "-p14005-14006:15005-15006", "--no-probe"])
    target = server(host, 15006).listen()
    assert_round_trip(connect((outside.address[0], 14006)), target.accept())
    assert read_to_end(connect((outside.address[0], 14007))) == (b"", "fin")
    outside.wait_log("does not offer port 14007; start it with -p 14007")


@pytest.mark.linux
def test_a_range_that_leads_into_itself_is_refused():
    host = fresh_address()
    result = run("forward", host, "--bind", host, "-p", "14000-14009:13991-14000")
    assert result.returncode == 2 and f"target {host}:14000 leads back to this relay" in result.stderr
