"""Today's build takes over from the recorded handovers of a gateway and its agent, with sockets made to match.

Each handover-N/ is a released format, and stays as it is. To record a new one, name its directory in TOWLINE_RECORD.
"""

import base64
import gzip
import json
import os
import re
import shlex
import signal
import socket
import sys
from pathlib import Path

import pytest
from support.handovers import stream_records
from support.sockets import (assert_round_trip, client_hello, connect, fill, read_exactly, read_to_end, send_and_end,
                             wait_for)
from support.towline import BINARY, run
from support.upgrades import upgrade

pytestmark = pytest.mark.linux
HERE = Path(__file__).parent
STAND_IN = [sys.executable, "-B", str(HERE / "handover_stand_in.py")]
HOST, TARGET = "127.0.0.1", "127.0.0.2"
DIRECT, DEAD, TUNNELLED = 6443, 8132, 17070
ROUTE = f'[[route]]\nbind = "{HOST}"\nprobe = false\nhold = "365d"\nports = %d\nto = "%s"\n'
GATEWAY = f'splice = false\ndrain = "0s"\n[gateway]\nlisten = "{HOST}:7443"\n' + \
    ROUTE % (DIRECT, TARGET) + ROUTE % (DEAD, TARGET) + ROUTE % (TUNNELLED, "agent")


@pytest.fixture
def enrolled(own_network, start, tmp_path):
    """The command lines of a gateway and of its agent, and what names that agent in a handover."""
    (tmp_path / "gateway.toml").write_text(GATEWAY)
    commands = {"gateway": ["run", tmp_path / "gateway.toml", "--state-dir", tmp_path / "g"],
                "agent": ["agent", TARGET, "-p", TUNNELLED, "--no-probe", "--drain=0s", "--state-dir", tmp_path / "a"]}
    gateway = start(*commands["gateway"])
    token = run("invite", "office", "--address", HOST, "--state-dir", tmp_path / "g").stdout
    (agent := start(*commands["agent"], "--token", token)).wait_log("connected as")
    file, = (tmp_path / "a").glob("agent-*.json")
    wait_for(lambda: json.loads(file.read_text())["secret"] == "", "the enrolment to be confirmed")
    agent.close(), gateway.close()
    key = json.loads((tmp_path / "g/gateway.json").read_text())["agents"][0]["key"]
    return commands, {"key": key, "file": file.name}


def streams_of(process):
    return json.loads(run("streams", "--json", "--name", process.pid).stdout)["streams"]


def hand_over(process, program):
    """Upgrades a process that was started as `program` to the stand-in, and returns its handover."""
    program.unlink()
    program.write_text(f'#!/bin/sh\nexec {shlex.join([*STAND_IN, "record", str(BINARY), f"{program}.bin"])} "$@"')
    program.chmod(0o755)
    process.process.send_signal(signal.SIGUSR2)
    assert process.wait() == 0
    return Path(f"{program}.bin").read_bytes()


def record(directory, enrolled, start, server, tmp_path):
    commands, identity = enrolled
    listeners, ends, processes = {port: server(TARGET, port).listen() for port in (DIRECT, TUNNELLED)}, {}, {}
    for role, command in commands.items():
        (tmp_path / role).symlink_to(BINARY)
        processes[role] = start(*command, program=[tmp_path / role])
    processes["agent"].wait_log("connected as")
    for name, port in (("open", DIRECT), ("half-closed", DIRECT), ("stalled", DIRECT), ("tunnelled", TUNNELLED)):
        ends[f"{name} client"], ends[f"{name} target"] = pair = connect((HOST, port)), listeners[port].accept()
        assert_round_trip(*pair)
    send_and_end(ends["half-closed client"], b"last")
    assert read_to_end(ends["half-closed target"]) == (b"last", "fin")
    fill(ends["stalled target"], b"z")
    ends["held client"] = connect((HOST, DEAD))
    ends["held client"].sendall(client_hello())
    names = {"%s:%d %s:%d" % (*sock.getsockname(), *sock.getpeername()): name for name, sock in ends.items()}
    run("drain", f"{TARGET}:{DEAD}", "--name", processes["gateway"].pid)  # so that no dial is under way
    facts = {**identity, "hello": base64.b64encode(client_hello()).decode()}
    for role in ("agent", "gateway"):
        (directory / f"{role}.gz").write_bytes(gzip.compress(hand_over(processes[role], tmp_path / role), mtime=0))
        facts[role] = {number: [kind, *(names.get(each, each) for each in rest)]
                       for number, (kind, *rest) in json.loads((tmp_path / f"{role}.bin.json").read_text()).items()}
        if role == "agent":
            ends["tunnelled client"].sendall(b"in flight")
            wait_for(lambda: streams_of(processes["gateway"])[3]["bytes"]["to_target"] == len(b"pingin flight"))
    (directory / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    for each in (*ends.values(), *listeners.values()):
        each.close()


def take_over(role, directory, enrolled, ends, start, cleanup, tmp_path):
    """Starts the program as an upgrade would, and adds the far ends of its streams' sockets to `ends`."""
    commands, identity = enrolled
    facts, state = json.loads((directory / "facts.json").read_text()), (directory / f"{role}.gz").read_bytes()
    state = gzip.decompress(state).replace(*(base64.b64decode(each["key"]) for each in (facts, identity)))
    (tmp_path / "state").write_bytes(state.replace(facts["file"].encode(), identity["file"].encode()))
    given = {}
    with socket.create_server((HOST, 0)) as spare:
        for number, (kind, *rest) in facts[role].items():
            if kind == "stream":
                ends[rest[0]], given[number] = cleanup.enter_context(connect(spare.getsockname())), spare.accept()[0]
            elif kind != "admin":
                given[number] = socket.create_server(tuple(rest)) if kind == "listener" else open(os.devnull)
    numbers = {number: given[number].fileno() if number in given else None for number in facts[role]}
    (program := tmp_path / f"next-{role}").symlink_to(BINARY)
    process = start(*commands[role], prefix=[*STAND_IN, "replay", tmp_path / "state", json.dumps(numbers)],
                    program=[program], pass_fds=[each.fileno() for each in given.values()])
    for each in given.values():
        each.close()
    return process


@pytest.mark.parametrize("recording", ["today", *sorted(path.name for path in HERE.glob("handover-*"))])
def test_it_takes_over(recording, enrolled, start, server, cleanup, tmp_path):
    directory, ends = HERE / recording, {}
    if recording == "today":
        (directory := Path(os.environ.get("TOWLINE_RECORD", tmp_path / "recorded"))).mkdir()
        record(directory, enrolled, start, server, tmp_path)
    gateway = take_over("gateway", directory, enrolled, ends, start, cleanup, tmp_path)
    agent = take_over("agent", directory, enrolled, ends, start, cleanup, tmp_path)
    gateway.wait_log("5 streams carried, and 0 could not be")
    agent.wait_log("1 stream carried, and 0 could not be")

    assert read_exactly(ends["tunnelled target"], 9) == b"in flight"
    backlog = max(re.findall(b"z+", gzip.decompress((directory / "gateway.gz").read_bytes())), key=len)
    assert len(backlog) > 8 and read_exactly(ends["stalled client"], len(backlog)) == backlog
    for name in ("open", "stalled", "tunnelled"):
        assert_round_trip(ends[f"{name} client"], ends[f"{name} target"])
    assert [(each["id"], each["state"], each["bytes"]["to_target"]) for each in streams_of(gateway)] == \
        [(1, "open", 8), (2, "half-closed", 8), (3, "open", 8), (4, "open", 17), (5, "held", 0)]
    send_and_end(ends["half-closed target"], b"reply")
    assert read_to_end(ends["half-closed client"]) == (b"reply", "fin")

    late, hello = server(TARGET, DEAD).listen(), json.loads((directory / "facts.json").read_text())["hello"]
    assert "takes new streams again" in run("drain", TARGET, "--undo", "--name", gateway.pid).stdout
    assert read_exactly(late.accept(), len(base64.b64decode(hello))) == base64.b64decode(hello)
    assert upgrade(gateway) == (4, 0)


def test_what_is_saved_of_a_stream_is_restored(enrolled, start, server, cleanup, tmp_path):
    """A field that a conversion saves and does not restore has another value in the next handover."""
    record(tmp_path, enrolled, start, server, tmp_path)
    gateway = take_over("gateway", tmp_path, enrolled, {}, start, cleanup, tmp_path)
    gateway.wait_log("5 streams carried")
    before = stream_records(gzip.decompress((tmp_path / "gateway.gz").read_bytes()))
    after = stream_records(hand_over(gateway, tmp_path / "next-gateway"))
    assert len(before) == 6  # five streams, and one's part in the tunnel
    del before[2], after[2]  # the stalled stream has moved on, since its new socket had room
    assert [each.hex() for each in after] == [each.hex() for each in before]
