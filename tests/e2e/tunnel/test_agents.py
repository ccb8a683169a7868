"""`towline agents`, and an agent that follows its gateway to a new address."""

import json
import re

from support.echo import greeting
from support.sockets import free_port, fresh_address, wait_for
from support.towline import run


def agents_of(outside):
    result = outside.command("agents", "--json")
    assert (result.returncode, result.stderr) == (0, "")
    return {each["name"]: each for each in json.loads(result.stdout)["agents"]}


def test_agents_are_listed_whether_or_not_the_gateway_runs(gateway, server):
    outside = gateway()
    result = outside.command("agents")
    assert result.returncode == 1 and "no gateway has its state in" in result.stderr and not outside.state.exists()
    assert "No agent has been invited" in outside.start().command("agents").stdout
    outside.invite("later")
    leaving = outside.join(server(), name="leaving")
    outside.join(server())
    leaving.close()
    outside.wait_log("agent leaving: disconnected")
    listed = agents_of(outside)
    assert {name: each["state"] for name, each in listed.items()} == \
        {"later": "invited", "leaving": "enrolled", "office": "connected"}
    assert listed["later"]["last_seen"] is None and listed["later"]["token_expires"] > listed["office"]["last_seen"]
    facts = ["127.0.0.1", run("version").stdout.split()[1], [outside.address[1]]]
    assert re.search(rf"office +connected +now +127.0.0.1 +{facts[1]} +{facts[2][0]} +- +agent\n",
                     outside.command("agents").stdout)
    outside.close()
    for name in ("office", "leaving"):
        each = agents_of(outside)[name]
        assert [each[key] for key in ("state", "address", "version", "ports")] == ["enrolled", *facts]
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", each["last_seen"])
    assert re.search(r"later +invited( +-){4} +expires in (23h59m|1d0h)", outside.command("agents").stdout)


def test_what_was_seen_outlasts_a_crash_and_damage_to_it_stops_nothing(gateway, server):
    outside = gateway().start()
    outside.join(server()).kill()
    wait_for((seen := outside.state / "seen.json").exists, "the file")
    outside.kill()
    assert agents_of(outside)["office"]["address"] == "127.0.0.1"
    for damage in (seen.read_bytes()[:20], b"[1]", b"\xff\x00"):
        seen.write_bytes(damage)
        assert agents_of(outside)["office"]["last_seen"] is None
    assert agents_of(outside.start())["office"]["state"] == "enrolled"


def test_an_agent_follows_a_gateway_that_has_moved_and_remembers_it(gateway, echo):
    outside, target = gateway().start(), echo()
    token = outside.invite()
    agent = outside.agent("--token", token, target.label)
    agent.wait_log("connected as")
    agent.close(), outside.close()
    outside.listen_address = (host := fresh_address(), free_port(host))
    outside.start()
    for flags in (["--gateway", "%s:%d" % outside.listen_address], [], ["--token", token]):
        agent = outside.agent(target.label, *flags)
        agent.wait_log(f"gateway {host}:.*connected as office")
        with outside.connect() as client:
            assert greeting(client) == b"a"
        agent.close()


def test_gateway_needs_an_address_and_one_gateway_to_apply_it_to(gateway, tmp_path):
    tokens = [word for _ in range(2) for word in ("--token", gateway().invite())]
    for flags, why in ((["--gateway", "a:b:c:"], "--gateway"), ([*tokens, "--gateway=127.0.0.1"], "for one gateway")):
        result = run("agent", *flags, "--state-dir", tmp_path / "agent")
        assert result.returncode == 2 and why in result.stderr
