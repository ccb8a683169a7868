"""The target `agent` leads to one cluster, and other agents serve only the routes that name them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.echo import greeting
from support.managed_relay import fresh_name, status
from support.sockets import wait_for
from support.towline import BINARY, native, run

ONLY_BY_NAME = "Only routes to agent:%s will lead to it"


def invite(outside, name, *flags):
    result = outside.command("invite", name, "--address", "%s:%d" % outside.listen_address, *flags)
    assert result.returncode == 0, result.stderr
    return result


def join(outside, name, target, token, home=None):
    logins = outside.log.count(f"agent {name}: connected")
    agent = outside.agent("--token", token, target.label, home=home or name)
    outside.wait_log(f"agent {name}: connected", logins + 1)
    return agent


def reached(outside):
    def one():
        with outside.connect() as client:
            return greeting(client).decode()

    return "".join(sorted({one() for _ in range(6)}))


def cluster(outside):
    listed = json.loads(outside.command("agents", "--json").stdout)["agents"]
    return " ".join(sorted(each["name"] for each in listed if each["same_cluster"]))


def test_clients_alternate_only_between_agents_of_one_cluster(gateway, echo):
    outside = gateway("--name", name := fresh_name(), "--hold=0s").start()
    first, second = invite(outside, "office"), invite(outside, "lab")
    join(outside, "lab", echo(b"b"), second.stdout)
    assert re.search(r"offers \d+, but no route leads to it", outside.log)
    assert "agent:lab" in status(name)["broken"][0]["detail"]
    join(outside, "office", echo(b"a"), first.stdout)
    assert reached(outside) == "a"
    assert first.stderr == "" and ONLY_BY_NAME % "lab" in second.stderr and "--same-cluster" in second.stderr
    assert {each["name"]: each["same_cluster"] for each in status(name)["agents"]} == {"office": True, "lab": False}
    assert re.search("agent lab: .*only routes that name it", run("status", "--name", name).stdout)
    assert re.search(r"(?s)office .* agent\nlab .* agent:lab\n", outside.command("agents").stdout)

    # The agent that is called lab now is still another cluster's.
    token = invite(outside, "lab", "--same-cluster").stdout
    join(outside, "office2", echo(b"c"), invite(outside, "office2", "--same-cluster").stdout)
    assert reached(outside) == "ac"
    join(outside, "lab", echo(b"d"), token, home="new")
    assert reached(outside) == "acd"


def test_no_other_cluster_inherits_the_clients_of_a_revoked_agent(gateway, echo):
    outside = gateway().start()

    def revoke(name):
        assert outside.command("revoke", name).returncode == 0

    join(outside, "office", echo(b"a"), invite(outside, "office").stdout)
    invite(outside, "office")
    assert cluster(outside) == "office"
    revoke("office")
    for _ in range(2):
        assert ONLY_BY_NAME % "lab" in invite(outside, "lab").stderr and cluster(outside) == ""
    invite(outside, "office")
    assert cluster(outside) == "office"
    revoke("office")
    invite(outside, "successor", "--same-cluster"), invite(outside, "office")
    assert cluster(outside) == "successor"


def test_an_invitation_that_was_never_used_keeps_no_place(gateway):
    outside = gateway()
    invite(outside, "typo")
    assert outside.command("revoke", "typo").returncode == 0
    invite(outside, "late", "--expires=1ms")
    wait_for(lambda: "has expired" in outside.command("agents").stdout, "the token to expire")
    invite(outside, "office"), invite(outside, "late")
    assert cluster(outside) == "office"


def test_the_agents_of_an_earlier_release_are_one_cluster_and_it_cannot_read_of_two(gateway):
    outside = gateway()
    shutil.copytree(Path(__file__).parent / "state-format-1", outside.directory, dirs_exist_ok=True)
    stored = json.loads((path := outside.state / "gateway.json").read_text())
    stored["agents"].append({**stored["agents"][0], "name": "second", "key": "A" * 42 + "E="})
    path.write_text(json.dumps(stored))
    invite(outside, "second")
    assert (cluster(outside), json.loads(path.read_text())["format"]) == ("office second", 1)
    invite(outside, "lab")
    assert (cluster(outside), json.loads(path.read_text())["format"]) == ("office second", 2)


@pytest.mark.parametrize("targets, expected", [(["agent:lab"], "b"), (["agent", "agent:lab"], "ab")])
def test_a_gateway_takes_its_targets_from_the_command_line(gateway, echo, targets, expected):
    outside = gateway(*targets).start()
    for name, target in (("office", echo(b"a")), ("lab", echo(b"b"))):
        invited = invite(outside, name)
        assert invited.stderr == ""
        join(outside, name, target, invited.stdout)
    wait_for(lambda: reached(outside) == expected, expected)


def test_a_gateway_dials_no_host(tmp_path):
    result = run("gateway", "127.0.0.2", "--state-dir", native(tmp_path))
    assert result.returncode == 2 and "agent:NAME" in result.stderr and "towline agent" in result.stderr


@pytest.mark.linux
def test_invite_tells_a_terminal_which_ports_will_lead_to_the_agent(gateway, cleanup):
    outside = gateway().start()
    gateway().start()  # whose ports are no business of this one's agents
    screen, terminal = os.openpty()
    cleanup.callback(os.close, screen), cleanup.callback(os.close, terminal)

    def shown(*words):
        subprocess.run([BINARY, "invite", *words, "--address=127.0.0.1", "--state-dir", outside.state], check=True,
                       stdout=subprocess.DEVNULL, stderr=terminal)
        text = b""
        while b"--token-file" not in text:
            text += os.read(screen, 4096)
        return text.decode()

    ports = f"On the running gateway, that is port {outside.address[1]}."
    assert ports in shown("office")
    assert re.search(f"in turn with office.*{ports}", shown("office2", "--same-cluster"), re.DOTALL)
    assert "The running gateway has none." in shown("lab")
