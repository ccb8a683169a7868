"""Tokens, enrolment, revocation and the state directory."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.scripted_peer import secret_of
from support.needs import need_programs
from support.towline import BINARY, WINDOWS, native, run
from support.sockets import assert_round_trip, read_to_end, wait_for


@pytest.fixture
def outside(gateway):
    return gateway().start()


@pytest.fixture
def nowhere(server):
    return server().label


def refused_agent(outside, *args, home="other", code=1):
    result = run("agent", "127.0.0.1:1", *args, "--state-dir", native(outside.directory / home))
    assert result.returncode == code, result.stderr
    return result.stderr


def enrolment(outside, home="office"):
    path, = (outside.directory / home).glob("agent-*.json")
    return path


def test_an_agent_restarts_with_its_used_token_or_none_and_no_secret_is_logged(gateway, server):
    outside, listener = gateway(), server().listen()
    token = outside.invite()
    agent = outside.agent(listener.label, env={**os.environ, "TOWLINE_TOKEN": token})
    agent.wait_log("cannot connect.*trying until it works")
    outside.start()
    logs = ""
    for args in (["--token", token], [], []):
        listener.accept()
        agent.wait_log("connected as office")
        with outside.connect() as client, listener.accept() as target:
            assert_round_trip(client, target)
        agent.close()
        logs += agent.log
        agent = outside.agent(listener.label, *args)
    stored = [json.loads(path.read_text()) for path in (outside.state / "gateway.json", enrolment(outside))]
    assert [each["format"] for each in stored] == [1, 1] and stored[1]["secret"] == ""
    for secret in (token[-26:-8], secret_of(token).hex(), *(each["private_key"] for each in stored)):
        assert secret not in logs + outside.log


@pytest.mark.parametrize("save", [
    lambda token: ("\ufeff" + token + "\r\n").encode("utf-16-le"), lambda token: token.encode("utf-16-be"),
    lambda token: ("\ufeff\u201c" + "\r\n  ".join(textwrap.wrap(token, 40)) + "\u201d\n").encode(),
    lambda token: f"'{token[:50]}\\\n{token[50:]}'".encode()], ids=["powershell", "utf-16", "mail", "shell"])
def test_a_token_works_as_people_save_it_and_its_file_may_then_go(outside, nowhere, tmp_path, save):
    path = tmp_path / "büro.token"
    path.write_bytes(save(outside.invite()))
    for _ in "12":
        agent = outside.agent(nowhere, "--token-file", native(path))
        agent.wait_log("connected as office")
        agent.close()
        path.unlink(missing_ok=True)


def test_a_token_file_that_is_gone_stands_for_its_last_token_alone(gateway, nowhere, tmp_path):
    first, second, path = gateway().start(), gateway().start(), tmp_path / "token"
    tokens = {each: each.invite() for each in (first, second)}
    (tmp_path / "agent.toml").write_text(f'[[agent]]\ntoken_file = "token"\nto = "{nowhere}"\nports = 1')
    for current in (first, second, first):
        path.write_text(tokens[current])
        agent = first.agent(nowhere, "--token-file", "token", cwd=tmp_path)
        agent.wait_log("connected as")
        agent.close()
        path.unlink()
        served = run("check", "agent.toml", "--state-dir", native(first.directory / "office"), cwd=tmp_path).stdout
        assert [line for line in served.splitlines() if "serves" in line] == [
            "serves the gateway %s:%d as office" % current.listen_address]


def test_the_old_token_undoes_a_new_one_with_a_wrong_address(outside, nowhere, server):
    good = outside.invite()
    for token, outcome in ((good, "connected as"), (None, "cannot connect"), (good, "connected as")):
        agent = outside.agent(nowhere, "--token", token or outside.invite(via=server().address))
        agent.wait_log(outcome)
        agent.close()


def test_a_used_a_replaced_and_an_expired_token_are_each_refused_with_their_cause(outside, nowhere):
    replaced, used = outside.invite(), outside.invite()
    expired = outside.invite("late", "--expires", "1ms")
    agent = outside.agent(nowhere, "--token", used)
    agent.wait_log("connected as")
    last = max(each["expires"] for each in json.loads((outside.state / "gateway.json").read_text())["agents"])
    wait_for(lambda: time.time() >= last)
    for token, cause in ((used, "used by another agent"), (replaced, "replaced by a newer"), (expired, "has expired")):
        message = refused_agent(outside, "--token", token)
        assert cause in message and "towline invite" in message and token[-20:] not in message
        outside.wait_log(f"refused an agent at .*{cause}")
    assert "has joined no gateway" in refused_agent(outside, code=2)
    assert "lost" not in agent.log and "disconnected" not in agent.log


def test_a_bad_or_misplaced_token_is_bad_usage_and_is_not_repeated(gateway, tmp_path):
    outside = gateway()
    token = outside.invite()
    typo = token[:60] + ("A" if token[60] != "A" else "B") + token[61:]
    for args, cause in ((["--token", token[:-9]], "cut off or mistyped"), (["--token", typo], "cut off or mistyped"),
                        (["--token", "office"], "not a token"), ([token], "TARGET: that is a token"),
                        (["--token-file", token], "--token-file: that is a token"),
                        (["--token-file", f"'{token[:-1]}'"], "that is a token"),
                        (["--token", token, "--token", token], "already")):
        message = refused_agent(outside, *args, code=2)
        assert cause in message and token[-30:-10] not in message
    (tmp_path / "token").write_text(token)
    assert "this is a token, not TOML" in run("run", native(tmp_path / "token")).stderr
    assert not (outside.directory / "other").exists()


def test_a_gateway_with_another_key_hears_no_secret(gateway, outside):
    token = gateway().invite(via=outside.listen_address)
    assert "another key than the gateway that made the token" in refused_agent(outside, "--token", token)
    assert "refused an agent" not in outside.log


def test_revoke_cuts_one_agent_and_its_streams_until_it_is_invited_again(outside, server):
    first, second = server().listen(), server().listen()
    agent = outside.join(first)
    cut = outside.connect(), first.accept()
    assert_round_trip(*cut)
    outside.join(second, name="lab")
    missed = outside.command("revoke", "ofice")
    assert missed.returncode == 1 and 'Did you mean "office"?' in missed.stderr
    assert outside.command("revoke", "Office").returncode == 0
    assert read_to_end(cut[0]) == read_to_end(cut[1]) == (b"", "reset")
    agent.wait_log("refuses this agent: its key is not enrolled.*towline invite office")
    assert_round_trip(outside.connect(), second.accept())
    agent.close()
    outside.join(first)


def test_a_second_process_with_the_same_key_takes_over_and_the_first_says_why(outside, nowhere):
    first = outside.agent(nowhere, "--token", outside.invite())
    first.wait_log("connected as")
    outside.agent(nowhere)
    first.wait_log("another process, at .*, has logged in with this agent's key")


@pytest.mark.linux
@pytest.mark.parametrize("side, call, count", [("agent", "fsync", 1), ("agent", "fsync", 2), ("agent", "connect", 2),
                                               ("gateway", "fsync", 1), ("gateway", "fsync", 2)])
def test_a_crash_in_enrolment_leaves_the_pair_able_to_finish_it(gateway, nowhere, side, call, count):
    """The first fsync is before a file's rename, and the second after it."""
    need_programs("strace")
    crash = {"prefix": ["strace", "-fo/dev/null", f"-einject={call}:signal=KILL:when={count}"], "wait": False}
    outside = gateway()
    token = outside.invite()
    outside.start(**(crash if side == "gateway" else {}))
    agent = outside.agent(nowhere, "--token", token, **(crash if side == "agent" else {}))
    assert (agent if side == "agent" else outside).wait() == -9
    if side == "agent":
        agent = outside.agent(nowhere, *(["--token", token] if (call, count) == ("fsync", 1) else []))
    else:
        outside.start()
    agent.wait_log("connected as office")


def test_an_agent_that_never_recorded_its_enrolment_is_still_known(gateway, nowhere):
    outside = gateway()
    agent = outside.agent(nowhere, "--token", outside.invite())
    before = enrolment(outside).read_bytes()
    outside.start().wait_log("agent office: connected")
    wait_for(lambda: enrolment(outside).read_bytes() != before)
    agent.close()
    enrolment(outside).write_bytes(before)
    outside.agent(nowhere).wait_log("connected as office")


def other_key(text):
    return json.dumps({**json.loads(text), "private_key": "A" * 43 + "="})


@pytest.mark.parametrize("damage, cause", [
    (lambda text: "", "is damaged"), (lambda text: text[:len(text) // 2], "is damaged"), (other_key, "is damaged"),
    (lambda text: "[" * 100_000, "is damaged"), (lambda text: text.replace('"format": 1', '"format": 3'), "format 3")],
    ids=["empty", "cut", "key", "nested", "newer"])
def test_a_damaged_file_is_reported_and_never_replaced(outside, nowhere, damage, cause):
    token = outside.invite()
    agent = outside.agent(nowhere, "--token", token)
    wait_for(lambda: json.loads(enrolment(outside).read_text())["used"])
    files = {path: damage(path.read_text()) for path in (outside.state / "gateway.json", enrolment(outside))}
    for path, text in files.items():
        path.write_text(text)
    outside.wait_log(f"gateway.json .*{cause}.*stay as they were")
    for args in (["gateway"], ["invite", "x", "--address", "127.0.0.1"], ["revoke", "office"]):
        result = outside.command(*args)
        assert result.returncode == 1 and cause in result.stderr
    assert cause in refused_agent(outside, "--token", token, home="office")
    assert {path: path.read_text() for path in files} == files
    assert "disconnected" not in agent.log


def test_invitations_made_at_once_share_one_key_and_none_is_lost(gateway):
    outside = gateway()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda name: outside.command("invite", name, "--address", "127.0.0.1"), "abcdef"))
    tokens = [each.stdout.strip() for each in results]
    assert sum("--same-cluster" in each.stderr for each in results) == 5  # one of them is the first
    assert len({token[-68:-29] for token in tokens}) == 1
    assert len(json.loads((outside.state / "gateway.json").read_text())["agents"]) == 6


def test_state_files_of_format_1_still_open(gateway, nowhere):
    outside = gateway()
    shutil.copytree(Path(__file__).parent / "state-format-1", outside.directory, dirs_exist_ok=True)
    stored = json.loads(enrolment(outside).read_text())
    enrolment(outside).write_text(json.dumps({**stored, "address": "%s:%d" % outside.listen_address}))
    outside.start().agent(nowhere).wait_log("connected as office")


@pytest.mark.linux
def test_a_file_that_receives_a_token_is_private(tmp_path):
    line = 'umask 022; "$0" invite office --address 127.0.0.1 --state-dir state > office.token'
    subprocess.run(["sh", "-c", line, BINARY], cwd=tmp_path, check=True)
    assert (tmp_path / "office.token").read_text().startswith("tl1_")
    assert (tmp_path / "office.token").stat().st_mode & 0o777 == 0o600


@pytest.mark.linux
def test_state_is_private_by_default_and_root_keeps_its_owner(root, gateway, tmp_path):
    environment = {"HOME": str(tmp_path / "home")}
    assert run("invite", "a", "--address", "127.0.0.1", env=environment, umask=0).returncode == 0
    state = tmp_path / "home/.local/state/towline"
    assert [path.stat().st_mode & 0o777 for path in (state, *state.iterdir())] == [0o700, 0o600]
    os.chown(state / "gateway.json", 54321, 54322)
    (state / "gateway.json.new").symlink_to(tmp_path / "victim")
    assert run("revoke", "a", env=environment).returncode == 0
    assert [(path.stat().st_uid, path.stat().st_gid) for path in state.iterdir()] == [(54321, 54322)]
    assert not (tmp_path / "victim").exists()
    (state / "gateway.json").unlink()
    os.chown(state, 54323, 54323)
    assert run("invite", "a", "--address", "127.0.0.1", env=environment).returncode == 0
    assert (state / "gateway.json").stat().st_uid == 54323


@pytest.mark.linux
def test_a_gateway_without_agents_shows_a_terminal_how_to_invite_one(gateway):
    screen, terminal = pty.openpty()
    outside = gateway().start(stderr=terminal, wait=False)
    shown = b""
    while b"towline agent --token" not in shown:
        shown += os.read(screen, 4096)
    port = outside.listen_address[1]
    assert f'towline invite NAME --address THIS-HOST:{port} --state-dir "{outside.state}"' in shown.decode()
    outside.close()
    assert "towline invite" not in outside.start().log
    for descriptor in (screen, terminal):
        with contextlib.suppress(OSError):
            os.close(descriptor)


@pytest.mark.parametrize("args, cause", [
    (["invite", "office"], "--address is required"), (["invite", "a b", "--address", "h"], "cannot be an agent's name"),
    (["invite", "a", "--address", "0.0.0.0"], "every address"), (["invite", "a", "--address=h", "--expires=9"], "unit"),
    (["gateway", "--encrypt", "alway"], 'Did you mean "always"'), (["gateway", "-p", "7443"], "listens for agents"),
    (["gateway", "--listen", "host:1"], "not an IP address"), (["gateway", "--resume-window", "8"], "not a size"),
    (["forward", "agent"], "towline gateway"), (["agent", "agent"], "cannot be an agent")])
def test_bad_usage_names_its_cause_and_writes_nothing(tmp_path, args, cause):
    result = run(*args, "--state-dir", native(tmp_path / "state"))
    assert (result.returncode, result.stdout) == (2, "") and cause in result.stderr
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("text, cause", [
    ('[[route]]\nto = "agent"', ":1: only a gateway"), ('[gateway]\n[[route]]\nto = "127.0.0.2"', ":1: no route leads"),
    ('[[route]]\nto = "127.0.0.2"\nresume = "5s"', ":3: resume: this is only for"),
    ('[gateway]\npreset = "k0s"', "belongs to a route"), ('[[agent]]\ntoken = "x"', "file of its own"),
    ('[[agent]]\ntoken_file = "gone"', ":2: token_file: cannot read"), ("[[agent]]", ":1: the agent has no token")])
def test_a_bad_file_names_its_line(tmp_path, text, cause):
    (tmp_path / "t.toml").write_text(text)
    result = run("check", native(tmp_path / "t.toml"), "--state-dir", native(tmp_path / "state"))
    assert result.returncode == 2 and cause in result.stderr


def test_a_taken_gateway_port_says_so(gateway, server):
    result = gateway().command("gateway", "--listen", server().listen().label)
    assert result.returncode == 1 and "--listen" in result.stderr
    assert WINDOWS or "address already in use" in result.stderr
