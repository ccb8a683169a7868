"""Each enrolment has a key of its own, and a key that has been revoked stays so."""

import base64
import json
import shutil

import pytest
from support import scripted_peer as speak
from support.towline import run
from support.sockets import assert_round_trip, wait_for


@pytest.fixture
def outside(gateway):
    return gateway().start()


@pytest.fixture
def enrol(outside, server):
    """Runs the agent with a token until it has recorded the outcome, and returns its key and its log."""
    def stored():
        path, = (outside.directory / "office").glob("agent-*.json")
        return json.loads(path.read_text())

    def enrol(token):
        agent = outside.agent(server().label, "--token", token)
        agent.wait_log("connected as office")
        wait_for(lambda: not stored()["secret"], "the enrolment to be recorded")
        agent.close()
        assert not stored()["previous_keys"]
        return stored()["private_key"], agent.log

    return enrol


@pytest.mark.parametrize("revoked", [True, False], ids=["revoked", "rotated"])
def test_a_copy_of_the_old_key_is_refused_after_a_new_enrolment(outside, enrol, server, revoked):
    first, _ = enrol(outside.invite())
    shutil.copytree(outside.directory / "office", outside.directory / "copy")
    if revoked:
        assert outside.command("revoke", "office").returncode == 0
    second, _ = enrol(outside.invite())
    copy = outside.agent(server().label, home="copy")
    copy.wait_log("refuses this agent")
    assert first != second and "connected as" not in copy.log


def test_a_token_that_is_refused_costs_an_agent_nothing(outside, enrol):
    first, _ = enrol(outside.invite())
    replaced, _ = outside.invite(), outside.invite()
    kept, log = enrol(replaced)
    assert kept == first and "replaced by a newer one; so it keeps its old key" in log


def change_enrolment(outside, **fields):
    path, = (outside.directory / "office").glob("agent-*.json")
    stored = {**json.loads(path.read_text()), **fields}
    path.write_text(json.dumps({key: value for key, value in stored.items() if value is not None}))


def test_a_key_whose_enrolment_was_not_recorded_outlasts_a_wrong_token(outside, enrol):
    first, _ = enrol(outside.invite())
    replaced, token = outside.invite(), outside.invite()
    second, _ = enrol(token)
    change_enrolment(outside, secret=base64.b64encode(speak.secret_of(token)).decode(), previous_keys=[first])
    assert enrol(replaced)[0] == second


def test_a_token_that_0_1_0_has_stored_beside_a_revoked_key_gets_a_new_key(outside, enrol):
    first, _ = enrol(outside.invite())
    assert outside.command("revoke", "office").returncode == 0
    token = outside.invite()
    change_enrolment(outside, secret=base64.b64encode(speak.secret_of(token)).decode(), previous_keys=None)
    assert enrol(token)[0] != first


def test_a_token_that_the_gateway_cannot_take_now_waits_while_the_old_key_serves(outside, enrol, server):
    first, _ = enrol(outside.invite())
    token, path, listener = outside.invite(), outside.state / "gateway.json", server().listen()
    whole = path.read_text()
    path.write_text("")
    agent = outside.agent(listener.label, "--token", token)
    agent.wait_log("that waits for this agent's next start")
    listener.accept().close()
    with outside.connect() as client, listener.accept() as target:
        assert_round_trip(client, target)
    agent.close()
    path.write_text(whole)
    assert enrol(token)[0] != first


@pytest.mark.linux
def test_under_systemd_only_the_gateways_own_refusal_stops_the_restarts(gateway, outside):
    for token, code in ((outside.invite("late"), 2), (gateway().invite(via=outside.listen_address), 1)):
        outside.invite("late")
        assert run("agent", "127.0.0.1:1", "--token", token, "--state-dir", outside.directory / "agent",
                   env={"NOTIFY_SOCKET": str(outside.directory / "nobody")}).returncode == code


@pytest.mark.parametrize("name", ["old", "another"])
def test_no_token_enrols_a_revoked_key(outside, enrol, tmp_path, name):
    """The impostor offers the same key each time."""
    old = speak.ScriptedPeer(tmp_path / "old")
    for _ in "12":
        old.log_in(outside, speak.secret_of(outside.invite("old")))
        old.expect(speak.WELCOME)
    assert outside.command("revoke", "old").returncode == 0
    outside.wait_log("agent old: its key has been revoked")
    token = outside.invite(name)
    old.log_in(outside, speak.secret_of(token))
    assert b"its key has been revoked, and no token brings that back" in old.expect(speak.GOODBYE)
    new = speak.ScriptedPeer(tmp_path / "new")
    new.log_in(outside, speak.secret_of(token))
    new.expect(speak.WELCOME)


def test_a_gateway_at_its_limits_still_reads_its_file(gateway, server):
    outside, digest = gateway(), "A" * 42 + "E="
    outside.invite("first")
    path = outside.state / "gateway.json"
    stored = json.loads(path.read_text())
    stored["agents"] = [{"name": f"a{number:039}", "key": f"{number:042}E=", "used": digest, "invitation": digest,
                         "expires": 4_000_000_000} for number in range(1000)]
    path.write_text(json.dumps({**stored, "revoked": [digest] * 10_000}))
    assert outside.command("revoke", f"a{7:039}").returncode == 0
    revoked = json.loads(path.read_text())["revoked"]
    assert (len(revoked), revoked[-1]) == (10_000, f"{7:042}E=")
    outside.start().join(server())
