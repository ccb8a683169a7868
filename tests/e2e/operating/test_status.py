"""`towline status`, and how it finds what runs."""

import json
import os
import pty
import select
import socket
import subprocess
import termios
import threading

import pytest
from support.echo import echoes, greeting
from support.managed_relay import fresh_name, status
from support.towline import BINARY, COMMAND, WINDOWS, run
from support.sockets import MIB, PATIENCE, background, random_bytes, transfer, wait_for


def broken(name):
    return [hop["hop"] for hop in status(name)["broken"]]


def test_it_shows_streams_targets_and_the_broken_hop(managed, echo, server):
    relay, dead, other = managed(), server(), server()
    relay.write(relay.route(echo(), name='a "b"'), relay.route(dead, bind=other.host, ports=1234)).start()
    client, data = relay.connect(), random_bytes(8 * MIB)
    greeting(client)
    transfer(client, client, data)
    with socket.create_connection((other.host, 1234)) as held:
        report = relay.status()
        assert set(report) == {"name", "pid", "version", "command", "file", "uptime_seconds", "ready", "reload_error",
                               "bytes", "streams", "per_second", "routes", "agents", "gateways", "broken", "dialling"}
        assert report["streams"] == {"open": 2, "held": 1, "total": 2} and not report["ready"]
        assert (report["bytes"]["to_target"], report["bytes"]["spliced"] > 0) == (len(data), not WINDOWS)
        assert report["routes"][1]["targets"] == \
            [{"target": dead.label, "health": "down", "check": "off", "last_error": "connection refused",
              "streams": 0, "draining": False, "removed": False}]
        text = run("status", "--name", relay.name).stdout
        assert f"BROKEN  relay -> target: {dead.label}: connection refused" in text
        assert '(a "b"): 1 open, 0 held' in text and "16.8 MB so far" in text
        held.shutdown(socket.SHUT_WR)
    dead.listen()
    wait_for(lambda: relay.status()["ready"], "the target to be seen")
    assert "refused" not in run("status", "--name", relay.name).stdout
    assert relay.status()["routes"][1]["targets"][0]["last_error"] == ""


def test_it_waits_for_a_dial_that_gets_no_answer(managed, server):
    relay = managed()
    relay.write(relay.route(server().swallow())).start()
    assert "timed out" in relay.status()["broken"][0]["detail"]


def test_watch_goes_on_with_rates(managed, echo, cleanup):
    relay = managed()
    client, over = relay.write(relay.route(echo())).start().connect(), threading.Event()
    greeting(client)
    chatter = background(lambda: all(echoes(client) for _ in iter(over.is_set, True)))
    watch = cleanup.enter_context(subprocess.Popen([*COMMAND, "status", "--watch", "--json", "--name", relay.name],
                                                   stdin=subprocess.DEVNULL, stdout=subprocess.PIPE))
    cleanup.callback(watch.kill)
    frames = [json.loads(watch.stdout.readline()) for _ in range(2)]
    over.set()
    assert chatter.result(PATIENCE) and frames[1]["per_second"]["to_client"] > 0
    relay.close()
    assert watch.wait(PATIENCE) == 1


@pytest.mark.linux
@pytest.mark.parametrize("key", [b"q", b"\x03"])
def test_watch_fits_the_terminal_and_a_key_ends_it(managed, server, cleanup, key):
    relay, dead = managed(), server()
    relay.write(relay.route(dead, name="é" * 30), relay.route(to=dead.host, ports=list(range(10000, 10040)))).start()
    screen, terminal = pty.openpty()
    for descriptor in (screen, terminal):
        cleanup.callback(os.close, descriptor)
    termios.tcsetwinsize(terminal, (24, 80))
    before = termios.tcgetattr(terminal)
    watch = cleanup.enter_context(subprocess.Popen(
        ["setsid", "--ctty", *COMMAND, "status", "--watch", "--name", relay.name], env={}, stdin=terminal,
        stdout=terminal))
    cleanup.callback(watch.kill)
    shown = b""
    while b"to quit" not in shown:
        shown += os.read(screen, 1 << 16)
    lines = shown.decode().partition("to quit")[0].splitlines()
    assert len(lines) < 24 and max(map(len, lines)) < 80
    assert all(any(text in line for line in lines) for text in ("é" * 30, "0% spliced", "more lines", "BROKEN"))
    os.write(screen, key)
    assert watch.wait(PATIENCE) == 0 and termios.tcgetattr(terminal) == before


@pytest.mark.linux
def test_watch_in_the_background_leaves_the_keyboard_alone(managed, server, cleanup):
    relay = managed()
    relay.write(relay.route(server())).start()
    screen, terminal = pty.openpty()
    for descriptor in (screen, terminal):
        cleanup.callback(os.close, descriptor)
    shell = cleanup.enter_context(subprocess.Popen(
        ["setsid", "--ctty", "bash", "-mc", '"$@" & read; kill -9 $!', "-", *COMMAND, "status", "--watch", "--name",
         relay.name], stdin=terminal, stdout=terminal, stderr=terminal))
    cleanup.callback(shell.wait, PATIENCE)
    cleanup.callback(os.write, screen, b"\n")
    wait_for(lambda: select.select([screen], [], [], 0)[0] and b" open, " in os.read(screen, 1 << 16), "a frame")


def test_each_hop_of_a_tunnel_is_told_apart(gateway, server):
    names, target = [fresh_name() for _ in "ab"], server()
    outside = gateway("--name", names[0]).start()
    assert broken(names[0]) == ["gateway -> agent"]
    outside.join(target, flags=["--name", names[1]])
    wait_for(lambda: broken(names[0]) == broken(names[1]) == ["agent -> target"], "both to blame the target")
    target.listen()
    wait_for(lambda: not broken(names[0]), "the target to be seen")
    agent, = status(names[0])["agents"]
    assert agent["name"] == "office" and agent["connected"] and agent["round_trip_ms"] >= 0
    outside.close()
    wait_for(lambda: broken(names[1]) == ["agent -> gateway"], "the agent to miss its gateway")


@pytest.mark.linux
def test_one_is_found_and_several_are_listed(own_network, forward, server):
    assert "no towline is running" in run("status").stderr
    first = forward(server())
    assert f"towline, pid {first.pid}" in run("status").stdout
    second = forward(server(), "--name", "lab")
    assert "Several are running" in run("status").stdout and run("reload").returncode == 2
    listed = json.loads(run("status", "--json").stdout)["instances"]
    assert {(each["name"], each["pid"]) for each in listed} == {("towline", first.pid), ("towline-lab", second.pid)}
    assert status("lab")["pid"] == status(second.pid)["pid"] == second.pid
    second.kill()
    assert f"pid {first.pid}" in run("status").stdout


@pytest.mark.linux
def test_only_the_owner_and_root_are_answered(own_network, forward, server):
    relay = forward(server())
    address = "\0" + own_network.run("grep", "-om1", "towline/.*", "/proc/self/net/unix", capture_output=True).stdout
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.settimeout(PATIENCE)
        os.seteuid(65534)
        try:
            stranger.connect(address.strip())
        finally:
            os.seteuid(0)
        assert stranger.recv(1) == b""
    with open(BINARY) as program:
        result = subprocess.run(["setpriv", "--reuid=65534", f"/proc/self/fd/{program.fileno()}", "status"],
                                pass_fds=[program.fileno()], capture_output=True, text=True)
    assert result.returncode == 1 and f"process {relay.pid} is another user's" in result.stderr


@pytest.mark.linux
def test_another_user_cannot_get_in_the_way_of_a_reload(own_network, managed, server, cleanup):
    relay = managed()
    relay.write(relay.route(server())).start()
    os.seteuid(65534)
    try:
        for pid in (relay.pid, 1):
            squatter = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            squatter.bind(f"\0towline/towline-{relay.name}/{pid}/0")
            squatter.listen()
    finally:
        os.seteuid(0)
    for flags in ([], ["--name", relay.name], ["--name", relay.pid]):
        assert run("reload", *flags).stdout == f"reloaded {relay.file}\n"
    assert relay.status()["pid"] == relay.pid
