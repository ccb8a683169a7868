"""What only a tunnel does: streams outlive links, are encrypted once, and find an agent."""

import contextlib
import itertools
import resource
import socket

import pytest
from support.middlebox import Middlebox
from support.timers import before_timer
from support.towline import native
from support.tunnel import make_busy, open_stream
from support.sockets import (MIB, PATIENCE, assert_round_trip, background, client_hello, fill, is_dialled, random_bytes,
                             read_exactly, read_to_end, reset, same, send_and_end, served_by, transfer, wait_for,
                             was_reset)

HELLO = client_hello()


@pytest.fixture
def behind(gateway, server, cleanup):
    """A gateway, the path to it, and the target of its agent."""
    def behind(*flags, agent_flags=()):
        outside, target = gateway(*flags).start(), server().listen()
        path = cleanup.enter_context(contextlib.closing(Middlebox(outside.listen_address)))
        outside.joined = outside.join(target, via=path.address, flags=agent_flags)
        return outside, path, target

    return behind


@pytest.mark.parametrize("start_bytes", [HELLO, b"plain"], ids=["tls", "plain"])
def test_bulk_in_both_directions_survives_links_that_are_cut_again_and_again(behind, start_bytes):
    outside, path, listener = behind()
    client, target = open_stream(outside, listener, start_bytes)
    up, down = random_bytes(24 * MIB, 1), random_bytes(24 * MIB, 2)
    for sock, data in ((client, up), (target, down)):
        background(send_and_end, sock, data)
    for at in range(0, len(up), 8 * MIB):
        path.cut()
        assert same(read_exactly(target, 8 * MIB), up[at:at + 8 * MIB])
        assert same(read_exactly(client, 8 * MIB), down[at:at + 8 * MIB])
    assert read_to_end(client) == read_to_end(target) == (b"", "fin")
    outside.wait_log("goes on over a new link")
    assert outside.stream_line()["end"] == "clean"


@pytest.mark.linux
@pytest.mark.parametrize("flags", [[], ["--no-splice"]], ids=["splice", "copy"])
def test_a_resumable_stream_is_spliced_where_it_enters_the_tunnel_and_outlives_its_link(behind, flags):
    outside, path, listener = behind(*flags)
    client, target = open_stream(outside, listener, HELLO)
    make_busy(outside, client, target)  # Only a link of the stream's own is spliced to.
    data = random_bytes(64 * MIB)
    background(send_and_end, client, data)
    for at in range(0, len(data), 16 * MIB):
        assert same(read_exactly(target, 16 * MIB), data[at:at + 16 * MIB])
        path.cut()
    target.close()
    line = outside.stream_line()
    assert line["end"] == "clean" and (int(line["spliced"]) > MIB) == (not flags)


@pytest.mark.linux
def test_stalled_streams_leave_the_pipes_to_others_and_can_still_resume(behind):
    outside, path, listener = behind("--resume-window", "1MiB")
    stalled = [open_stream(outside, listener, HELLO) for _ in range(8)]
    queued = [filling.result(PATIENCE) for filling in [background(fill, client) for client, _ in stalled]]
    count = itertools.count(1)

    def another_is_spliced():
        client, target = open_stream(outside, listener, HELLO)
        with client, target:
            transfer(client, target, random_bytes(4 * MIB))
        return int(outside.stream_line(next(count))["spliced"]) > 0

    wait_for(another_is_spliced)
    path.cut()
    for (_, target), data in zip(stalled, queued):
        assert same(read_exactly(target, len(data)), data)


@pytest.mark.parametrize("busy", [False, True], ids=["shared link", "own link"])
@pytest.mark.parametrize("end, seen", [(socket.socket.close, "fin"), (reset, "reset")])
def test_an_end_during_an_outage_arrives_behind_its_bytes(behind, end, seen, busy):
    outside, path, listener = behind()
    client, target = open_stream(outside, listener)
    if busy:
        make_busy(outside, client, target)
    path.open = False
    path.cut()
    outside.joined.wait_log("cannot connect")
    target.sendall(b"last words")
    end(target)
    outside.joined.wait_asleep()
    path.open = True
    assert read_to_end(client) == (b"last words", seen)


def test_a_silent_data_link_is_replaced_while_the_control_link_lives(behind):
    outside, path, listener = behind()
    client, target = open_stream(outside, listener)
    make_busy(outside, client, target)
    path.silence_data_links()
    assert_round_trip(client, target)
    outside.wait_log("goes on over the shared link")
    assert "lost the control link" not in outside.log + outside.joined.log


def test_quiet_streams_share_the_control_link_and_a_busy_one_has_its_own_until_it_turns_quiet(behind):
    outside, path, listener = behind()
    streams = [open_stream(outside, listener, start) for start in (HELLO, b"plain") * 10]
    assert len(path.links) == 1 and HELLO[11:43] not in path.links[0].down
    make_busy(outside, *streams[0])
    outside.wait_log("has turned quiet, and goes on over the shared link")
    wait_for(lambda: all(sock.fileno() < 0 for link in path.links[1:] for sock in link.sockets), "its link to close")
    for stream in streams:
        assert_round_trip(*stream)


def test_where_no_further_link_gets_through_bulk_and_a_stalled_stream_share_the_control_link(behind):
    outside, path, listener = behind()
    path.open = False
    client, target = open_stream(outside, listener)
    queued = fill(client)
    transfer(*open_stream(outside, listener, HELLO), random_bytes(8 * MIB))
    assert same(read_exactly(target, len(queued)), queued)
    assert len(path.links) == 1 and 0 < path.refused < 150


def test_a_very_slow_path_takes_one_login(gateway, server, cleanup):
    outside, listener = gateway().start(), server().listen()
    path = cleanup.enter_context(contextlib.closing(Middlebox(outside.listen_address)))
    path.delay = 0.45
    outside.join(listener, via=path.address)
    open_stream(outside, listener, HELLO)
    assert outside.log.count("connected from") == 1 and "lost" not in outside.log


def test_a_firewall_that_insists_on_tls_gets_it_and_is_not_hammered(gateway, server, cleanup):
    outside, listener = gateway().start(), server().listen()
    path = cleanup.enter_context(contextlib.closing(Middlebox(outside.listen_address)))
    path.only_tls = True
    outside.join(listener, via=path.address)
    make_busy(outside, *open_stream(outside, listener, HELLO))
    outside.wait_log("unencrypted links do not get through.*set encrypt to always")
    assert 0 < path.refused < 150


@pytest.mark.parametrize("resume, cause", [("1s", "no link for too long"), ("0s", "resume is off")])
@pytest.mark.parametrize("busy", [False, True], ids=["shared link", "own link"])
def test_past_resume_both_ends_are_reset(behind, resume, cause, busy):
    outside, path, listener = behind("--resume", resume)
    client, target = open_stream(outside, listener)
    if busy:
        make_busy(outside, client, target)
    path.open = False
    path.cut()
    assert read_to_end(client) == read_to_end(target) == (b"", "reset")
    outside.wait_log(f"reset a stream: .*{cause}")


def test_a_stalled_stream_keeps_its_copy_while_others_want_the_memory(behind):
    outside, path, listener = behind("--resume-memory", "1MiB", "--resume-window", "1MiB")
    lively = open_stream(outside, listener)
    client, target = open_stream(outside, listener)
    make_busy(outside, client, target)
    queued = fill(client)
    transfer(*lively, random_bytes(8 * MIB))
    path.cut()
    assert_round_trip(*lively)
    assert same(read_exactly(target, len(queued)), queued)


@pytest.mark.parametrize("mode, demand, start_bytes, bare", [
    ("auto", None, HELLO, True), ("auto", None, b"GET /", False), ("auto", None, b"", False),
    ("auto", None, HELLO[:9] + bytes(len(HELLO) - 9), False), ("always", None, HELLO, False),
    ("auto", "always", HELLO, False), ("never", None, b"GET /", True), ("never", "auto", b"GET /", False)],
    ids=["tls", "plain", "target first", "false hello", "always", "agent demands", "never", "agent objects"])
def test_what_a_capture_of_the_links_shows_before_and_after_a_resumption(behind, mode, demand, start_bytes, bare):
    outside, path, listener = behind("--encrypt", mode, agent_flags=["--encrypt", demand] if demand else [])
    client = outside.connect()
    client.sendall(start_bytes)
    target = listener.accept()
    read_exactly(target, len(start_bytes))
    transfer(target, client, b"banner")
    if not start_bytes:
        transfer(client, target, HELLO)
    for seed in (1, 2):
        with before_timer(1):  # then the stream takes an encrypted link
            make_busy(outside, client, target)
        up, down = random_bytes(1000, seed), random_bytes(1000, -seed - 2)
        transfer(client, target, up)
        transfer(target, client, down)
        assert any(up[100:132] in link.down for link in path.links) == bare
        assert any(down[100:132] in link.up for link in path.links) == bare
        if "always" in (mode, demand):
            assert {bytes(link.up[:1]) for link in path.links} <= {b"\x16", b""}
        path.cut()


def test_clients_are_held_until_an_agent_comes_and_told_about_in_the_log(gateway, server):
    outside, listener = gateway("--hold", "1h").start(), server().listen()
    client = outside.connect()
    client.sendall(b"early")
    outside.agent("--token", outside.invite(), listener.label)
    wait_for(lambda: listener.accept().recv(5) == b"early", "the client's bytes")
    impatient = gateway("--hold", "0s").start()
    assert read_to_end(impatient.connect()) == (b"", "fin")
    impatient.wait_log("gave up on .*no agent is connected")


def test_agents_take_turns_and_one_whose_target_is_down_is_passed_over_unseen(gateway, server):
    outside = gateway("--hold", "0s").start()
    targets = [server().listen() for _ in range(3)]
    agents = [outside.join(target, name=f"agent{number}") for number, target in enumerate(targets)]
    assert sorted(served_by(outside, targets) for _ in range(6)) == [0, 0, 1, 1, 2, 2]
    targets[0].socket.close()
    agents[1].close()
    outside.wait_log("agent agent1: disconnected")
    for _ in range(4):
        open_stream(outside, targets[2], b"POST /once")
        assert not is_dialled(targets[2])


def test_one_agent_serves_two_gateways_and_outlasts_either(gateway, server, start, tmp_path):
    first, second, listener = gateway().start(), gateway().start(), server().listen()
    sections = []
    for number, outside in enumerate((first, second)):
        (tmp_path / f"{number}.token").write_text(outside.invite())
        sections.append(f'[[agent]]\ntoken_file = "{number}.token"\nto = "{listener.label}"\n'
                        f'ports = {outside.address[1]}\n')
    (tmp_path / "agent.toml").write_text("".join(sections))
    start("run", native(tmp_path / "agent.toml"), "--state-dir", native(tmp_path / "state"))
    listener.accept()
    lost, kept = open_stream(first, listener), open_stream(second, listener)
    for _ in "12":
        first.interrupt()
        first.wait_log("stopping: ")
    assert read_to_end(lost[0]) == read_to_end(lost[1]) == (b"", "reset")
    assert_round_trip(*kept)


def test_a_route_in_a_file_leads_to_the_agent_that_it_names(gateway, server, start, tmp_path):
    outside, targets = gateway(), [server().listen(), server().listen()]
    (tmp_path / "gateway.toml").write_text(
        '[gateway]\nlisten = "%s:%d"\n[[route]]\nto = "Agent:Lab"\nbind = "%s"\nports = %d\n'
        % (*outside.listen_address, *outside.address))
    outside.process = start("run", native(tmp_path / "gateway.toml"), "--state-dir", native(outside.state))
    outside.process.address = outside.address
    outside.join(targets[0], name="office")
    outside.join(targets[1], name="lab")
    assert [served_by(outside, targets) for _ in range(3)] == [1, 1, 1]
    outside.wait_log("admits private peers")
    outside.wait_log("but no route leads to it")


@pytest.mark.linux  # Wine keeps the sockets of a killed process open
@pytest.mark.parametrize("killed", ["gateway", "agent"])
def test_after_a_restart_the_old_streams_are_reset_and_new_ones_work(tunnel, server, killed):
    listener = server().listen()
    pair = tunnel(listener, "--resume", "1h")
    client, target = open_stream(pair, listener)
    getattr(pair, killed).kill()
    if killed == "gateway":
        pair.gateway.start()
    else:
        pair.gateway.agent(listener.label)
        listener.accept()
    assert read_to_end(client) == read_to_end(target) == (b"", "reset")
    open_stream(pair, listener)


def test_a_process_that_slept_keeps_its_streams(tunnel, server):
    listener = server().listen()
    pair = tunnel(listener)
    client, target = open_stream(pair, listener)
    with pair.agent.frozen():
        client.sendall(b"meanwhile")
        pair.gateway.wait_log("lost the control link: it has gone silent")
    assert read_exactly(target, 9) == b"meanwhile"
    assert "lost the control link" not in pair.agent.log


@pytest.mark.parametrize("stopped", ["gateway", "agent"])
def test_a_stop_waits_for_bytes_that_are_still_in_the_tunnel(behind, stopped):
    outside, path, listener = behind("--drain", "1h", agent_flags=["--drain", "1h"])
    client, target = open_stream(outside, listener)
    make_busy(outside, client, target)
    process, near, far = (outside, client, target) if stopped == "gateway" else (outside.joined, target, client)
    far.shutdown(socket.SHUT_WR)
    assert read_to_end(near) == (b"", "fin")
    path.silence_data_links()
    send_and_end(near, b"last words")
    process.stream_line()
    process.interrupt()
    assert read_to_end(far) == (b"last words", "fin")
    assert process.wait() == 0


def test_a_port_that_the_agent_does_not_offer_is_named_in_the_log(gateway, server, start, tmp_path):
    outside = gateway("--hold", "0s").start()
    start("agent", server().label, "-p", 1, "--token", outside.invite(), "--state-dir", native(tmp_path / "state"))
    outside.wait_log("it offers 1\\b")
    assert read_to_end(outside.connect()) == (b"", "fin")
    outside.wait_log(f"agent office does not offer port {outside.address[1]}")


@pytest.mark.linux
def test_closed_streams_leave_no_descriptor_and_a_crowd_is_served(tunnel, server):
    listener = server().listen()
    pair = tunnel(listener)
    clients = [pair.connect() for _ in range(150)]
    for number, client in enumerate(clients):
        client.sendall(HELLO if number % 2 else b"plain")
    for _ in clients:
        with listener.accept() as target:
            target.sendall(target.recv(5000)[:1])
    for number, client in enumerate(clients):
        assert read_to_end(client) == (b"\x16" if number % 2 else b"p", "fin") and not was_reset(client)
        client.close()
    for process in (pair.gateway, pair.agent):
        process.stream_line(len(clients))
        wait_for(lambda: process.descriptors("socket") <= 4 + (process is pair.gateway),  # its network marker
                 "all but the control link to be closed")


@pytest.mark.linux
@pytest.mark.parametrize("short", ["gateway", "agent"])
def test_a_crowd_far_past_either_ends_descriptor_limit_is_served_in_turn(gateway, server, short):
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))}
    outside, listener = gateway("--hold", "1h").start(**(limited if short == "gateway" else {})), server().listen()
    outside.join(listener, **(limited if short == "agent" else {}))
    clients = [outside.connect() for _ in range(80)]
    for number, client in enumerate(clients):
        send_and_end(client, b"%d" % number)
    for _ in clients:
        with listener.accept() as target:
            target.sendall(read_to_end(target)[0])
    assert [read_to_end(client) for client in clients] == [(b"%d" % number, "fin") for number in range(80)]
