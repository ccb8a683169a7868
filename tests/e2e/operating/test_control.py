"""`streams`, `close`, `drain`, `log-level`, `help`, `version` and --no-probe."""

import contextlib
import json
import re
import resource
import socket

import pytest
from support.echo import echoes, greeting
from support.managed_relay import fresh_name, status
from support.sockets import (MIB, assert_round_trip, client_hello, connect, fill, free_port, is_dialled, random_bytes,
                             read_to_end, transfer, wait_for)
from support.towline import WINDOWS, run
from support.upgrades import ManyEchoes, ping, upgrade


def command(relay, *words):
    return run(*words, "--name", relay.name)


def streams(name):
    return json.loads(run("streams", "--json", "--name", name).stdout)["streams"]


def test_streams_shows_each_state(managed, server):
    listener, dead, relay = server().listen(), server(), managed()
    other = (relay.host, free_port(relay.host))
    relay.write(relay.route(listener, probe=False), relay.route(dead, ports=other[1])).start()
    assert command(relay, "streams").stdout == "No stream is open.\n"
    pairs = [(relay.connect(), listener.accept()) for _ in range(4)]
    transfer(*pairs[0], random_bytes(8 * MIB))
    transfer(*reversed(pairs[0]), b"reply")
    assert_round_trip(*pairs[1])
    pairs[1][0].shutdown(socket.SHUT_WR)
    fill(pairs[2][0])
    pairs[3][0].sendall(client_hello())
    with connect(other):
        states = ["open", "half-closed", "stalled", "connecting", "held"]
        wait_for(lambda: [each["state"] for each in streams(relay.name)] == states, "the five states")
        first, *_, held = streams(relay.name)
        lines = [line.split() for line in command(relay, "streams").stdout.splitlines()]
    assert (first["id"], first["peer"], first["port"]) == (1, "%s:%d" % pairs[0][0].getsockname(), relay.address[1])
    assert (first["target"], held["target"], first["spliced"]) == (listener.label, "", not WINDOWS)
    assert (first["bytes"]["to_target"], first["bytes"]["to_client"]) == (8 * MIB, 5)
    assert first["age_seconds"] >= first["idle_seconds"] >= 1
    assert lines[0] == "ID CLIENT PORT TARGET STATE AGE IDLE IN OUT SPLICED".split() and len(lines) == 6
    assert lines[1][3:5] + lines[1][7:9] + lines[5][3:5] == [listener.label, "open", "8.4MB", "5B", "-", "held"]


def test_both_ends_of_a_tunnel_show_the_client_and_either_closes_its_stream(tunnel, server):
    listener, names = server().listen(), [fresh_name(), fresh_name()]
    pair = tunnel(listener, "--name", names[0], flags=["--name", names[1]])
    for name, target_text in zip(names, [f"agent:office:{pair.address[1]}", listener.label]):
        client, target = pair.connect(), listener.accept()
        assert_round_trip(client, target)
        shown = streams(name)[-1]
        assert (shown["peer"], shown["target"]) == ("%s:%d" % client.getsockname(), target_text)
        assert run("close", shown["id"], "--name", name).returncode == 0
        assert read_to_end(client) == read_to_end(target) == (b"", "reset")


@pytest.mark.linux
def test_streams_lists_thousands_once_each_while_traffic_flows(managed, cleanup):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    relay = managed()
    relay.write(relay.route(cleanup.enter_context(contextlib.closing(ManyEchoes())))).start()
    clients = [relay.connect() for _ in range(1234)]
    ping(clients[-1])
    assert [each["id"] for each in streams(relay.name)] == list(range(1, 1235))
    assert "The open ones are 1, 2, 3," in (error := command(relay, "close", 5000).stderr) and "1214 more" in error


def test_close_resets_the_named_streams_and_says_which_there_are(managed, server):
    listener, relay = server().listen(), managed()
    relay.write(relay.route(listener, probe=False)).start()
    assert "None is open" in command(relay, "close", 1).stderr
    pairs = [(relay.connect(), listener.accept()) for _ in range(3)]
    for pair in pairs:
        assert_round_trip(*pair)
    result = command(relay, "close", 1, "two")
    assert result.returncode == 2 and '"two" is not a stream\'s id' in result.stderr and len(streams(relay.name)) == 3
    result = command(relay, "close", 1, 9, 3)
    assert result.returncode == 1 and re.findall(r"reset stream (\d)", result.stdout) == ["1", "3"]
    assert 'there is no stream "9"' in result.stderr and "The open ones are 2, 3." in result.stderr
    assert {read_to_end(end) for end in pairs[0] + pairs[2]} == {(b"", "reset")}
    assert_round_trip(*pairs[1])


def targets_of(relay):
    return {each["target"]: each for each in relay.status()["routes"][0]["targets"]}


def test_a_draining_target_keeps_its_streams_and_gets_no_new_one(managed, echo):
    first, second, relay = echo(b"a"), echo(b"b"), managed()
    relay.write(relay.route(first, second)).start()
    old = {greeting(client): client for client in (relay.connect(), relay.connect())}
    result = command(relay, "drain", first.server_address[0])
    assert (result.stdout, result.stderr) == (f"{first.label}: draining, with 1 stream left\n", "")
    for change in [lambda: None, relay.reload, *([] if WINDOWS else [lambda: upgrade(relay)])]:
        change()
        assert [greeting(relay.connect()) for _ in range(3)] == [b"b"] * 3 and echoes(old[b"a"])
    assert f"{first.label} (draining, 1 left)" in command(relay, "status").stdout
    old[b"a"].close()
    wait_for(lambda: "with 0 streams left" in command(relay, "drain", first.label).stdout)
    first.close()
    assert relay.status()["broken"] == [] and targets_of(relay)[first.label]["draining"]


def test_draining_the_last_target_holds_clients_until_it_is_undone(managed, echo):
    target, relay = echo(), managed()
    relay.write(relay.route(target)).start().wait_log("answers")
    result = command(relay, "drain", target.label)
    assert result.returncode == 0 and f"no target is left for port {relay.address[1]}" in result.stderr
    client = relay.connect()
    wait_for(lambda: relay.metric("streams_held") == 1)
    assert relay.get("/readyz")[0] == 503 and "is draining" in relay.status()["broken"][0]["detail"]
    assert "takes new streams again" in command(relay, "drain", target.label, "--undo").stdout
    assert greeting(client) == b"a"
    assert "was not draining" in command(relay, "drain", target.label, "--undo").stdout


def test_an_unknown_target_is_an_error_that_lists_the_known(managed, echo):
    first, second, relay = echo(), echo(), managed()
    relay.write(relay.route(first, second)).start()
    for wrong in (first.label[:5], first.label + "0", "x\nreload"):
        result = command(relay, "drain", wrong)
        assert result.returncode == 1 and f"The targets are {first.label}, {second.label}." in result.stderr


def test_a_drained_agent_leaves_its_clients_to_another(gateway, echo):
    outside, names = gateway("--name", gateway_name := fresh_name()).start(), [fresh_name(), fresh_name()]
    targets = [echo(b"a"), echo(b"b")]
    for name, target in zip(names, targets):
        outside.join(name=name, flags=[target.label, "--name", name])
    assert run("drain", targets[0].label, "--name", names[0]).returncode == 0
    assert [greeting(outside.connect()) for _ in range(4)] == [b"b"] * 4
    result = run("drain", "agent", "port", outside.address[1], "--name", gateway_name)
    assert "draining, with 4 streams left" in result.stdout


def test_a_removed_target_stays_in_status_until_its_last_stream_ends(managed, echo):
    old, new, relay = echo(b"a"), echo(b"b"), managed()
    relay.write(relay.route(old)).start()
    assert greeting(client := relay.connect()) == b"a"
    command(relay, "drain", old.label)
    relay.write(relay.route(new)).reload()
    assert f"{old.label} (removed, 1 left)" in command(relay, "status").stdout
    client.close()
    wait_for(lambda: list(targets_of(relay)) == [new.label])
    relay.write(relay.route(old)).reload()
    assert greeting(relay.connect()) == b"a"  # the old drain is forgotten


def test_log_level(managed, echo):
    relay = managed()
    relay.write(relay.route(echo())).start()
    assert command(relay, "log-level").stdout == "the log level is info\n"
    result = command(relay, "log-level", "debgu")
    assert result.returncode == 2 and 'Did you mean "debug"?' in result.stderr
    assert command(relay, "log-level", "DEBUG").stdout == "the log level is now debug, and was info\n"
    if not WINDOWS:
        upgrade(relay)
    relay.connect().close()
    relay.stream_line()
    command(relay, "log-level", "off")
    relay.close()
    assert relay.log.endswith("the log level is now off, and was debug\n")


def test_no_probe_leaves_a_one_shot_listener_to_the_client(forward, server):
    listener, name = server().listen(), fresh_name()
    relay = forward(listener.label, "--no-probe", "--name", name)
    shown = status(name)
    assert shown["ready"] and shown["routes"][0]["targets"][0]["health"] == "unknown" and not is_dialled(listener)
    assert_round_trip(relay.connect(), listener.accept())


def test_help_and_version():
    assert run("version").stdout == run("--version").stdout != ""
    for words in ([], ["forward"], ["service", "install"], ["log-level"]):
        assert run("help", *words).stdout == run(*words, "--help").stdout != ""
    result = run("help", "foward")
    assert result.returncode == 2 and 'Did you mean "forward"?' in result.stderr
