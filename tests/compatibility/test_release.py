"""Today's build against release 0.2.0: its names, its state, and its end of a tunnel."""

import json
import os
from pathlib import Path

import pytest
from support import interface
from support.middlebox import Middlebox
from support.sockets import (PATIENCE, assert_round_trip, background, client_hello, fill, random_bytes, read_exactly,
                             transfer)
from support.towline import BINARY, COMMAND, run
from support.tunnel import open_stream
from support.upgrades import upgrade

pytestmark = pytest.mark.linux
NAMES = json.loads(Path(__file__).with_name("names-0.2.0.json").read_text())


@pytest.fixture
def names_of(managed, gateway, server, tmp_path):
    """Runs one process that is a relay and an agent, beside a gateway, so that status and the metrics have it all."""
    def names_of(program):
        outside, relay = gateway("--name", f"g{os.getpid()}").start(program=program), managed()
        (tmp_path / "token").write_text(outside.invite(program=program))
        agent = f"[[agent]]\ntoken_file = 'token'\nports = {outside.address[1]}\nto = '{server().label}'\n"
        relay.write(relay.route(server()), tail=agent).start("--state-dir", tmp_path / "state", program=program)
        relay.wait_log("connected as")
        relay.wait_log("does not answer", 2)
        statuses = [json.loads(run("status", "--json", "--name", name, program=program).stdout)
                    for name in (relay.name, f"g{os.getpid()}")]
        doctor = json.loads(run("doctor", server().label, "--json", program=program).stdout)
        return {**{" ".join(["towline", *command]): interface.flags_of(text)
                   for command, text in interface.helps(program=program)},
                **{f"keys {section}".strip(): set(keys) for section, keys in interface.keys(tmp_path, program)},
                "status": set().union(*map(interface.json_fields, statuses)),
                "doctor": interface.json_fields(doctor),
                "metrics": interface.metric_names(relay.get("/metrics")[1])}

    return names_of


def test_the_fixture_is_what_that_release_says(names_of, released):
    assert {kind: sorted(names) for kind, names in names_of(released).items()} == NAMES


def test_every_flag_key_field_and_metric_is_still_there(names_of):
    today = names_of(COMMAND)
    assert [(kind, name) for kind, names in NAMES.items() for name in names if name not in today[kind]] == []


@pytest.mark.parametrize("encrypt", ["auto", "always"])
@pytest.mark.parametrize("first", ["gateway", "agent"])
def test_a_tunnel_is_upgraded_one_end_at_a_time(released, gateway, server, cleanup, tmp_path, first, encrypt):
    links = {end: tmp_path / f"towline-{end}" for end in ("gateway", "agent")}
    for link in links.values():
        link.symlink_to(*released)
    target, outside = server().listen(), gateway("--encrypt", encrypt).start(program=[links["gateway"]])
    cleanup.callback((path := Middlebox(outside.listen_address)).close)
    token = outside.invite(via=path.address, program=released)
    (agent := outside.agent("--token", token, target.label, program=[links["agent"]])).wait_log("connected as")
    target.accept().close()
    quiet, busy, stalled = [open_stream(outside, target, client_hello()) for _ in range(3)]
    queued = [fill(end) for end in stalled]
    for end in sorted(links, key=lambda end: end != first):
        links[end].unlink()
        links[end].symlink_to(BINARY)
        sending = background(transfer, *busy, random_bytes(4 << 20))
        assert upgrade(agent if end == "agent" else outside) == (3, 0)
        sending.result(PATIENCE)
        path.cut()
        background(transfer, *reversed(busy), random_bytes(4 << 20)).result(PATIENCE)
        assert_round_trip(*quiet)
    assert [read_exactly(end, len(data)) for end, data in zip(reversed(stalled), queued)] == queued


def test_its_state_and_its_tokens_open_and_it_opens_todays(released, gateway, server):
    target, outside = server().listen(), gateway().start(program=released)
    unused = outside.invite("later", program=released)
    agent = outside.agent("--token", outside.invite(program=released), target.label, program=released)
    agent.wait_log("connected as office")
    for program in (COMMAND, released):
        for each in (agent, outside.process):
            each.close()
        outside.start(program=program)
        agent = outside.agent(target.label, program=program)
        agent.wait_log("connected as office")
        if program is COMMAND:
            outside.agent("--token", unused, target.label, home="later").wait_log("connected as later")
    outside.wait_log("agent later: connected")
