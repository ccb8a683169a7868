"""A stalled stream is cheap, and no limit kills the relay or makes it spin."""

import fcntl
import os
import random
import re
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import towline
from support.needs import need, need_programs
from support.sandbox import without_splice
from support.sockets import (MIB, PATIENCE, assert_round_trip, background, fill, is_dialled, random_bytes, read_exactly,
                             read_to_end, reset, same, transfer, wait_for)
from support.timers import before_timer
from support.udp import exchange


def descriptor_limit(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def echo_once(listener, count):
    for _ in range(count):
        with listener.accept() as target:
            target.sendall(read_exactly(target, 4))


def ask(client):
    client.sendall(b"ping")
    with client:
        return read_to_end(client)


@pytest.mark.tunnelled
def test_a_stalled_stream_sleeps_delays_no_other_and_loses_nothing(relay_to, server):
    listener = server().listen()
    relay = relay_to(listener)
    client, target = relay.connect(), listener.accept()
    queued = fill(client)
    relay.wait_asleep()
    transfer(relay.connect(), listener.accept(), random_bytes(8 * MIB))
    transfer(target, client, random_bytes(MIB))
    assert same(read_exactly(target, len(queued)), queued)


@pytest.mark.linux
def test_an_idle_stream_holds_two_descriptors_and_a_closed_one_none(relay_to, server):
    listener = server().listen()
    relay = relay_to(listener)
    idle, pipes = relay.sockets(), relay.descriptors("pipe")
    streams = [(relay.connect(), listener.accept()) for _ in range(50)]
    for client, target in streams:
        transfer(client, target, random_bytes(MIB))
    wait_for(lambda: len(relay.sockets() - idle) == 100, "two sockets for each stream")
    assert relay.descriptors("pipe") <= pipes + 2 * 16
    for number, (client, target) in enumerate(streams):
        (reset if number % 2 else type(client).close)(client)
        target.close()
    wait_for(lambda: relay.sockets() <= idle, "the sockets to be closed")


@pytest.mark.linux
def test_stalled_streams_that_hold_every_pipe_leave_the_others_to_be_copied(forward, server):
    listener = server().listen()
    relay = forward(listener, preexec_fn=descriptor_limit(100, 100))
    stalled = [(relay.connect(), listener.accept()) for _ in range(4)]
    queued = [fill(client) for client, _ in stalled]
    transfer(relay.connect(), listener.accept(), random_bytes(8 * MIB))
    relay.wait_log(r"copying instead of splicing: slow readers hold all \d pipes")
    for (_, target), data in zip(stalled, queued):
        assert same(read_exactly(target, len(data)), data)


@pytest.mark.linux
def test_an_unprivileged_user_with_no_pipe_quota_left_is_copied_for(root, forward, server, cleanup, monkeypatch):
    need_programs("setpriv")
    with open("/proc/sys/fs/pipe-user-pages-soft") as quota:
        need(int(quota.read()) > 0, "needs a pipe quota")
    public = cleanup.enter_context(tempfile.TemporaryDirectory())
    os.chmod(public, 0o555)
    monkeypatch.setattr(towline, "COMMAND", [shutil.copy(towline.BINARY, public)])
    user = random.SystemRandom().randrange(50000, 60000)
    as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    hog = f"""
import fcntl, os, sys
for size in (1 << 20, 1 << 16):
    try:
        while True:
            read_end, write_end = os.pipe()
            os.close(read_end)
            fcntl.fcntl(write_end, {fcntl.F_SETPIPE_SZ}, size)
    except PermissionError:
        pass
print("full", flush=True)
sys.stdin.read()
"""
    with subprocess.Popen([*as_user, "/usr/bin/python3", "-c", hog], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as other_program:
        assert other_program.stdout.readline() == b"full\n"
        listener = server().listen()
        relay = forward(listener, prefix=as_user, cwd=public)
        with relay.connect() as client, listener.accept() as target:
            transfer(client, target, random_bytes(16 * MIB))
        assert relay.stream_line()["spliced"] == "0"
        relay.wait_log("copying instead of splicing: .*fs.pipe-user-pages-soft")

    def spliced():
        with relay.connect() as client, listener.accept() as target:
            transfer(client, target, random_bytes(MIB))
        return relay.stream_line()["spliced"] != "0"

    wait_for(spliced, "splicing to resume")


@pytest.mark.linux
def test_a_sandbox_that_forbids_splice_gets_copying(forward, server):
    listener = server().listen()
    relay = forward(listener, preexec_fn=without_splice())
    with relay.connect() as client, listener.accept() as target:
        transfer(client, target, random_bytes(8 * MIB))
    assert (relay.stream_line()["spliced"], relay.stream_line()["end"]) == ("0", "clean")


def test_clients_past_max_connections_wait_for_a_place(forward, server):
    listener = server().listen()
    relay = forward(listener, "--max-connections", 2)
    streams = [(relay.connect(), listener.accept()) for _ in range(2)]
    waiting = relay.connect()
    relay.wait_log("all 2 connections are in use")
    relay.wait_asleep()
    assert not is_dialled(listener)
    for end in streams[0]:
        end.close()
    assert_round_trip(waiting, listener.accept())
    assert_round_trip(*streams[1])


@pytest.mark.linux
def test_the_soft_descriptor_limit_is_raised_and_caps_max_connections(forward, server):
    relay = forward(server(), "--max-connections", 5000, preexec_fn=descriptor_limit(64, 1000))
    assert resource.prlimit(relay.pid, resource.RLIMIT_NOFILE) == (1000, 1000)
    assert 400 < int(relay.wait_log(r"max_connections is lowered to (\d+)")[1]) < 500


@pytest.mark.linux
def test_a_crowd_far_past_the_descriptor_limit_is_served_in_turn(relay_to, server):
    late = server()
    relay = relay_to(late, preexec_fn=descriptor_limit(48, 48))
    clients = [relay.connect() for _ in range(100)]
    relay.wait_log("connections are in use")
    answers = [background(ask, client) for client in clients]
    echo_once(late.listen(), len(clients))
    assert [answer.result(PATIENCE) for answer in answers] == [(b"ping", "fin")] * len(clients)
    assert "too many open files" not in relay.log


@pytest.mark.linux
@pytest.mark.parametrize("spare, message", [(0, "cannot accept on port"), (1, "cannot dial")])
def test_running_out_of_descriptors_only_delays_a_client(own_network, relay_to, server, spare, message):
    listener = server().listen()
    relay = relay_to(listener)
    client, target = relay.connect(), listener.accept()
    assert_round_trip(client, target)
    limits = resource.prlimit(relay.pid, resource.RLIMIT_NOFILE)
    used = {int(name) for name in os.listdir(f"/proc/{relay.pid}/fd")}
    free = [number for number in range(100) if number not in used]
    resource.prlimit(relay.pid, resource.RLIMIT_NOFILE, (free[spare], limits[1]))
    waiting = relay.connect()
    relay.wait_log(f"{message} .*too many open files")
    relay.wait_asleep()
    transfer(client, target, random_bytes(4 * MIB))
    resource.prlimit(relay.pid, resource.RLIMIT_NOFILE, limits)
    assert_round_trip(waiting, listener.accept())
    assert "does not answer" not in relay.log


@pytest.mark.linux
@pytest.mark.skipif(towline.SANITIZED, reason="a sanitizer ends a process that runs out of memory")
def test_the_first_datagrams_are_relayed_when_no_memory_is_left_for_a_batch(own_network, start, udp):
    target = udp()
    relay = start("forward", target.label, "--bind", "127.0.0.1", "-p", "53/udp")
    size = int(re.search(r"VmSize:\s+(\d+)", Path(f"/proc/{relay.pid}/status").read_text())[1]) * 1024
    resource.prlimit(relay.pid, resource.RLIMIT_AS, (size + MIB, resource.RLIM_INFINITY))
    client, burst = udp(to=("127.0.0.1", 53)), [b"%d" % number for number in range(20)]
    exchange(client, target, random_bytes(60_000))
    for limit in (size + MIB, resource.RLIM_INFINITY):
        resource.prlimit(relay.pid, resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
        with relay.frozen():
            for each in burst:
                client.send(each)
        assert [target.take()[0] for _ in burst] == burst


@pytest.mark.parametrize("talks, end", [(True, "reset"), (False, "fin")])
@pytest.mark.tunnelled
def test_an_idle_timeout_ends_a_quiet_stream_and_spares_a_busy_one(relay_to, server, talks, end):
    listener = server().listen()
    relay = relay_to(listener, "--idle-timeout", "2s")

    def timed_out():
        with before_timer(0.9):  # two in a row are within the timeout
            assert_round_trip(*busy)
            return "idle timeout\"" in relay.log

    with before_timer(0.9):
        busy = relay.connect(), listener.accept()
        client, target = relay.connect(), listener.accept()
        if talks:
            assert_round_trip(client, target)
    wait_for(timed_out, "the timeout")
    with before_timer(0.9):
        assert read_to_end(client) == (b"", end)
        assert read_to_end(target) == (b"", "reset")
        assert int(relay.stream_line()["ms"]) >= 2000
        assert_round_trip(*busy)
