"""Routes that share a port, and differ in `sni`."""

import contextlib
import resource
import struct

import pytest
from support.sockets import (assert_round_trip, client_hello, is_dialled, next_dialled, read_exactly, read_to_end,
                             send_and_end, wait_for)
from support.timers import before_timer
from support.upgrades import upgrade


def hello_for(name):
    """Any bytes can be the name."""
    def counted(data, size=2):
        return len(data).to_bytes(size, "big") + data

    extensions = b"\0\0" + counted(counted(b"\0" + counted(name)))
    body = b"\3\3" + bytes(33) + counted(b"\x13\1") + b"\1\0" + counted(extensions)
    return b"\x16\3\1" + counted(b"\1" + counted(body, 3))


def in_records(hello, size):
    message = hello[5:]
    parts = [message[at:at + size] for at in range(0, len(message), size)]
    return b"".join(b"\x16\3\1" + struct.pack("!H", len(part)) + part for part in parts)


@pytest.fixture
def shared(managed, server):
    """A relay, and the targets of a name, of a wildcard, and of the rest."""
    def shared(with_rest=True, **top):
        relay, targets = managed(), [server().listen() for _ in range(2 + with_rest)]
        names = [{"sni": ["A.lab.example.", "juju-apiserver"]}, {"sni": "*.lab.example"}, {}]
        relay.write(*(relay.route(target, probe=False, **sni) for target, sni in zip(targets, names)), **top)
        return relay.start(), targets

    return shared


def routed(relay, targets, *parts):
    """Sends the parts one by one, and returns the index of the target that gets them."""
    with before_timer(5):  # the wait for a hello
        client = relay.connect()
        for part in parts:
            client.sendall(part)
            if len(parts) > 1:
                is_dialled(targets[0], 0.02)
    chosen = next_dialled(targets)
    assert read_exactly(accepted := chosen.accept(), len(b"".join(parts))) == b"".join(parts)
    assert_round_trip(client, accepted)
    return targets.index(chosen)


def test_the_name_chooses_the_route_and_the_hello_is_unchanged(shared):
    relay, targets = shared()
    names = {b"a.lab.example": 0, b"A.LAB.Example.": 0, b"b.lab.example": 1, b"lab.example": 2, b".lab.example": 2,
             b"a.b.lab.example": 2, b"a.lab.example\0": 2, b"": 2}
    assert {name: routed(relay, targets, hello_for(name)) for name in names} == names
    assert routed(relay, targets, client_hello()) == 0
    assert [(each["name"], each["streams"]["total"]) for each in relay.status()["routes"]] == [
        ("a.lab.example", 3), ("*.lab.example", 1), ("", 5)]


def test_a_hello_may_come_in_any_pieces(shared):
    relay, targets = shared()
    hello = hello_for(b"b.lab.example")
    assert routed(relay, targets, hello[:1], hello[1:4], hello[4:-3], hello[-3:]) == 1
    assert routed(relay, targets, in_records(hello, 1)) == 1
    assert routed(relay, targets, hello + b"early data") == 1


def test_the_route_without_a_name_gets_no_hello_that_might_have_had_one(shared):
    relay, targets = shared()
    hello, oversized = hello_for(b"a.lab.example"), b"\x16\3\1\x40\0\1\1\0\0" + bytes(40_000)
    assert routed(relay, targets, b"GET / HTTP/1.0\r\n\r\n") == 2
    with before_timer(5):  # the wait for a hello
        silent, late, slow, ended, *bad = (relay.connect() for _ in range(7))
        slow.sendall(hello[:-1])
        send_and_end(ended, hello[:-1])
        for client, sent in zip(bad, (oversized, in_records(hello_for(b"a" * 16_000), 1),
                                      hello.replace(b"\0\2\x13\1", b"\xff\2\x13\1"))):
            client.sendall(sent)
        assert not is_dialled(targets[2], 1.5)
        late.sendall(hello)
        assert read_exactly(targets[0].accept(), len(hello)) == hello
    assert [read_to_end(client) for client in (slow, ended, *bad)] == [(b"", "fin")] * 5
    targets[2].accept().sendall(b"a server that speaks first")
    assert read_exactly(silent, 8) == b"a server" and not any(map(is_dialled, targets))
    relay.wait_log("refused .* its TLS hello is unfinished")


def test_without_such_a_route_the_client_is_closed_and_its_name_stays_text(shared):
    relay, targets = shared(with_rest=False)
    client = relay.connect()
    client.sendall(hello_for(b'x\n\x1b[2J"}\xff' + b"y" * 5000))
    assert read_to_end(client) == (b"", "fin") and read_to_end(relay.connect()) == (b"", "fin")
    line = relay.wait_log("refused .* it asks for .*")[0]
    assert r"x\x0a\x1b[2J" in line and len(line) < 300
    assert relay.metric("refused_total", 'reason="sni"') == 2 and "yyy" not in relay.get("/metrics")[1]
    assert not any(map(is_dialled, targets))


@pytest.mark.linux
def test_unfinished_hellos_are_bounded_and_keep_no_client_out(shared):
    relay, targets = shared()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with before_timer(5):  # the wait for a hello
        hello, slow = hello_for(b"b.lab.example"), relay.connect(source="127.0.0.7")
        slow.sendall(hello[:20])
        for number in range(1500):
            with contextlib.suppress(OSError):
                relay.connect().sendall(hello_for(b"a" * 16_000)[:-1] if number % 2 else b"")
        relay.wait_log("too many clients have yet to send")
        slow.sendall(hello[20:])
        assert read_exactly(targets[1].accept(), len(hello)) == hello
        assert routed(relay, targets[:2], hello_for(b"a.lab.example")) == 0
        assert relay.descriptors("socket") < 1024 + 128 + 20


def test_each_route_has_its_own_allow_and_a_reload_changes_the_names(managed, server):
    relay, targets = managed(), [server().listen(), server().listen()]
    routes = [relay.route(targets[0], probe=False, sni="a.example", allow="192.0.2.1"),
              relay.route(targets[1], probe=False, sni="b.example")]
    relay.write(*routes).start()
    (client := relay.connect()).sendall(hello_for(b"a.example"))
    assert read_to_end(client) == (b"", "fin") and routed(relay, targets, hello_for(b"b.example")) == 1
    relay.write({**routes[1], "sni": "a.example"}).reload()
    assert routed(relay, targets, hello_for(b"a.example")) == 1


def test_a_reload_that_narrows_one_route_reaches_its_waiting_clients_too_and_spares_the_other(managed, server):
    relay, targets = managed(), [server().listen(), server().listen()]
    routes = [relay.route(target, probe=False, sni=name) for target, name in zip(targets, ("a.example", "b.example"))]
    relay.write(*routes).start()
    waiting, cut, kept = (relay.connect() for _ in range(3))
    for client, name, target in ((cut, b"a.example", targets[0]), (kept, b"b.example", targets[1])):
        client.sendall(hello_for(name))
        read_exactly(accepted := target.accept(), len(hello_for(name)))
        assert_round_trip(client, accepted)
    relay.write({**routes[0], "allow": "192.0.2.1"}, routes[1]).reload()
    waiting.sendall(hello_for(b"a.example"))
    assert (read_to_end(waiting), read_to_end(cut)) == ((b"", "fin"), (b"", "reset"))
    assert_round_trip(kept, accepted)


def test_a_client_that_waits_for_its_hello_counts_towards_max_per_client(shared):
    relay, targets = shared(max_per_client=2)
    with before_timer(5):  # the wait for a hello
        slow = [relay.connect(source="127.0.0.7") for _ in range(2)]
        for client in slow:
            client.sendall(b"\x16")
        assert read_to_end(relay.connect(source="127.0.0.7")) == (b"", "fin")
    assert routed(relay, targets, hello_for(b"a.lab.example")) == 0
    assert relay.metric("refused_total", 'reason="max_per_client"') == 1


def test_a_dead_route_does_not_take_every_connection_of_the_port(managed, server):
    relay, dead, live = managed(), server(), server().listen()
    relay.write(relay.route(dead, sni="a.example", hold="1h"), relay.route(live, probe=False), max_connections=10)
    relay.start()
    for _ in range(20):
        relay.connect().sendall(hello_for(b"a.example"))
    wait_for(lambda: relay.metric("streams_total", 'end="unserved"') >= 15)
    assert routed(relay, [live], hello_for(b"b.example")) == 0


@pytest.mark.linux
def test_an_upgrade_keeps_routed_streams_and_half_a_hello(shared):
    relay, targets = shared()
    with before_timer(5):  # the wait for a hello
        hello, early, late = hello_for(b"b.lab.example"), relay.connect(), relay.connect()
        late.sendall(hello[:20])
        early.sendall(hello)
        assert read_exactly(accepted := targets[1].accept(), len(hello)) == hello
        assert upgrade(relay) == (1, 0)
        late.sendall(hello[20:])
    assert read_exactly(next_dialled(targets).accept(), len(hello)) == hello
    assert_round_trip(early, accepted)
    assert relay.status()["routes"][1]["streams"]["total"] == 2
