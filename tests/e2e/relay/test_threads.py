"""Bulk streams move to pump threads and back, and nothing else about them changes."""

import collections
import contextlib
import hashlib
import json
import os
import re
import resource
import socket
import threading
import time
from pathlib import Path

import pytest
from support.middlebox import Middlebox
from support.ptrace import stopped
from support.sockets import (MIB, PATIENCE, assert_round_trip, background, free_port, random_bytes, read_to_end, reset,
                             transfer, wait_for)
from support.timers import before_timer
from support.towline import SANITIZED, run
from support.tunnel import Tunnel
from support.upgrades import upgrade

pytestmark = pytest.mark.linux
BLOCK = random_bytes(MIB // 4 + 1)
TUNNELS = {"encrypted": ["--encrypt=always"], "bare": ["--encrypt=never"]}


def pump_threads(process):
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # another kind of thread has just ended
        return [int(task.name) for task in tasks if (task / "comm").read_text() == "towline-pump\n"]
    return pump_threads(process)


def offloaded(process):
    """How many streams are on pump threads. Only their sockets are in two epoll sets."""
    watched = collections.Counter()
    for info in Path(f"/proc/{process.pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            watched.update(re.findall(r"^tfd:.* (ino:\w+)", info.read_text(), re.MULTILINE))
    sockets = {f"ino:{int(link[8:-1]):x}" for link in process.sockets()}
    return sum(watched[each] > 1 for each in sockets) // 2


def processes_of(relay):
    return [relay.gateway, relay.agent] if isinstance(relay, Tunnel) else [relay]


def wait_offloaded(relay):
    for process in processes_of(relay):
        wait_for(lambda: offloaded(process), "a stream on a pump thread")


class Bulk:
    """Sends from one end to the other until finish()."""

    def __init__(self, source, sink):
        self._source, self._sink, self._done = source, sink, threading.Event()
        self.sent = self.received = 0
        self._jobs = [background(self._send), background(self._receive)]

    def _send(self):
        digest = hashlib.sha256()
        while not self._done.is_set():
            self._source.sendall(BLOCK)
            digest.update(BLOCK)
            self.sent += len(BLOCK)
        self._source.shutdown(socket.SHUT_WR)
        return digest.digest()

    def _receive(self):
        digest = hashlib.sha256()
        while data := self._sink.recv(MIB):
            digest.update(data)
            self.received += len(data)
        return digest.digest()

    def finish(self):
        self._done.set()
        sent, received = [job.result(PATIENCE) for job in self._jobs]
        assert sent == received

    def failures(self):
        return [type(job.exception(PATIENCE)) for job in self._jobs]


@pytest.fixture(params=["splice", "copy", *TUNNELS])
def relay_with(request, forward, tunnel, server):
    """A relay with these flags, and a function that opens a stream through it."""
    def relay_with(*flags):
        listener = server().listen()
        if request.param in TUNNELS:
            relay = tunnel(listener, *TUNNELS[request.param], *flags)
        else:
            relay = forward(listener, *["--no-splice"] * (request.param == "copy"), *flags)
        return relay, lambda: (relay.connect(), listener.accept())

    return relay_with


def send_until_offloaded(relay, source, sink):
    for process in processes_of(relay):
        wait_for(lambda: transfer(source, sink, BLOCK * 8) or offloaded(process), "a stream on a pump thread")


def test_bulk_moves_to_a_thread_of_lower_priority_and_comes_back_when_it_turns_small(relay_with):
    relay, open_stream = relay_with()
    client, target = open_stream()
    assert_round_trip(client, target)
    assert [pump_threads(process) for process in processes_of(relay)] in ([[]], [[], []])
    for source, sink in ((client, target), (target, client)):
        send_until_offloaded(relay, source, sink)
        for process in processes_of(relay):
            wait_for(lambda: assert_round_trip(client, target) or not offloaded(process), "the stream to come back")
    for process in processes_of(relay):
        nice = [os.getpriority(os.PRIO_PROCESS, each) for each in (process.pid, pump_threads(process)[0])]
        assert nice[1] == min(nice[0] + 5, 19)
        policies = [os.sched_getscheduler(each) for each in (process.pid, pump_threads(process)[0])]
        assert policies == [os.SCHED_OTHER, os.SCHED_BATCH]


def test_a_scheduling_policy_that_the_user_chose_stays(forward, server):
    listener = server().listen()
    # Beside busy tests an idle process hardly runs. So it gets the policy only after its start, and has a session of
    # its own, which Linux gives its own share of the cores.
    relay = forward(listener, start_new_session=True)
    os.sched_setscheduler(relay.pid, os.SCHED_IDLE, os.sched_param(0))
    send_until_offloaded(relay, relay.connect(), listener.accept())
    assert {os.sched_getscheduler(each) for each in pump_threads(relay)} == {os.SCHED_IDLE}


def test_each_direction_ends_on_its_own_and_every_byte_is_counted(relay_with):
    relay, open_stream = relay_with()
    client, target = open_stream()
    up, down = Bulk(client, target), Bulk(target, client)
    wait_offloaded(relay)
    up.finish()
    wait_offloaded(relay)
    down.finish()
    line = relay.stream_line()
    assert (line["end"], int(line["to_target"]), int(line["to_client"])) == ("clean", up.sent, down.sent)


def test_a_reset_on_a_pump_thread_is_passed_on(relay_with):
    relay, open_stream = relay_with()
    client, target = open_stream()
    send_until_offloaded(relay, client, target)
    reset(client)
    assert read_to_end(target) == (b"", "reset")


def test_streams_lists_and_close_resets_a_stream_on_a_pump_thread(relay_with):
    relay, open_stream = relay_with()
    client, target = open_stream()
    bulk = Bulk(target, client)
    for process in processes_of(relay) * 3:
        wait_offloaded(relay)
        before = bulk.received
        listed, = json.loads(run("streams", "--json", "--name", process.pid).stdout)["streams"]
        assert before <= listed["bytes"]["to_client"] <= bulk.sent + len(BLOCK)
    wait_offloaded(relay)
    assert run("close", listed["id"], "--name", process.pid).returncode == 0
    assert set(bulk.failures()) <= {ConnectionResetError, BrokenPipeError}


def test_the_main_loop_does_not_wait_for_a_pump_thread(managed, server):
    listener, relay = server().listen(), managed()
    relay.write(relay.route(listener, probe=False), threads=2).start()
    bulk = Bulk(relay.connect(), listener.accept())
    wait_offloaded(relay)
    with stopped(pump_threads(relay)[0], lambda: offloaded(relay)):
        assert relay.metric("streams_open") == 1 and relay.get("/readyz") and relay.status()["pid"] == relay.pid
        relay.reload()
        upgrading = background(upgrade, relay)
        for _ in range(100):
            assert_round_trip(relay.connect(), listener.accept())
        assert not upgrading.done()
    assert upgrading.result(PATIENCE) == (101, 0)
    bulk.finish()


@pytest.mark.parametrize("end", ["gateway", "agent"])
@pytest.mark.parametrize("kind", TUNNELS)
def test_a_tunnel_logs_in_again_without_waiting_for_a_pump_thread(gateway, server, cleanup, kind, end):
    listener, outside = server().listen(), gateway(*TUNNELS[kind], "--threads=2").start()
    path = cleanup.enter_context(contextlib.closing(Middlebox(outside.listen_address)))
    relay = Tunnel(outside, outside.join(listener, via=path.address, flags=["--threads=2"]))
    bulk, process = Bulk(relay.connect(), listener.accept()), getattr(relay, end)
    wait_offloaded(relay)
    with stopped(pump_threads(process)[0], lambda: offloaded(process)):
        path.cut()
        relay.agent.wait_log("connected as", 2)
        assert_round_trip(relay.connect(), listener.accept())
    bulk.finish()


def test_an_upgrade_carries_streams_that_are_on_pump_threads(relay_with):
    relay, open_stream = relay_with()
    ends = [open_stream() for _ in range(2)]
    loads = [Bulk(*ends[0]), Bulk(*reversed(ends[1]))]
    for process in processes_of(relay) * 2:
        wait_offloaded(relay)
        assert upgrade(process) == (2, 0)
    wait_offloaded(relay)
    for each in loads:
        each.finish()


def test_the_idle_timeout_counts_from_the_last_byte_on_a_pump_thread(relay_with):
    relay, open_stream = relay_with("--idle-timeout=2s")
    client, target = open_stream()
    accepted = time.monotonic()

    def sends_past_the_timeout():
        """The time of this send, if it is on a pump thread and later than a timeout from the accept."""
        began = time.monotonic()
        with before_timer(0.9):  # two in a row are within the timeout
            transfer(client, target, BLOCK * 2)
            return began > accepted + 2.5 and all(map(offloaded, processes_of(relay))) and began

    last_sent = wait_for(sends_past_the_timeout, "a stream on a pump thread")
    assert read_to_end(target) == (b"", "reset")
    assert time.monotonic() - last_sent > 1.9  # towline's clock is coarser
    assert relay.stream_line()["end"] == "idle timeout"


def test_a_stop_cuts_a_stream_that_is_on_a_pump_thread(relay_with):
    relay, open_stream = relay_with("--drain=0s")
    bulk = Bulk(*reversed(open_stream()))
    wait_offloaded(relay)
    relay.interrupt()
    assert relay.wait() == 0
    assert set(bulk.failures()) <= {ConnectionResetError, BrokenPipeError}


def test_a_reload_that_removes_the_route_leaves_its_bulk_stream_alone(managed, server):
    listener, relay = server().listen(), managed()
    relay.write(relay.route(listener, probe=False)).start()
    bulk = Bulk(relay.connect(), listener.accept())
    wait_offloaded(relay)
    relay.write(relay.route(server(), ports=free_port(relay.host), probe=False)).reload()
    wait_offloaded(relay)
    bulk.finish()


def test_a_reload_whose_allow_shuts_out_a_bulk_stream_resets_it(managed, server):
    listener, relay = server().listen(), managed()
    relay.write(route := relay.route(listener, probe=False)).start()
    bulk = Bulk(relay.connect(), listener.accept())
    wait_offloaded(relay)
    assert "reset 1 stream that" in relay.write({**route, "allow": "192.0.2.1"}).try_reload().stdout
    assert set(bulk.failures()) <= {ConnectionResetError, BrokenPipeError}
    wait_for(lambda: relay.metric("streams_open") == 0, "the stream to be closed")


@pytest.mark.parametrize("kind", TUNNELS)
def test_streams_on_pump_threads_outlive_their_links(gateway, server, cleanup, kind):
    listener, outside = server().listen(), gateway(*TUNNELS[kind]).start()
    path = cleanup.enter_context(contextlib.closing(Middlebox(outside.listen_address)))
    relay = Tunnel(outside, outside.join(listener, via=path.address))
    client, target = relay.connect(), listener.accept()
    loads = [Bulk(client, target), Bulk(target, client)]
    for cut in (lambda: path.links[-1].cut(), path.cut):
        wait_offloaded(relay)
        links = outside.log.count("goes on over a new link")
        cut()
        outside.wait_log("goes on over a new link", links + 1)
    wait_offloaded(relay)
    for each in loads:
        each.finish()


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_threads_is_the_limit(forward, server, threads):
    listener = server().listen()
    relay = forward(listener, "--threads", threads)
    loads = [Bulk(relay.connect(), listener.accept()) for _ in range(4)]
    wait_for(lambda: min(each.received for each in loads) > 32 * MIB and len(pump_threads(relay)) >= threads - 1)
    for each in loads:
        each.finish()
    assert len(pump_threads(relay)) == threads - 1


@pytest.mark.skipif(SANITIZED, reason="a sanitizer ends a process that runs out of memory")
def test_without_memory_for_a_thread_bulk_stays_on_the_main_loop(forward, server):
    listener = server().listen()
    relay = forward(listener, prefix=["prlimit", f"--stack={64 * MIB}"])
    size = int(re.search(r"VmSize:\s+(\d+)", Path(f"/proc/{relay.pid}/status").read_text())[1]) * 1024
    resource.prlimit(relay.pid, resource.RLIMIT_AS, (size + 16 * MIB, resource.RLIM_INFINITY))
    bulk = Bulk(relay.connect(), listener.accept())
    relay.wait_log("cannot start a thread for bulk streams.*set threads to 1")
    bulk.finish()
    assert pump_threads(relay) == [] and relay.log.count("cannot start a thread") == 1
