"""UDP, directly and through a tunnel."""

import os
import re
import socket
import struct
import threading

import pytest
from cluster import CONTROLLER, HOST, Networks
from support.managed_relay import fresh_name, status
from support.needs import need_programs
from support.resolver import Resolver
from support.sockets import assert_round_trip, background, connect, fresh_address, random_bytes, wait_for
from support.towline import EMULATOR, SANITIZED, run
from support.udp import LISTEN, OFFER, PORT, TARGET_PORT, Udp, exchange
from support.upgrades import resident_kib, upgrade

UDP_SEGMENT, SO_TIMESTAMPNS = 103, 35


def test_every_size_keeps_its_boundaries_both_ways(path_to, udp):
    target = udp(port=TARGET_PORT)
    path = path_to(target.address[0])
    client = udp(to=path.address)
    sizes = [0, 1, 1472, 1473, 16352, 16353, 32704, 65507]
    sources = {exchange(client, target, random_bytes(size + 1)[1:], random_bytes(size + 1, 1)[1:]) for size in sizes}
    assert len(sources) == 1
    route = path.route()
    assert route["datagrams"] == {"to_target": len(sizes), "to_client": len(sizes), "dropped": 0}
    assert route["bytes"]["to_target"] == sum(sizes) and route["targets"][0]["health"] == "up"


def test_a_burst_from_several_clients_keeps_each_ones_order_and_sizes(path_to, udp):
    """The relay reads it in batches, and joins datagrams of one size."""
    target = udp(port=TARGET_PORT)
    path = path_to(target.address[0])
    clients = [udp(to=path.address) for _ in range(3)]
    sources = [exchange(client, target) for client in clients]
    assert len(set(sources)) == 3
    sizes = [100] * 9 + [40, 100, 0, 0, 1400, 1400, 1401, 7]
    sent = {source: [bytes([number]) * size for number, size in enumerate(sizes, 20 * index)]
            for index, source in enumerate(sources)}
    with path.first.frozen():
        for number in range(len(sizes)):
            for client, source in zip(clients, sources):
                client.send(sent[source][number])
    got = [target.take() for _ in range(3 * len(sizes))]
    assert {source: [data for data, sender in got if sender == source] for source in sources} == sent
    with path.last.frozen():
        for data, source in got:
            target.sendto(data, source)
    assert [[client.take()[0] for _ in sizes] for client in clients] == list(sent.values())


@pytest.mark.linux
def test_a_burst_of_replies_fits_the_buffer_that_a_burst_from_a_client_does(start, udp):
    """As when WireGuard's bulk comes from the node behind the NAT. The system's default takes 92 of them."""
    target, front = udp(port=TARGET_PORT), fresh_address()
    relay = start("forward", target.address[0], "--bind", front, "-p", OFFER, "--name", name := fresh_name())
    source = exchange(udp(to=(front, PORT)), target)
    with relay.frozen():
        for _ in range(150):
            target.sendto(bytes(1452), source)
    wait_for(lambda: status(name)["routes"][0]["datagrams"]["to_client"] == 151)


@pytest.mark.linux
def test_bulk_in_datagrams_makes_a_batch_thread_only_while_there_is_no_stream(start, udp, server):
    listener = server(fresh_address(), TARGET_PORT).listen()
    target, front = udp(listener.host, TARGET_PORT), fresh_address()
    relay = start("forward", target.address[0], "--bind", front, "-p", f"{OFFER},{PORT}:{TARGET_PORT}", "--no-probe")
    client, sending = udp(to=(front, PORT)), threading.Event()

    def flood():
        while sending.is_set():
            client.send(bytes(60000))

    def becomes(policy):
        wait_for(lambda: os.sched_getscheduler(relay.process.pid) == policy, f"the policy {policy}")

    sending.set()
    flooding = background(flood)
    try:
        becomes(os.SCHED_BATCH)
        with connect((front, PORT)), listener.accept():
            becomes(os.SCHED_OTHER)
        becomes(os.SCHED_BATCH)
        upgrade(relay)
    finally:
        sending.clear()
        flooding.result()
    becomes(os.SCHED_OTHER)


@pytest.mark.linux
@pytest.mark.skipif(bool(EMULATOR), reason="qemu-user does not pass SO_MEMINFO on")
@pytest.mark.parametrize("size, count", [(1, 20000), (60000, 300)])
def test_what_overflows_the_buffer_is_counted_without_a_further_datagram(start, udp, size, count):
    target, front = udp(port=TARGET_PORT), fresh_address()
    relay = start("forward", target.address[0], "--bind", front, "-p", OFFER, "--name", name := fresh_name())
    client = udp(to=(front, PORT))
    with relay.frozen():
        for _ in range(count):
            client.send(bytes(size))
    wait_for(lambda: sum(status(name)["routes"][0]["datagrams"].values()) == count, "every datagram to be counted")
    assert status(name)["routes"][0]["datagrams"]["dropped"] > 0


def test_datagrams_that_the_kernel_has_joined_come_out_apart(path_to, udp):
    target = udp(port=TARGET_PORT)
    client, data = udp(to=path_to(target.address[0]).address), random_bytes(10_500)
    parts = [data[at:at + 1000] for at in range(0, len(data), 1000)]
    for each in (client, target):
        each.setsockopt(socket.SOL_UDP, UDP_SEGMENT, 1000)
    client.send(data)
    got = [target.take() for _ in parts]
    assert [each[0] for each in got] == parts
    target.sendto(data, got[0][1])
    assert [client.take()[0] for _ in parts] == parts


@pytest.mark.linux
def test_a_burst_that_is_larger_than_the_paths_mtu_arrives(own_network, path_to, udp):
    own_network.ip("link set lo mtu 1500")
    target = udp(port=TARGET_PORT)
    path = path_to(target.address[0])
    client, burst = udp(to=path.address), [random_bytes(3000, seed) for seed in range(5)]
    with path.first.frozen():
        for data in burst:
            client.send(data)
    assert [target.take()[0] for _ in burst] == burst


def test_a_reply_leaves_from_the_address_that_was_dialled(start, udp):
    target = udp()
    start("forward", target.label, "-p", LISTEN)
    client = udp()
    for dialled in (fresh_address(), fresh_address()):
        client.to = (dialled, PORT)
        exchange(client, target)
    exchange(udp("::1", to=("::1", PORT)), target)


def test_a_flow_is_listed_and_ends_on_request(path_to, udp):
    target = udp(port=TARGET_PORT)
    path = path_to(target.address[0])
    exchange(client := udp(to=path.address), target)
    flow, = path.flows()
    assert (flow["peer"], flow["port"], flow["bytes"]["to_client"]) == (client.label, PORT, 4)
    assert re.search(rf"{client.label} +{PORT}/udp ", run("streams", "--name", path.name).stdout)
    assert re.search(r"1 open.*\n.*up .*/udp\n  1 datagrams in, 1 out, 0 dropped",
                     run("status", "--name", path.name).stdout)
    assert "ended flow" in run("close", flow["id"], "--name", path.name).stdout
    path.last.wait_log("flow peer=")
    assert path.flows() == []
    exchange(client, target)


def test_a_flow_ends_when_it_is_idle(path_to, udp):
    brief = path_to(udp(port=TARGET_PORT).address[0], "--udp-timeout=1s")
    udp(to=brief.address).send(b"once")
    brief.last.wait_log("flow peer=.* to_target=4 ")
    wait_for(lambda: brief.route()["streams"] == {"open": 0, "held": 0, "total": 1})


def test_a_refused_client_gets_no_answer_and_is_counted(path_to, udp):
    target, friend, stranger = udp(port=TARGET_PORT), udp(), udp()
    path = path_to(target.address[0], "--allow", friend.address[0])
    stranger.sendto(b"let me in", path.address)
    friend.to = path.address
    exchange(friend, target)
    assert not stranger.has_datagram() and path.route()["refused"]["allow"] == 1
    path.first.wait_log(f"refused {stranger.address[0]} on port {PORT}/udp")


def test_a_closed_target_is_reported_and_stays_ready(path_to, udp):
    host = fresh_address()
    path = path_to(host)
    client = udp(to=path.address)
    # Windows reports the refusal only at the next use of the socket.
    wait_for(lambda: client.send(b"anyone?") and "/udp does not answer: connection refused" in path.first.log)
    assert any("connection refused" in each["detail"] for each in status(path.name)["broken"])
    assert status(path.name)["ready"]
    target = udp(host, TARGET_PORT)
    wait_for(lambda: client.send(b"one way") and target.has_datagram(0.1))
    path.first.wait_log("no longer refuses")


def test_new_flows_take_turns_and_avoid_a_target_that_drains(start, udp):
    targets, name, front = [udp(port=TARGET_PORT), udp(port=TARGET_PORT)], fresh_name(), (fresh_address(), PORT)
    start("forward", *(each.address[0] for each in targets), "--bind", front[0], "-p", OFFER.upper(), "--name", name)
    clients = [udp(to=front) for _ in targets]
    for client, target in zip(clients, targets):
        exchange(client, target)
    assert "draining, with 1 stream left" in run("drain", targets[0].address[0], "--name", name).stdout
    exchange(clients[0], targets[0])
    for _ in range(2):
        exchange(udp(to=front), targets[1])


def test_localhost_means_ipv4_first_so_that_no_datagram_is_lost(start, udp):
    target, front = udp("127.0.0.1"), (fresh_address(), PORT)
    start("forward", f"localhost:{target.address[1]}", "--bind", front[0], "-p", LISTEN)
    for _ in range(4):
        exchange(udp(to=front), target)


@pytest.mark.linux
@pytest.mark.parametrize("protocol", ["udp", "vxlan"])
def test_a_name_goes_back_to_ipv4_after_a_refusal_if_ipv6_is_silent(own_network, start, udp, tmp_path, protocol):
    names, silent = Resolver(tmp_path), udp("::1", TARGET_PORT)
    names.point("127.0.0.2", "::1")
    start("forward", "controller", "-p", f"{PORT}:{TARGET_PORT}/{protocol}", prefix=names.prefix)
    client = udp(to=("127.0.0.1", PORT))
    wait_for(lambda: client.send(b"?") and silent.has_datagram(0.05), "the other address to be tried")
    back = udp("127.0.0.2", TARGET_PORT)
    wait_for(lambda: client.send(b"?") and back.has_datagram(0.05), "the first address to be used again")


@pytest.mark.linux
def test_a_backlog_on_many_ports_lets_a_stream_through_first(own_network, start, udp, server):
    """The stream's target sees its message long before the datagrams have all been relayed."""
    listener, name = server("127.0.0.2", PORT).listen(), fresh_name()
    relay = start("forward", "127.0.0.2", "--bind=127.0.0.1", f"-p{PORT},20000-20299/udp", "--no-probe", "--name", name)
    client, target = connect(("127.0.0.1", PORT)), listener.accept()
    sinks, source = [udp("127.0.0.2", port) for port in range(20000, 20300)], udp()
    assert_round_trip(client, target)
    for each in (target, sinks[100]):
        each.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    with relay.frozen():
        for port in range(20000, 20300):
            for _ in range(50):
                source.sendto(b"x", ("127.0.0.1", port))
        client.sendall(b"!")
    stream_at, datagram_at = (struct.unpack("qq", each.recvmsg(1, 64)[1][0][2]) for each in (target, sinks[100]))
    assert stream_at < datagram_at
    wait_for(lambda: status(name)["routes"][1]["datagrams"]["to_target"] == 300 * 50)


def test_a_reload_keeps_a_flow_unless_its_target_or_its_admission_is_gone(managed, udp):
    old, new, relay = udp(), udp(), managed()
    ports, front = LISTEN, (relay.host, PORT)
    relay.write(relay.route(old, ports=ports)).start("--log-level=debug")
    source = exchange(client := udp(to=front), old)
    relay.write(relay.route(old, new, ports=ports, udp_timeout="1h")).reload()
    assert exchange(client, old) == source
    relay.write(relay.route(new, ports=ports)).reload()
    exchange(client, new)
    assert relay.metric("datagrams_total", 'to="client"') == 3 and relay.metric("datagrams_dropped_total") == 0
    relay.write(relay.route(new, ports=ports, allow="192.0.2.1")).reload()
    assert relay.metric("streams_open") == 0
    relay.write(relay.route(new)).reload()
    udp(*front)


@pytest.mark.linux
def test_an_upgrade_keeps_every_flow_and_its_source_port(path_to, udp):
    target = udp(port=TARGET_PORT)
    path = path_to(target.address[0], ports=f"{PORT - 1}-{PORT + 1}:{TARGET_PORT - 1}-{TARGET_PORT + 1}/udp")
    clients = [udp(to=path.address) for _ in range(50)]
    sources = [exchange(client, target) for client in clients]
    ids = [flow["id"] for flow in path.flows()]
    for logins, process in enumerate(path.processes, 2):
        assert upgrade(process) == (50, 0)
        if len(path.processes) > 1:
            path.last.wait_log("connected as", logins)
        target.sendto(b"unasked", sources[0])
        assert clients[0].take()[0] == b"unasked"
        assert [exchange(client, target) for client in clients] == sources
    assert [flow["id"] for flow in path.flows()] == ids
    assert path.route()["datagrams"]["to_target"] == 50 * (1 + len(path.processes))


@pytest.mark.linux
def test_a_flood_of_sources_is_bounded_and_streams_go_on(own_network, path_to, udp, server):
    target = udp(port=TARGET_PORT)
    listener = server(*target.address).listen()
    path = path_to(target.address[0], ports=f"{PORT}:{TARGET_PORT},{OFFER}",
                   prefix=["prlimit", "--nofile=1024"])
    stream, regular = (connect(path.address), listener.accept()), udp(to=path.address)

    def flood(count):
        for number in range(count):
            with Udp() as source:
                source.sendto(b"flood", path.address)
            if number % 100 == 0:
                # This also keeps the flood from outrunning the relay.
                regular.send(b"regular")
                while (got := target.take())[0] != b"regular":
                    pass
                sources.add(got[1])
                assert_round_trip(*stream)

    sources = set()
    flood(1000)
    memory = [resident_kib(process) for process in path.processes]
    flood(5000)
    assert len(sources) == 1
    path.first.wait_log(r"all \d+ UDP flows are in use")
    assert_round_trip(connect(path.address), listener.accept())
    for process, before in zip(path.processes, memory):
        assert process.descriptors() < 350 and (SANITIZED or resident_kib(process) < before + 2048)


def test_a_taken_port_is_an_error(udp):
    taken = udp()
    result = run("forward", fresh_address(), "--bind", taken.address[0], "-p", f"{taken.address[1]}/udp")
    assert result.returncode == 1 and f"cannot listen on {taken.label}/udp" in result.stderr


@pytest.mark.linux
@pytest.mark.parametrize("through", ["relay", "tunnel"])
def test_dig_gets_answers_at_each_address_of_the_host(root, through, tmp_path, cleanup, start):
    need_programs("dig", "dnsmasq")
    lab, second, ports = Networks(cleanup), "192.168.77.11", "-p53,53/udp"
    lab.host.ip(f"addr add {second}/24 dev lan")
    with lab.controller.entered():
        dns = start("--keep-in-foreground", "--conf-file=/dev/null", "--no-resolv", "--pid-file=", "--log-facility=-",
                    "--host-record=a.lab.example,192.0.2.7",
                    f"--txt-record=large.lab.example{f',{chr(97) * 250}' * 12}",
                    "--edns-packet-max=4096", program=["dnsmasq"], wait=False)
        cleanup.callback(dns.kill)
        dns.wait_log("started")
    with lab.host.entered():
        state = ["--state-dir", tmp_path / "gateway"]
        start(*(["forward", CONTROLLER] if through == "relay" else ["gateway", *state]), ports)
    if through == "tunnel":
        token = run("invite", "office", "--address", HOST, *state).stdout
        with lab.controller.entered():
            start("agent", "--token", token, "--state-dir", tmp_path / "agent", ports).wait_log("connected as")

    def dig(*words):
        return lab.worker.run("dig", "+short", "+tries=1", "+timeout=20", *words, capture_output=True).stdout

    for address in (HOST, second):
        assert dig(f"@{address}", "a.lab.example") == dig(f"@{address}", "+tcp", "a.lab.example") == "192.0.2.7\n"
        assert dig(f"@{address}", "+bufsize=4096", "+ignore", "TXT", "large.lab.example").count("a") == 3000
