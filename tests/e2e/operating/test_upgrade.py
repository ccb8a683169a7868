"""`towline upgrade`: every stream goes on, in whatever state it is."""

import contextlib
import json
import os
import resource
import signal
import socket

import pytest
from support.echo import echoes, greeting
from support.resolver import Resolver
from support.sockets import (MIB, PATIENCE, assert_round_trip, background, client_hello, connect, fill, free_port,
                             fresh_address, is_dialled, random_bytes, read_exactly, read_to_end, reset, same,
                             send_and_end, served_by, transfer, wait_for, wait_until_acknowledged)
from support.timers import before_timer
from support.towline import SANITIZED, run
from support.tunnel import make_busy
from support.upgrades import Load, ManyEchoes, resident_kib, upgrade

pytestmark = pytest.mark.linux
HELLO = client_hello()


@pytest.fixture(params=["forward", "gateway", "agent"])
def role(request):
    return request.param


@pytest.fixture
def relay_in_role(role, forward, tunnel):
    """A relay to the Servers, and that process of it which has the role."""
    def relay_in_role(*args):
        relay = forward(*args) if role == "forward" else tunnel(*args)
        return relay, relay if role == "forward" else getattr(relay, role)

    return relay_in_role


@pytest.fixture
def opened(relay_in_role, server):
    listener = server().listen()
    relay, process = relay_in_role(listener)
    client, target = relay.connect(), listener.accept()
    assert_round_trip(client, target)
    return relay, process, client, target


def streams_of(process):
    return json.loads(run("streams", "--json", "--name", process.pid).stdout)["streams"]


@pytest.mark.timeout(400)
def test_a_hundred_upgrades_under_load_lose_no_byte_and_refuse_no_dial(role, forward, gateway, cleanup):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    target = cleanup.enter_context(contextlib.closing(ManyEchoes()))
    if role == "forward":
        relay = process = forward(target.label, "--log-level=info")
    else:
        relay = gateway("--log-level=info").start()
        agent = relay.join(flags=[target.label, "--log-level=info"])
        process = relay if role == "gateway" else agent
    load = cleanup.enter_context(contextlib.closing(Load(relay.address, 1000)))
    usage = []
    for _ in range(20 if SANITIZED else 100):  # sanitizers make each several times as slow
        load.wait_for_progress()
        carried, lost = upgrade(process)
        assert carried > 1000 and lost == 0
        usage.append((process.descriptors() - process.descriptors("pipe"), resident_kib(process)))
    load.finish()
    # What is in flight at each moment varies, so the least of ten is compared.
    (descriptors, memory), (descriptors_now, memory_now) = (map(min, zip(*part)) for part in (usage[:10], usage[-10:]))
    # Pump threads open theirs when bulk first comes, which may be before a count or after it. A leak would add 90.
    assert descriptors_now <= descriptors + 16 and memory_now <= memory * 1.25 + 16384


def test_a_stalled_stream_keeps_every_byte_both_ways(opened):
    _, process, client, target = opened
    up, down = fill(client), fill(target)
    assert [upgrade(process) for _ in range(2)] == [(1, 0)] * 2
    for sock in (client, target):
        sock.shutdown(socket.SHUT_WR)
    assert same(read_to_end(target), (up, "fin")) and same(read_to_end(client), (down, "fin"))


@pytest.mark.parametrize("closer", ["client", "target"])
def test_a_half_closed_stream_stays_half_open(opened, closer):
    _, process, *ends = opened
    closed, other = ends if closer == "client" else reversed(ends)
    send_and_end(closed, b"last")
    assert read_to_end(other) == (b"last", "fin")
    assert upgrade(process) == (1, 0)
    transfer(other, closed, random_bytes(MIB))
    other.close()
    assert read_to_end(closed) == (b"", "fin")
    assert process.stream_line()["end"] == "clean"


def test_a_reset_stays_a_reset_behind_the_bytes_before_it(relay_in_role, server):
    listener = server().listen()
    relay, process = relay_in_role(listener)
    client, target = relay.connect(receive_buffer=4096), listener.accept()
    assert_round_trip(client, target)
    target.sendall(data := random_bytes(40_000))
    wait_until_acknowledged(target)
    with before_timer(5):  # then the reset is passed on without the rest
        reset(target)
        assert upgrade(process)[1] == 0
        assert same(read_to_end(client), (data, "reset"))


def test_a_process_that_is_killed_after_an_upgrade_still_resets_its_streams(forward, server):
    listener = server().listen()
    relay = forward(listener)
    client, target = relay.connect(), listener.accept()
    assert_round_trip(client, target)
    upgrade(relay)
    relay.kill()
    assert read_to_end(client) == read_to_end(target) == (b"", "reset")


def test_held_clients_are_served_later_or_given_up_when_their_hold_ends(relay_in_role, server):
    late = server()
    relay, process = relay_in_role(late, "--hold=60s")
    client = relay.connect()
    send_and_end(client, HELLO)
    wait_for(lambda: streams_of(relay))
    assert upgrade(process)[1] == 0
    assert read_to_end(late.listen().accept()) == (HELLO, "fin")

    relay, process = relay_in_role(server(), "--hold=2s")
    client = relay.connect()
    client.sendall(HELLO)
    wait_for(lambda: upgrade(process) and is_dialled(client), "the hold to end, however many upgrades there are")
    assert read_to_end(client) == (b"", "fin")


@pytest.mark.parametrize("sent_before", [20, len(HELLO)], ids=["part", "whole"])
def test_a_hello_is_sent_once_and_can_still_be_replayed(relay_in_role, server, sent_before):
    listener = server().listen()
    relay, process = relay_in_role(listener)
    client = relay.connect()
    client.sendall(HELLO[:sent_before])
    first = listener.accept()
    assert read_exactly(first, sent_before) == HELLO[:sent_before]
    assert upgrade(process) == (1, 0)
    client.sendall(HELLO[sent_before:])
    assert read_exactly(first, len(HELLO) - sent_before) == HELLO[sent_before:] and not is_dialled(listener)
    first.close()
    second = listener.accept()
    assert read_exactly(second, len(HELLO)) == HELLO
    second.sendall(b"answer")
    assert read_exactly(client, 6) == b"answer"


def test_a_dial_that_is_under_way_goes_on(forward, server):
    slow = server().swallow()
    relay = forward(slow.label, "--no-probe")
    client = relay.connect()
    wait_for(lambda: streams_of(relay))
    assert upgrade(relay) == (1, 0)
    slow.listen().accept()  # the connection that had filled its queue
    assert_round_trip(client, slow.accept())


@pytest.mark.parametrize("end", ["gateway", "agent"])
@pytest.mark.parametrize("start_bytes", [HELLO, b"plain"], ids=["tls", "plain"])
def test_a_busy_tunnelled_stream_gets_a_link_again(tunnel, server, end, start_bytes):
    listener = server().listen()
    pair = tunnel(listener)
    client = pair.connect()
    client.sendall(start_bytes)
    assert read_exactly(target := listener.accept(), len(start_bytes)) == start_bytes
    make_busy(pair.gateway, client, target)
    sending = background(transfer, client, target, random_bytes(32 * MIB))
    assert upgrade(getattr(pair, end)) == (1, 0)
    sending.result(PATIENCE)
    wait_for(lambda: transfer(target, client, random_bytes(MIB)) or pair.log.count("a new link") > 1, "a new link")
    assert_round_trip(client, target)
    pair.agent.wait_log("connected as", 2)
    assert "restarted" not in pair.gateway.log + pair.agent.log and "refused a frame" not in pair.gateway.log


def test_both_ends_of_a_tunnel_upgrade_at_once(tunnel, server):
    listener = server().listen()
    pair = tunnel(listener)
    client, target = pair.connect(), listener.accept()
    sending = background(transfer, target, client, random_bytes(64 * MIB))
    assert_round_trip(pair.connect(), listener.accept())
    assert [each.result(PATIENCE) for each in [background(upgrade, end) for end in (pair.gateway, pair.agent)]] == \
        [(2, 0)] * 2
    sending.result(PATIENCE)


def test_counters_ids_the_uptime_and_the_targets_health_go_on(managed, server):
    up, down, relay = server().listen(), server(), managed()
    relay.write(relay.route(up, down)).start().wait_log("does not answer")
    up.accept()
    relay.wait_log("answers")
    relay.reload()
    for _ in range(3):
        client, target = relay.connect(), up.accept()
        assert_round_trip(client, target)
    client.close(), target.close()
    wait_for(lambda: relay.metric("streams_open") == 2)

    def figures():
        return [line for line in relay.get("/metrics")[1].splitlines() if not line.startswith("#")]

    before, streams = figures(), streams_of(relay)
    assert upgrade(relay) == (2, 0)
    assert figures() == before and not is_dialled(up)
    assert [each["id"] for each in streams_of(relay)] == [1, 2]
    assert streams_of(relay)[0]["age_seconds"] > streams[0]["age_seconds"] < relay.status()["uptime_seconds"]
    relay.connect()
    wait_for(lambda: [each["id"] for each in streams_of(relay)] == [1, 2, 4])


def test_a_target_that_fails_its_check_gets_no_client_while_the_next_check_runs(managed, server):
    sick, other, relay = server().listen(), server().listen(), managed()
    route = relay.route(sick, health="tls", health_interval="1h")
    relay.write(route).start()
    sick.accept().close()
    relay.wait_log(f"target {sick.label} does not answer")
    relay.write({**route, "to": [sick.label, other.label]})
    with before_timer(2):  # a check's limit
        upgrade(relay)
        sick.accept(), other.accept()  # their checks, which get no answer yet
        assert served_by(relay, [sick, other]) == 1


def test_it_applies_what_a_reload_refuses_and_keeps_the_streams_of_what_is_gone(managed, echo):
    old, new, relay = echo(b"a"), echo(b"b"), managed()
    gone = (relay.host, free_port(relay.host))
    relay.write(relay.route(old), relay.route(old, ports=gone[1])).start()
    with connect(gone) as on_removed_port:
        clients = [relay.connect(), on_removed_port]
        assert [greeting(each) for each in clients] == [b"a", b"a"]
        old_metrics, relay.metrics = relay.metrics, (relay.host, free_port(relay.host))
        relay.write(relay.route(new), splice=False)
        assert "apply it with `towline upgrade`" in relay.try_reload().stderr
        assert [upgrade(relay) for _ in range(2)] == [(2, 0)] * 2
        relay.wait_log("listening: copy pump")
        assert all(map(echoes, clients)) and greeting(relay.connect()) == b"b"
        assert relay.metric("streams_open") == 3
        shown = [(port["removed"], target["target"], target["removed"], target["streams"])
                 for port in relay.status()["routes"] for target in port["targets"]]
        assert shown == [(False, new.label, False, 1), (False, old.label, True, 1), (True, old.label, True, 1)]
    for address in (gone, old_metrics):
        with pytest.raises(ConnectionRefusedError):
            connect(address)


def test_a_port_moves_to_every_address_and_back_with_the_clients_in_its_queue(own_network, managed, echo):
    target, relay = echo(), managed()
    relay.write(relay.route(target), max_connections=1).start()
    assert greeting(client := relay.connect()) == b"a"
    queued = relay.connect()
    relay.write(relay.route(target, bind="0.0.0.0"), max_connections=3)
    assert upgrade(relay) == (1, 0) and echoes(client) and greeting(queued) == b"a"
    elsewhere = "127.0.0.1", relay.address[1]
    with connect(elsewhere) as other:
        assert greeting(other) == b"a"
        with connect(elsewhere) as shut_out:
            queued = relay.connect()
            relay.write(relay.route(target))
            assert upgrade(relay) == (3, 0) and echoes(other) and greeting(queued) == b"a"
            assert read_to_end(shut_out) == (b"", "fin")


def test_a_held_client_keeps_its_target_when_the_routes_change_their_names(managed, server):
    late, other, relay = server(), server().listen(), managed()
    beside = relay.route(other, bind=fresh_address(), probe=False)
    relay.write(relay.route(late, name="old", hold="60s"), {**beside, "name": "new"}).start()
    send_and_end(relay.connect(), HELLO)
    wait_for(lambda: streams_of(relay))
    relay.write({**beside, "name": "old"}, relay.route(late, name="new", hold="60s"))
    assert upgrade(relay) == (1, 0)
    assert read_to_end(late.listen().accept()) == (HELLO, "fin")


def test_names_that_no_longer_resolve_keep_their_addresses(own_network, gateway, server, tmp_path):
    names, outside = Resolver(tmp_path), gateway("--no-probe").start()
    listener = server(outside.listen_address[0]).listen()
    names.point(listener.host)
    token = outside.invite(via=("controller", outside.listen_address[1]))
    agent = outside.agent(f"--token={token}", f"controller:{listener.port}", "--no-probe", prefix=names.prefix)
    stream = outside.connect(), listener.accept()
    assert_round_trip(*stream)
    names.point()
    assert upgrade(agent) == (1, 0)
    assert_round_trip(*stream)
    assert_round_trip(outside.connect(), listener.accept())


@pytest.mark.parametrize("end", ["gateway", "agent"])
def test_a_client_without_a_hold_waits_for_the_login_after_an_upgrade(gateway, echo, end):
    outside = gateway("--hold=0s").start()
    agent = outside.join(flags=[echo().label])
    upgrades = background(lambda: [upgrade(agent if end == "agent" else outside) for _ in range(10)])
    while not upgrades.done():
        with contextlib.ExitStack() as batch:
            clients = [batch.enter_context(connect(outside.address)) for _ in range(50)]
            assert {greeting(each) for each in clients} == {b"a"}
    assert upgrades.result()


def test_a_client_goes_to_another_agent_when_its_own_does_not_return_from_an_upgrade(gateway, server, echo):
    outside = gateway("--hold=60s", "--resume=600s").start()
    agent = outside.join(flags=[server().swallow().label, "--no-probe"])
    client = outside.connect()
    wait_for(lambda: streams_of(agent))
    with outside.frozen():
        upgrade(agent)
        agent.kill()
    outside.join(name="other", flags=[echo().label])
    assert greeting(client) == b"a"


def test_an_agent_that_does_not_return_was_last_seen_at_the_gateways_upgrade(tunnel, server):
    def last_seen():
        return json.loads(pair.gateway.command("agents", "--json").stdout)["agents"][0]["last_seen"]

    pair = tunnel(server().listen())
    wait_for((pair.gateway.state / "seen.json").exists, "the login to be written down")
    first = last_seen()
    later = wait_for(lambda: (now := last_seen()) > first and now)
    with pair.agent.frozen():
        upgrade(pair.gateway)
        assert last_seen() >= later


def test_the_watchdog_is_fed_at_once_after_an_upgrade(forward, server, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name := f"{tmp_path}/notify")
        manager.settimeout(PATIENCE)
        relay = forward(server(), env={**os.environ, "NOTIFY_SOCKET": name, "WATCHDOG_USEC": str(3600 * 10 ** 6)})
        for _ in range(2):
            assert {manager.recv(100), manager.recv(100)} == {b"READY=1", b"WATCHDOG=1"}
            upgrade(relay)


def test_an_agent_offers_another_port_after_an_upgrade(gateway, start, server, tmp_path):
    listener, extra = server().listen(), free_port("127.0.0.1")
    outside = gateway("-p", extra, "--no-probe").start()
    (tmp_path / "token").write_text(outside.invite())
    file, text = tmp_path / "agent.toml", "[[agent]]\ntoken_file = 'token'\nprobe = false\nto = '%s'\nports = %s\n"
    file.write_text(text % (listener.host, f"['{outside.address[1]}:{listener.port}']"))
    agent = start("run", file, "--state-dir", tmp_path / "agent")
    stream = outside.connect(), listener.accept()
    assert_round_trip(*stream)
    file.write_text(text % (listener.host, f"['{outside.address[1]}:{listener.port}', '{extra}:{listener.port}']"))
    assert upgrade(agent) == (1, 0)
    with connect((outside.address[0], extra)) as client:
        assert_round_trip(client, listener.accept())
    assert_round_trip(*stream)


def test_sigusr2_upgrades_and_no_signal_around_it_is_lost_or_fatal(forward, server):
    listener = server().listen()
    relay = forward(listener, "--drain=0s")
    stream = relay.connect(), listener.accept()

    def signalled_through(count):
        for number in (signal.SIGUSR2, signal.SIGHUP):
            relay.process.send_signal(number)
        return relay.process.poll() is not None or relay.log.count("1 stream carried") >= count

    assert_round_trip(*stream)
    wait_for(lambda: signalled_through(10), "ten upgrades")
    assert_round_trip(*stream)
    relay.process.send_signal(signal.SIGUSR2)
    relay.process.send_signal(signal.SIGTERM)
    assert relay.wait() == 0


def test_status_is_answered_through_upgrades(managed, server):
    listener, relay = server().listen(), managed()
    relay.write(relay.route(listener, probe=False)).start()
    asking = background(lambda: [relay.status()["pid"] for _ in range(5)])
    wait_for(lambda: upgrade(relay) and asking.done())
    assert asking.result() == [relay.pid] * 5 and served_by(relay, [listener]) == 0
