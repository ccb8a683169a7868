"""Where the relay listens, and whom it admits."""

import re
import subprocess

import pytest
from support.needs import need_programs
from support.sandbox import without_ipv6
from support.towline import run
from support.sockets import assert_round_trip, connect, read_to_end, served_by, wait_for

ON_LINK, PUBLIC, PRIVATE = "198.51.100.7", "203.0.113.9", "10.9.9.9"


@pytest.fixture
def lan(own_network):
    """This host is 198.51.100.1 on a link; clients can also claim to be ON_LINK, PUBLIC or PRIVATE."""
    own_network.ip("link add lan type veth peer name other", "link set lan up", "link set other up",
                   "addr add 198.51.100.1/24 dev lan",
                   *(f"route add local {address} dev lo" for address in (ON_LINK, PUBLIC, PRIVATE)))
    wait_for(lambda: "state UP" in subprocess.check_output(["ip", "link", "show", "lan"], text=True))
    return own_network


@pytest.mark.linux
def test_by_default_three_ports_are_exposed_on_ipv4_and_ipv6_with_the_network_down(own_network, start):
    relay = start("forward", "172.29.77.2")
    for port in (6443, 8132, 17070):
        for host in ("127.0.0.1", "::1"):
            connect((host, port)).close()
        assert f"0.0.0.0:{port}, [::]:{port} -> 172.29.77.2:{port}\n" in relay.log
        relay.wait_log(f"info +target 172.29.77.2:{port} does not answer: network is unreachable")
    assert "until it has a network address" in relay.log


@pytest.mark.linux
def test_ipv4_alone_where_ipv6_is_off(own_network, start, server):
    target = server("127.0.0.1", 7000).listen()
    relay = start("forward", target.label, "-p", 6443, preexec_fn=without_ipv6())
    target.accept()
    with connect(("127.0.0.1", 6443)) as client:
        assert_round_trip(client, target.accept())
    assert " 0.0.0.0:6443 -> " in relay.log
    result = run("forward", target.label, "-p", 6444, "--bind", "::1", preexec_fn=without_ipv6())
    assert result.returncode == 1 and "cannot listen on [::1]:6444" in result.stderr


@pytest.mark.linux
@pytest.mark.parametrize("flags, admitted", [
    ([], {PRIVATE, "127.0.0.1"}),
    (["--allow", "on-link"], {ON_LINK, "127.0.0.1"}),
    (["--allow", "any"], {ON_LINK, PUBLIC, PRIVATE, "127.0.0.1"}),
    (["--allow", "203.0.113.0/24"], {PUBLIC}),
    (["--allow", "::ffff:10.0.0.0/104", "--allow", PUBLIC], {PUBLIC, PRIVATE}),
])
def test_who_is_admitted(lan, start, server, flags, admitted):
    target = server("127.0.0.1", 7000).listen()
    relay = start("forward", target.label, "-p", 6443, *flags)
    target.accept()
    assert "reachable at 198.51.100.1\n" in relay.log
    for peer in (ON_LINK, PUBLIC, PRIVATE, "127.0.0.1"):
        for prefix in ("", "::ffff:"):
            with connect((prefix + "198.51.100.1", 6443), source=prefix + peer) as client:
                if peer in admitted:
                    assert_round_trip(client, target.accept())
                else:
                    assert read_to_end(client) == (b"", "fin")
    if not flags:
        relay.wait_log(f"refused {ON_LINK} on port 6443; to admit it, add --allow private --allow {ON_LINK}; `on-link`")


@pytest.mark.linux
def test_an_address_of_an_interface_without_carrier_leads_back_too(own_network):
    own_network.ip("link add docker0 type veth peer name other", "link set docker0 up",
                   "addr add 172.17.0.1/16 dev docker0")
    result = run("forward", "172.17.0.1")
    assert result.returncode == 2 and "leads back" in result.stderr


@pytest.mark.linux
@pytest.mark.parametrize("move", ["addr add 172.29.77.2/32 dev lo", "route add local 172.29.77.0/24 dev lo"])
def test_a_target_whose_address_moves_to_this_host_is_no_longer_dialled(own_network, start, move):
    relay = start("forward", "172.29.77.2", "-p", 6443, "--max-connections", 50)
    with connect(("127.0.0.1", 6443)):
        own_network.ip(move)
        relay.wait_log("now leads back to this relay")
        assert "connections are in use" not in relay.log


@pytest.mark.linux
def test_a_dial_that_connects_to_itself_is_no_answer(own_network, start):
    own_network.run("sh", "-c", "echo 40000 40000 > /proc/sys/net/ipv4/ip_local_port_range")
    relay = start("forward", "127.0.0.1:40000", "-p", 6443)
    assert "does not answer" in relay.wait_log("target 127.0.0.1:40000 .*")[0]


def test_a_taken_port_exits_1(server):
    taken = server().listen()
    result = run("forward", server().label, "--bind", taken.host, "-p", taken.port)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: cannot listen on {taken.label}: address already in use\n")
    assert "Another program has this port" in result.stderr


def test_a_missing_address_exits_1():
    result = run("forward", "127.0.0.2", "--bind", "203.0.113.20")
    assert result.returncode == 1
    assert "cannot listen on 203.0.113.20:6443" in result.stderr and "does not have that address" in result.stderr


@pytest.mark.linux
def test_two_processes_share_a_port_with_reuse_port(forward, start, server):
    servers = [server().listen(), server().listen()]
    relay = forward(servers[0], "--reuse-port")
    start("forward", servers[1].label, "--bind", relay.address[0], "-p", relay.address[1], "--reuse-port")
    servers[1].accept()
    assert {served_by(relay, servers) for _ in range(40)} == {0, 1}


@pytest.mark.linux
def test_both_legs_have_keepalive(stream):
    need_programs("ss")
    _, client, target = stream
    assert_round_trip(client, target)
    for end in (client, target):
        query = ["ss", "-Htno", "dst", "%s:%d" % end.getsockname()]
        wait_for(lambda: re.search(r"keepalive,\d+sec", subprocess.check_output(query, text=True)), "the timer")
