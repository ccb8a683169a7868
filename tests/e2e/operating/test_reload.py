"""A reload changes where new clients go, and nothing else."""

import hashlib
import os
import pty
import signal
import threading

import pytest
from support.echo import echoes, greeting
from support.managed_relay import toml
from support.towline import WINDOWS, native, run
from support.sockets import MIB, background, connect, free_port, random_bytes, read_to_end, send_and_end, wait_for


@pytest.fixture
def running(managed, echo):
    """It leads to a target that says "a"."""
    relay = managed()
    relay.target = echo(b"a")
    return relay.write(relay.route(relay.target)).start()


def test_routes_are_added_moved_and_removed_while_streams_go_on(running, echo):
    old = running.connect()
    assert greeting(old) == b"a"
    added = (running.host, free_port(running.host))
    running.write(running.route(echo(b"b")), running.route(echo(b"c"), ports=added[1])).reload()
    assert greeting(running.connect()) == b"b"
    with connect(added) as other:
        assert greeting(other) == b"c"
        running.write(running.route(running.target)).reload()
        with pytest.raises(ConnectionRefusedError):
            connect(added)
        assert echoes(old) and echoes(other)
        assert [(route["removed"], route["streams"]["open"]) for route in running.status()["routes"]] == \
            [(False, 2), (True, 1)]


def test_reloads_under_load_lose_nothing(running, echo):
    """Under Wine, each reload takes a process of its own a long time to start."""
    reloads, targets, over = 10 if WINDOWS else 100, [echo(b"b"), running.target], threading.Event()
    running.wait_log("answers")

    def held():
        """Pipes and pump threads' loops stay for the next stream."""
        return [] if WINDOWS else [link for link in running.descriptor_links() if not link.startswith(("pipe", "anon"))]

    def one_stream(data):
        with connect(running.address) as client:
            sending = background(send_and_end, client, data)
            received, how = read_to_end(client)
            sending.result()
        assert how == "fin" and hashlib.sha256(received[1:]).digest() == hashlib.sha256(data).digest()
        return received[:1]

    def load(size):
        data, seen = random_bytes(size, size), set()
        while not over.is_set():
            seen.add(one_stream(data))
        return seen

    # The probe's socket closes just after its log line, so count only what is open both before and after a request.
    at_first = held()
    running.status()
    before = sum(link in at_first for link in held())
    loads = [background(load, size) for size in (10, 1000, 100_000, 4 * MIB)]
    try:
        for number in range(reloads):
            extra = [running.route(running.target, ports=free_port(running.host))] * (number % 3 == 1)
            running.write(running.route(targets[number % 2]), *extra).reload()
    finally:
        over.set()
    assert set().union(*(each.result() for each in loads)) == {b"a", b"b"}
    wait_for(lambda: running.metric("streams_open") == 0, "every stream to close")
    assert running.metric("reloads_total", "ok") == reloads and running.metric("streams_total", "aborted") == 0
    wait_for(lambda: len(held()) == before, "the descriptors to be as before")


@pytest.mark.parametrize("case, cause", [
    ("syntax", "cannot read"), ("missing", "cannot read"), ("taken", "cannot listen on"), ("loop", "leads back"),
    ("splice", "cannot change `splice`"), ("congestion", "cannot change `congestion`"),
    ("busy_poll", "cannot change `busy_poll`"), ("threads", "cannot change `threads`")])
def test_a_reload_that_cannot_work_changes_nothing(running, echo, server, case, cause):
    new = (running.host, free_port(running.host))
    routes = [running.route(echo(b"b")), running.route(running.target, ports=new[1])]
    if case == "taken":
        routes.append(running.route(running.target, ports=server(running.host).listen().port))
    if case == "loop":
        routes[0]["to"] = "%s:%d" % new
    fixed = {"splice": False, "congestion": "system", "busy_poll": True, "threads": 1}
    running.write(*routes, tail="oops" * (case == "syntax"), **{case: fixed[case]} if case in fixed else {})
    if case == "missing":
        running.file.unlink()
    result = running.try_reload()
    assert result.returncode == 1 and cause in result.stderr and "Nothing was changed" in result.stderr
    assert greeting(running.connect()) == b"a" and cause in running.status()["reload_error"]
    with pytest.raises(ConnectionRefusedError):
        connect(new)


@pytest.mark.linux
def test_a_port_moves_between_one_address_and_all(own_network, running, server):
    stranger = server("127.0.0.9", running.address[1]).listen()
    assert "in use" in running.write(running.route(running.target, bind="0.0.0.0")).try_reload().stderr
    assert greeting(running.connect()) == b"a"
    stranger.close()
    running.reload()
    with connect(stranger.address) as client:
        assert greeting(client) == b"a"
    running.write(running.route(running.target)).reload()
    assert greeting(running.connect()) == b"a"


def test_a_gateway_and_its_agent_are_reloaded_with_streams_open(managed, echo, tmp_path):
    outside, inside = managed(), managed()
    listen_address, state = f"{outside.host}:{free_port(outside.host)}", ["--state-dir", native(tmp_path / "state")]
    (tmp_path / "token").write_text(run("invite", "office", "--address", listen_address, *state).stdout)
    port = outside.address[1]

    def gateway(**keys):
        return outside.write(outside.route(to="agent", **keys), tail=f'[gateway]\nlisten = "{listen_address}"\n')

    def agent(target, ports=port):
        return inside.write(tail="[[agent]]\n" + toml({"token_file": "token", "ports": ports, "to": target.label}))

    gateway(encrypt="never").start(*state)
    agent(echo(b"a")).start("--state-dir", native(tmp_path / "agent"))
    old = outside.connect()
    assert greeting(old) == b"a"
    agent(echo(b"b")).reload()
    gateway(encrypt="always").reload()
    assert greeting(outside.connect()) == b"b" and echoes(old)
    assert "an [[agent]]'s token, ports" in agent(echo(), 1).try_reload().stderr


@pytest.mark.linux
def test_sighup_reloads(running, echo):
    running.write(running.route(echo(b"b"))).process.process.send_signal(signal.SIGHUP)
    running.wait_log("reloaded")
    assert greeting(running.connect()) == b"b"


@pytest.mark.linux
def test_closing_its_terminal_still_ends_it(forward, server):
    master, terminal = pty.openpty()
    # Tests that run under nohup would pass that on.
    relay = forward(server(), prefix=["env", "--default-signal=HUP", "setsid", "--ctty"], stdin=terminal)
    os.close(terminal)
    relay.process.send_signal(signal.SIGHUP)
    relay.wait_log("started with flags, so it has no file to reload")
    os.close(master)
    assert relay.wait() == 0
