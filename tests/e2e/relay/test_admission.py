"""Who gets in, how much each client may take, and what becomes of one that is shut out."""

import os
import pty
import socket

import pytest
from support.managed_relay import fresh_name, status
from support.sockets import (assert_round_trip, connect, is_dialled, read_to_end, reset, wait_for,
                             wait_until_acknowledged)
from support.towline import native, run
from support.udp import PORT, TARGET_PORT, exchange
from support.upgrades import try_upgrade

HOST, NEIGHBOUR, PUBLIC, OTHER, PRIVATE = "198.51.100.1", "198.51.100.7", "203.0.113.9", "203.0.113.10", "10.9.9.9"


@pytest.fixture
def internet(own_network):
    """This host has the public address HOST. Clients can claim to be the others, or anyone in 2001:db8::/32."""
    own_network.ip("link add wan type veth peer name other", "link set wan up", f"addr add {HOST}/24 dev wan",
                   *(f"route add local {each} dev lo" for each in (NEIGHBOUR, PUBLIC, OTHER, PRIVATE, "2001:db8::/32")))
    own_network.run("sh", "-c", "echo 1 > /proc/sys/net/ipv6/ip_nonlocal_bind")


def is_served(client, listener):
    """Whether the client gets a stream, or is closed."""
    wait_for(lambda: is_dialled(listener) or is_dialled(client))
    if not is_dialled(listener):
        assert read_to_end(client) == (b"", "fin")
        return False
    assert_round_trip(client, listener.accept())
    return True


@pytest.mark.linux
@pytest.mark.parametrize("spelling", ["flags", "file"])
def test_a_gateway_admits_only_private_peers_and_says_how_to_admit_others(internet, gateway, start, server, tmp_path,
                                                                          spelling):
    outside, listener = gateway(), server().listen()
    advice = "add --allow private --allow %s" if spelling == "flags" else 'list "private" and "%s" in `allow` at '
    if spelling == "flags":
        outside.start()
    else:
        (file := tmp_path / "gateway.toml").write_text(
            '[gateway]\nlisten = "%s:%d"\n[[route]]\nto = "agent"\nbind = "%s"\nports = %d\n'
            % (*outside.listen_address, *outside.address))
        outside.process = start("run", file, "--state-dir", outside.state)
        outside.process.address = outside.address
    outside.join(listener)
    assert [peer for peer in (PUBLIC, NEIGHBOUR, PRIVATE) if is_served(outside.connect(source=peer), listener)] == \
        [PRIVATE]
    outside.wait_log("admits private peers .*; to admit others, " + advice % "NETWORK")
    outside.wait_log(f"refused {PUBLIC} .*; to admit it, " + advice % PUBLIC)


@pytest.mark.linux
def test_invite_tells_a_terminal_how_to_admit_others(start, cleanup, tmp_path):
    screen, terminal = pty.openpty()
    for descriptor in (screen, terminal):
        cleanup.callback(os.close, descriptor)
    assert start("invite", "office", "--address=a.invalid", "--state-dir", tmp_path / "state", stderr=terminal,
                 wait=False).wait() == 0
    os.write(terminal, b"the end")
    shown = b""
    while b"the end" not in shown:
        shown += os.read(screen, 4096)
    assert b"--allow private --allow NETWORK" in shown


@pytest.mark.parametrize("allow, refused", [
    ("private,any", True), ("0.0.0.0/0", True), ("::/0", True), ("::ffff:0:0/96", True), ("2000::/3", True),
    ("0.0.0.0/1,128.0.0.0/1", True), ("on-link,10.0.0.0/8,fc00::/7,203.0.113.0/24,2001:db8::/32", False)])
def test_vxlan_is_never_open_to_all(tmp_path, allow, refused):
    (file := tmp_path / "a.toml").write_text(f'[[route]]\nto = "127.0.0.2"\nbind = "127.0.0.3"\n'
                                             f'preset = "k3s,vxlan"\nallow = "{allow}"\n')
    result = run("check", native(file))
    assert (result.returncode, "List the nodes' addresses" in result.stderr) == (2 * refused, refused)


@pytest.mark.linux
def test_a_gateway_that_takes_vxlan_for_plain_udp_lets_no_stranger_reach_it(internet, gateway, udp):
    outside, node = gateway(f"-p{PORT}/udp", "--allow=any").start(), udp(port=TARGET_PORT)
    outside.join(flags=[node.address[0], f"-p{PORT}:{TARGET_PORT}/vxlan", "--no-probe"])
    for peer in (PUBLIC, PRIVATE):
        udp(peer).sendto(peer.encode(), (outside.address[0], PORT))
    assert node.take()[0] == PRIVATE.encode()


@pytest.mark.linux
def test_the_metrics_are_for_private_peers_and_this_host(internet, start):
    relay = start("forward", "127.0.0.1:7000", "-p6443", "--allow=any", "--metrics=:9464")
    start("forward", "127.0.0.1:9464", "-p9465", "--allow", PUBLIC)

    def scrapes(peer, at=HOST, port=9464):
        with connect((at, port), source=peer) as client:
            client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            return b"towline_ready" in read_to_end(client)[0]

    assert [peer for peer in (PUBLIC, NEIGHBOUR, PRIVATE, HOST) if scrapes(peer)] == [PRIVATE, HOST]
    assert scrapes(HOST, "127.0.0.1") and not scrapes("2001:db8::1", "::1")
    relay.wait_log(f"refused {PUBLIC} on the metrics' port.* relay another port")
    assert scrapes(PUBLIC, port=9465)


@pytest.mark.parametrize("change", ["alone", "renamed", "retargeted", "moved"])
def test_a_reload_resets_the_streams_that_allow_no_longer_admits(managed, server, udp, change):
    relay, listener, bystander = managed(), server().listen(), server().listen()
    target = udp(listener.host, TARGET_PORT)
    route = relay.route(to=listener.host, ports=[f"14000-14001:{listener.port}-{listener.port + 1}",
                                                 f"{PORT}:{TARGET_PORT}/udp"])
    other = relay.route(bystander, probe=False)
    relay.write(route, other).start()
    kept, cut = [(connect((relay.host, 14000), source=peer), listener.accept()) for peer in ("127.0.0.2", "127.0.0.3")]
    elsewhere = relay.connect(source="127.0.0.3"), bystander.accept()
    for stream in (kept, cut, elsewhere):
        assert_round_trip(*stream)
    exchange(udp("127.0.0.3", to=(relay.host, PORT)), target)
    also = {"alone": {}, "renamed": {"name": "new"}, "retargeted": {"to": bystander.host},
            "moved": {"ports": [f"14002:{listener.port}", route["ports"][1]]}}[change]
    relay.write({**route, **also, "allow": "127.0.0.2"}, other)
    assert "reset 2 streams that `allow` no longer admits" in relay.try_reload().stdout
    assert [read_to_end(end) for end in cut] == [(b"", "reset")] * 2
    for stream in (kept, elsewhere):
        assert_round_trip(*stream)
    assert "reset" not in relay.try_reload().stdout.rpartition(".toml")[2]


@pytest.mark.linux
@pytest.mark.parametrize("before, after", [({}, {"allow": PRIVATE}), ({"allow": "any"}, {})])
def test_so_does_an_upgrade(internet, managed, server, before, after):
    relay, listener = managed(), server().listen()
    relay.write(relay.route(listener, probe=False, **before)).start()
    kept, cut = [(relay.connect(source=peer), listener.accept()) for peer in (PRIVATE, PUBLIC if before else None)]
    for stream in (kept, cut):
        assert_round_trip(*stream)
    relay.write(relay.route(listener, probe=False, **after))
    assert "1 stream carried, and 1 could not be" in try_upgrade(relay).stdout
    assert [read_to_end(end) for end in cut] == [(b"", "reset")] * 2
    assert_round_trip(*kept)


@pytest.mark.linux
@pytest.mark.parametrize("sources, other, flags, served", [
    ([PUBLIC] * 7, OTHER, [], 5),
    ([f"2001:db8:0:1::{number + 1}" for number in range(7)], "2001:db8:0:2::1", [], 5),
    ([PRIVATE] * 7, OTHER, [], 7),
    ([PUBLIC] * 7, OTHER, ["--max-per-client=6"], 6)], ids=["IPv4", "IPv6", "private", "given"])
def test_a_public_client_gets_a_quarter_of_the_connections(internet, start, server, sources, other, flags, served):
    listener = server().listen()
    relay = start("forward", listener.label, "-p6443", "--allow=any", "--max-connections=20", "--no-probe", *flags)
    relay.address = ("::1" if ":" in other else HOST, 6443)
    assert sum(is_served(relay.connect(source=source), listener) for source in sources) == served
    assert is_served(relay.connect(source=other), listener)


@pytest.mark.linux
def test_and_a_quarter_of_an_agents(internet, gateway, server):
    outside, listener = gateway("--allow=any", "--hold=0s").start(), server().listen()
    outside.join(listener, flags=["--max-connections=8"])
    assert sum(is_served(outside.connect(source=PUBLIC), listener) for _ in range(8)) == 2
    assert is_served(outside.connect(source=OTHER), listener)


@pytest.mark.linux
def test_clients_that_have_sent_no_hello_count_towards_that_quarter(internet, start, server):
    listener = server().listen()
    relay = start("forward", listener.label, "-p6443", "--allow=any", "--max-connections=20", "--sni=a.example")
    relay.address = (HOST, 6443)
    for _ in range(6):
        relay.connect(source=PUBLIC)
    relay.wait_log(f"refused {PUBLIC} on port 6443: it has 5 connections")


@pytest.mark.linux
@pytest.mark.parametrize("flags", [[], ["--max-per-client=3"]])
def test_a_public_client_that_opens_many_flows_ends_only_its_own(internet, start, udp, flags):
    target, name = udp(), fresh_name()
    relay = start("forward", target.label, f"-p{PORT}/udp", "--allow=any", "--name", name, *flags,
                  prefix=["prlimit", "--nofile=200"])
    quiet = udp(OTHER, to=(HOST, PORT))
    source = exchange(quiet, target)
    for _ in range(60):
        exchange(udp(PUBLIC, to=(HOST, PORT)), target)
    assert exchange(quiet, target) == source
    share = status(name)["streams"]["open"] - 1
    for _ in range(60):
        exchange(udp(PRIVATE, to=(HOST, PORT)), target)
    limit = int(relay.wait_log(r"all (\d+) UDP flows are in use")[1])
    assert share == (3 if flags else limit // 4)


@pytest.mark.linux  # Windows does not say what has been acknowledged
def test_a_stream_counts_against_its_client_until_the_agent_has_let_it_go(gateway, server):
    """The target reads nothing, so the agent keeps each connection for a while, to deliver the last bytes."""
    name, listener, outside = fresh_name(), server(), gateway("--max-per-client=2").start()
    listener.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    outside.join(listener.listen(), flags=["--name", name])
    targets = []
    for _ in range(10):
        client = outside.connect(source="127.0.0.2")
        wait_for(lambda: is_dialled(listener) or is_dialled(client))
        if is_dialled(listener):
            targets.append(listener.accept())
            assert_round_trip(client, targets[-1])
            client.sendall(bytes(16384))
            wait_until_acknowledged(client)
            reset(client)
            outside.stream_line(len(targets))
    assert len(targets) >= 2 and status(name)["streams"]["open"] <= 2
    assert is_served(outside.connect(source="127.0.0.3"), listener)
    for target in targets:
        target.close()
    wait_for(lambda: is_served(outside.connect(source="127.0.0.2"), listener), "a place")
