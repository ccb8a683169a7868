"""Today's build against release 0.1.0: its names, its files, and its end of a tunnel."""

import json
import os
from pathlib import Path

import pytest
from support import interface
from support.middlebox import Middlebox
from support.sockets import (PATIENCE, assert_round_trip, background, client_hello, connect, random_bytes, read_exactly,
                             read_to_end, reset, transfer, wait_for)
from support.towline import BINARY, COMMAND, run
from support.upgrades import try_upgrade, upgrade

pytestmark = pytest.mark.linux
NAMES = json.loads(Path(__file__).with_name("names-0.1.0.json").read_text())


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


def test_its_agent_serves_its_port_of_a_range_and_is_named_when_udp_is_asked_of_it(released, gateway, server, udp):
    outside, target = gateway("-p14000-14009,14000/udp").start(), server(None, 14005).listen()
    outside.join(flags=[target.host, "-p14005"], program=released).wait_log(":14005 answers")
    target.accept().close()
    assert_round_trip(connect((outside.address[0], 14005)), target.accept())
    said = "agent office is towline 0.1.0, which carries no UDP; upgrade it, and start it with -p 14000/udp"
    outside.wait_log(said)
    udp().sendto(b"?", (outside.address[0], 14000))
    outside.wait_log(f"dropping datagrams for port 14000/udp: {said}")


def test_its_gateway_reaches_a_port_of_an_agents_range(released, gateway, server):
    outside, target = gateway("-p14005").start(program=released), server(None, 14005).listen()
    token = outside.invite(program=released)
    outside.agent("--token", token, target.host, "-p14000-14009,53/udp").wait_log("too old to carry UDP")
    assert_round_trip(connect((outside.address[0], 14005)), target.accept())


@pytest.mark.parametrize("encrypt", ["auto", "always", "never"])
@pytest.mark.parametrize("old_end", ["gateway", "agent"])
def test_a_tunnel_to_it_outlasts_a_cut_and_an_upgrade(released, gateway, server, cleanup, old_end, encrypt):
    program = {"gateway": COMMAND, "agent": COMMAND, old_end: released}
    target, outside = server().listen(), gateway("--encrypt", encrypt).start(program=program["gateway"])
    path = Middlebox(outside.listen_address)
    cleanup.callback(path.close)
    token = outside.invite(via=path.address, program=program["gateway"])
    (agent := outside.agent("--token", token, target.label, program=program["agent"])).wait_log("connected as")
    target.accept().close()
    client = outside.connect()
    client.sendall(hello := client_hello())
    accepted = target.accept()
    assert read_exactly(accepted, len(hello)) == hello
    assert_round_trip(client, accepted)
    path.cut()
    background(transfer, client, accepted, random_bytes(4 << 20)).result(PATIENCE)
    sending = background(transfer, accepted, client, random_bytes(4 << 20))
    assert upgrade(agent if old_end == "gateway" else outside) == (1, 0)
    sending.result(PATIENCE)
    assert_round_trip(client, accepted)


def test_it_is_neither_upgraded_nor_upgraded_to(released, forward, server, tmp_path):
    listener = server().listen()
    (link := tmp_path / "towline").symlink_to(BINARY)
    old, new = forward(listener, program=released), forward(listener, program=[link])
    link.unlink()
    link.symlink_to(*released)
    for relay, why in ((old, "0.1.0, which cannot hand over"), (new, "0.1.0, which is too old to take over")):
        stream = relay.connect(), listener.accept()
        result = try_upgrade(relay)
        assert result.returncode == 1 and why in result.stderr
        assert_round_trip(*stream)


@pytest.fixture
def with_spare_links(released, gateway, server, cleanup):
    """Today's gateway, the path to it, and the target of a 0.1.0 agent, which keeps spare links."""
    def with_spare_links(*flags):
        target, outside = server().listen(), gateway(*flags).start()
        cleanup.callback((path := Middlebox(outside.listen_address)).close)
        agent = outside.agent("--token", outside.invite(via=path.address), target.label, program=released)
        target.accept().close()
        wait_for(lambda: sum(len(link.down) > 0 for link in path.links) == 17, "the spare links")
        agent.wait_asleep()
        return outside, path, target

    return with_spare_links


@pytest.mark.parametrize("resume", ["60s", "0s"])
def test_its_stale_spare_links_cost_a_client_no_byte(with_spare_links, resume):
    outside, path, target = with_spare_links("--resume", resume)
    path.silence_data_links()
    outside.connect().sendall(hello := client_hello())
    assert read_exactly(target.accept(), len(hello)) == hello
    outside.wait_log("goes on over a new link")


def test_a_target_that_resets_before_a_delayed_request_arrives_is_no_clean_end(with_spare_links):
    outside, path, target = with_spare_links()
    path.open = False
    path.silence_data_links()
    client = outside.connect()
    client.sendall(b"PUT important")
    outside.wait_log("target agent port .* answers")
    reset(target.accept())
    assert read_to_end(client) == (b"", "reset")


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


def test_its_example_files_mean_the_same(released, own_network, tmp_path):
    examples = list(Path(released[0]).parent.glob("*.toml"))
    assert examples
    for path in examples:
        old, new = (run("check", path, "--state-dir", tmp_path, program=program) for program in (released, COMMAND))
        assert (old.returncode, new.returncode, new.stdout) == (0, 0, old.stdout)
