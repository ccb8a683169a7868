"""An upgrade keeps a tunnel, whatever has become of its tokens and keys."""

import json
import shutil
import time
from types import SimpleNamespace

import pytest
from support.sockets import assert_round_trip, read_to_end, wait_for
from support.upgrades import refusal, upgrade

pytestmark = pytest.mark.linux


@pytest.fixture
def pair(gateway, server, tmp_path):
    """A gateway, an agent with a token file, and one stream."""
    listener, outside, token = server().listen(), gateway("--no-probe").start(), tmp_path / "token"
    token.write_text(outside.invite())
    agent = outside.agent(listener.label, "--no-probe", "--token-file", token)
    stream = outside.connect(), listener.accept()
    assert_round_trip(*stream)
    file, = (outside.directory / "office").glob("agent-*.json")
    wait_for(lambda: json.loads(file.read_text())["secret"] == "", "the enrolment to be confirmed")
    return SimpleNamespace(gateway=outside, agent=agent, token=token, stream=stream, listener=listener,
                           member=lambda: json.loads((outside.state / "gateway.json").read_text())["agents"][0])


def test_a_new_token_changes_the_key_and_keeps_the_streams(pair):
    for _ in range(2):
        old = pair.member()["key"]
        pair.token.write_text(pair.gateway.invite())
        assert upgrade(pair.agent) == (1, 0)
        assert_round_trip(*pair.stream)
        assert pair.member()["key"] != old
    assert upgrade(pair.gateway) == (1, 0)
    assert_round_trip(*pair.stream)


def test_a_new_token_in_another_process_still_cuts_the_old_one_off(pair):
    pair.gateway.agent(pair.listener.label, "--no-probe", "--token", pair.gateway.invite(), home="new")
    assert read_to_end(pair.stream[0]) == (b"", "reset")
    pair.agent.wait_log("its key is not enrolled")
    assert_round_trip(pair.gateway.connect(), pair.listener.accept())


def test_an_expired_token_keeps_the_key_and_the_streams(pair):
    pair.token.write_text(pair.gateway.invite("office", "--expires", "1ms"))
    wait_for(lambda: time.time() >= pair.member()["expires"])
    assert upgrade(pair.agent) == (1, 0)
    assert_round_trip(*pair.stream)
    pair.agent.wait_log("has expired; so it keeps its old key")


def test_a_token_for_another_name_would_cut_the_streams(pair):
    pair.token.write_text(pair.gateway.invite("other"))
    assert "the new configuration or token leaves its tunnel out" in refusal(pair.agent)
    assert_round_trip(*pair.stream)


@pytest.mark.parametrize("end", ["gateway", "agent"])
def test_a_state_directory_that_has_vanished(pair, end, tmp_path):
    process, directory = getattr(pair, end), pair.gateway.directory / {"gateway": "state", "agent": "office"}[end]
    saved = directory.rename(tmp_path / "saved")
    assert f"the key in use is no longer in {directory}/" in refusal(process) and not directory.exists()
    assert "the key in use is no longer in" in refusal(process, "--force")
    if end == "gateway":
        pair.gateway.invite()  # which makes a new key
        assert "the key in use is no longer in" in refusal(process)
        shutil.rmtree(directory)
    assert_round_trip(*pair.stream)
    saved.rename(directory)
    assert upgrade(process) == (1, 0)
    assert_round_trip(*pair.stream)


def test_a_new_agent_whose_token_is_refused_does_not_end_the_other_routes(managed, gateway, server, tmp_path):
    listener, outside, relay = server().listen(), gateway().start(), managed()
    relay.write(route := relay.route(listener, probe=False)).start("--state-dir", tmp_path / "state")
    assert_round_trip(*(stream := (relay.connect(), listener.accept())))
    (tmp_path / "token").write_text(outside.invite())
    outside.invite()
    relay.write(route, tail="[[agent]]\ntoken_file = 'token'\nto = '127.0.0.1'\nports = 1\nprobe = false\n")
    assert upgrade(relay) == (1, 0)
    relay.wait_log("replaced by a newer one")
    assert_round_trip(relay.connect(), listener.accept())
    assert_round_trip(*stream)
