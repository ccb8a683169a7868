"""An upgrade that would cut a stream is refused, unless it is forced."""

import os
import signal

import pytest
from support.sockets import (assert_round_trip, client_hello, connect, free_port, read_to_end, same, send_and_end,
                             wait_for)
from support.towline import run
from support.tunnel import make_busy
from support.udp import exchange
from support.upgrades import refusal, upgrade

pytestmark = pytest.mark.linux


def named(client, address):
    return "from %s:%d to port %d" % (*client.getsockname(), address[1])


@pytest.mark.parametrize("end", ["gateway", "agent"])
def test_a_stream_with_resume_off(tunnel, server, end):
    listener = server().listen()
    pair = tunnel(listener, "--resume=0s")
    process, client, target = getattr(pair, end), pair.connect(), listener.accept()
    assert_round_trip(client, target)
    assert f'stream 1, {named(client, pair.address)}: its route has resume = "0s"' in refusal(process)
    os.kill(process.pid, signal.SIGUSR2)
    process.wait_log("the upgrade has changed nothing: the upgrade would cut 1 stream", 2)
    assert_round_trip(client, target)
    assert "it upgrades" not in pair.gateway.log + pair.agent.log
    assert upgrade(process, "--force") == (0, 1)
    assert read_to_end(client) == read_to_end(target) == (b"", "reset")


def test_a_stream_that_has_closed_here_while_its_last_bytes_are_in_the_tunnel(tunnel, server):
    listener = server().listen()
    pair = tunnel(listener, "--resume=0s")
    client, target = pair.connect(), listener.accept()
    assert_round_trip(client, target)
    make_busy(pair.gateway, client, target)
    send_and_end(client, b"request")
    assert read_to_end(target) == (b"request", "fin")
    with pair.gateway.frozen():
        send_and_end(target, b"reply")
        pair.agent.stream_line()
        assert "its last bytes are still in the tunnel" in refusal(pair.agent)
    assert same(read_to_end(client), (b"reply", "fin"))


def test_a_client_that_is_held_for_a_route_that_goes(managed, server):
    late, relay = server(), managed()
    relay.write(relay.route(server(), hold="60s")).start()
    (client := relay.connect()).sendall(client_hello())
    wait_for(lambda: relay.status()["streams"]["held"] == 1)
    relay.write(relay.route(late, hold="60s"))
    assert upgrade(relay) == (1, 0)  # the same route, with another target
    for route in (relay.route(server(), name="other"), relay.route(late, ports=free_port(relay.host))):
        relay.write(route)
        assert f"{named(client, relay.address)}: it is held for a route that is gone" in refusal(relay)
    assert upgrade(relay, "--force") == (0, 1)
    assert read_to_end(client) == (b"", "fin")


def test_a_flow_whose_target_or_port_goes(own_network, managed, udp):
    target, relay = udp(), managed()
    relay.write(route := relay.route(target, ports="53/udp")).start()
    source = exchange(client := udp(to=(relay.host, 53)), target)
    for change in ({"to": udp().label}, {"ports": "54/udp"}, {"bind": "127.0.0.1"}):
        relay.write({**route, **change})
        assert f"flow 1, from {client.label} to port 53/udp: its port or its target is gone" in refusal(relay)
        assert exchange(client, target) == source
    assert upgrade(relay, "--force") == (0, 1)


def test_the_streams_of_a_gateway_that_the_file_leaves_out(managed, start, server, tmp_path):
    listener, relay = server().listen(), managed()
    door = f"{relay.host}:{free_port(relay.host)}"
    relay.write(relay.route(to="agent", probe=False), tail=f"[gateway]\nlisten = '{door}'\n")
    relay.start("--state-dir", tmp_path / "gateway")
    token = run("invite", "office", "--address", door, "--state-dir", tmp_path / "gateway").stdout
    start("agent", listener.label, "-p", relay.address[1], "--no-probe", "--token", token, "--state-dir", tmp_path)
    with connect(relay.address) as client, listener.accept() as target:
        assert_round_trip(client, target)
        relay.write(relay.route(server()))
        assert f"{named(client, relay.address)}: the new configuration or token leaves its tunnel" in refusal(relay)
        assert_round_trip(client, target)
