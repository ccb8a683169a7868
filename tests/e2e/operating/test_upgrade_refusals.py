"""An upgrade that cannot work changes nothing, and says why."""

import os
import resource
import shutil
import socket
from pathlib import Path

import pytest
from support.echo import echoes, greeting
from support.sockets import fill, free_port, read_exactly, same, wait_for
from support.towline import BINARY, SANITIZED, run
from support.upgrades import refusal, try_upgrade, upgrade

INTRODUCTION = """#!/bin/sh\necho '{"towline": "9.0.0", "formats": [%d]}'\n"""


@pytest.fixture
def program(tmp_path):
    return shutil.copy(BINARY, tmp_path / "towline")


@pytest.fixture
def refuses(managed, echo, program):
    """Has the relay try, and checks that it says `why` and works as before. Its `relay` runs `program`."""
    target, relay = echo(), managed()
    relay.write(relay.route(target)).start(program=[program])
    assert greeting(client := relay.connect()) == b"a"

    def refuses(why):
        result = try_upgrade(relay)
        assert (result.returncode, result.stdout) == (1, "") and why in result.stderr, result.stderr
        assert "Nothing was changed" in result.stderr
        relay.wait_log("the upgrade has changed nothing")
        assert echoes(client) and greeting(relay.connect()) == b"a"
        program.unlink(missing_ok=True)
        shutil.copy(BINARY, program)
        relay.write(relay.route(target))
        assert upgrade(relay) == (2, 0) and echoes(client)

    refuses.relay, refuses.target = relay, target
    return refuses


@pytest.mark.linux
@pytest.mark.parametrize("content, mode, why", [
    (None, 0, "no such file"),
    (lambda: BINARY.read_bytes()[:100_000], 0o755, "is not towline, or is cut short"),
    (lambda: b"", 0o755, "is not towline, or is cut short"),
    (BINARY.read_bytes, 0o644, "permission denied"),
    (lambda: b"#!/bin/sh\necho hello\n", 0o755, 'is not towline, or is cut short: it exits with 0, and says "hello"'),
    (lambda: (INTRODUCTION % 99).encode(), 0o755, "is towline 9.0.0, which cannot take over from this version"),
    (lambda: (INTRODUCTION % 1 + "kill -SEGV $$").encode(), 0o755, "9.0.0 cannot take over: it exits with 139"),
    (lambda: (INTRODUCTION % 1 + """echo '{"listeners": []}'; echo >> "$0" """).encode(), 0o755,
     "changed while it was being checked"),
], ids=["missing", "cut short", "empty", "not executable", "another", "format", "crashes", "still being written"])
def test_a_bad_program(refuses, program, content, mode, why):
    program.unlink()
    if content:
        program.write_bytes(content())
        program.chmod(mode)
    refuses(why)


@pytest.mark.linux
def test_a_program_that_answers_and_then_cannot_be_run(refuses, program):
    program.unlink()
    program.write_text(INTRODUCTION % 1 + """echo '{"listeners": []}'; chmod -x "$0" """)
    program.chmod(0o755)
    refuses("permission denied")


@pytest.mark.linux
def test_a_bad_file(refuses):
    refuses.relay.write(refuses.relay.route(refuses.target, hodl="1s"))
    refuses('Did you mean "hold"?')


@pytest.mark.linux
def test_a_mistake_that_shows_only_after_names_have_been_resolved(refuses):
    """Each look-up is worth a line in a log, which must not hide the error."""
    relay = refuses.relay
    relay.write(relay.route(to="localhost:1"), tail="[[agent]]\ntoken_file = 'absent'\nto = '::1'\n")
    refuses("absent")


@pytest.mark.linux
@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs the usual layout of memory")
def test_no_thread_for_the_new_program(forward, server):
    relay = forward(server())
    # The next program asks for a stack of this size for each thread.
    resource.prlimit(relay.pid, resource.RLIMIT_STACK, (1 << 47, resource.RLIM_INFINITY))
    said = refusal(relay)
    assert "cannot start the log's thread" in said and "Install" not in said


@pytest.mark.linux
def test_too_few_descriptors(own_network, forward, server):
    relay = forward(server())
    limits = resource.prlimit(relay.pid, resource.RLIMIT_NOFILE)
    used = {int(name) for name in os.listdir(f"/proc/{relay.pid}/fd")}
    free = [number for number in range(100) if number not in used]
    for spare in (3, 9):
        resource.prlimit(relay.pid, resource.RLIMIT_NOFILE, (free[spare], limits[1]))
        said = refusal(relay)
        assert "too many open files" in said and "Install" not in said


@pytest.mark.linux
def test_a_new_port_that_is_taken(refuses, server):
    relay, taken = refuses.relay, server().listen()
    relay.write(relay.route(refuses.target), relay.route(refuses.target, bind=taken.host, ports=taken.port))
    refuses(f"cannot listen on {taken.label}: address already in use")


@pytest.mark.linux
def test_a_move_to_every_address_when_another_program_has_the_port_on_one(own_network, refuses, server):
    relay = refuses.relay
    server("127.0.0.1", relay.address[1]).listen()
    relay.write(relay.route(refuses.target, bind="0.0.0.0"))
    refuses(f"cannot listen on 0.0.0.0:{relay.address[1]}: address already in use")


@pytest.mark.linux
@pytest.mark.parametrize("protocol", ["tcp", "udp"])
@pytest.mark.parametrize("ours, theirs, wanted, shared", [
    ("127.0.0.1", "127.0.0.1", "0.0.0.0", True), ("0.0.0.0", "0.0.0.0", "127.0.0.1", True),
    ("127.0.0.1", "127.0.0.2", "0.0.0.0", False), ("::1", "::1", "::", True)])
def test_a_move_to_an_address_that_another_program_shares(own_network, managed, protocol, ours, theirs, wanted, shared):
    relay = managed()
    route = {"to": "127.0.0.9:1", "ports": f"6443/{protocol}", "probe": False}
    relay.write({**route, "bind": ours, "reuse_port": shared}).start()
    with socket.socket(socket.AF_INET6 if ":" in theirs else socket.AF_INET,
                       socket.SOCK_DGRAM if protocol == "udp" else socket.SOCK_STREAM) as other:
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        other.bind((theirs, 6443))
        if protocol == "tcp":
            other.listen()
        relay.write({**route, "bind": wanted})
        assert "address already in use" in refusal(relay)
    assert upgrade(relay) == (0, 0)


@pytest.mark.linux
def test_a_port_that_is_taken_just_after_the_check_cuts_no_stream(refuses, program, server, tmp_path):
    relay, taken = refuses.relay, server().listen()
    assert greeting(client := relay.connect()) == b"a"
    checked = relay.file.read_text()
    relay.write(relay.route(refuses.target), relay.route(refuses.target, bind=taken.host, ports=taken.port))
    relay.file.rename(tmp_path / "next")
    relay.file.write_text(checked)
    program.unlink()
    program.write_text(f'#!/bin/sh\n[ "$1" = run ] && mv "{tmp_path}/next" "$2"\nexec "{BINARY}" "$@"')
    program.chmod(0o755)
    result = try_upgrade(relay)
    assert result.returncode == 1 and f"and 0 could not be; but it cannot listen on {taken.label}" in result.stderr
    assert echoes(client) and greeting(relay.connect()) == b"a"


@pytest.mark.linux
def test_a_new_gateway_that_could_not_write_its_state(managed, echo, tmp_path):
    target, relay = echo(), managed()
    relay.write(relay.route(target)).start("--state-dir", tmp_path / "state")
    assert greeting(client := relay.connect()) == b"a"
    relay.write(relay.route(target), relay.route(to="agent", ports=free_port(relay.host)),
                tail=f"[gateway]\nlisten = '{relay.host}:{free_port(relay.host)}'\n")
    (tmp_path / "state").symlink_to(tmp_path / "unmounted" / "state")
    (tmp_path / "unmounted").symlink_to("/proc/none")
    result = try_upgrade(relay)
    assert result.returncode == 1 and "unmounted/state" in result.stderr, result.stderr
    (tmp_path / "state").unlink()
    assert upgrade(relay) == (1, 0) and echoes(client)
    assert [each.name for each in (tmp_path / "state").iterdir()] == ["gateway.json"]


@pytest.mark.linux
def test_state_that_cannot_be_saved_loses_no_stalled_byte(forward, server):
    listener = server().listen()
    relay = forward(listener, "--log-level=warning", wait=False)
    wait_for(lambda: run("streams", "--name", relay.pid).returncode == 0)
    client, target = relay.connect(), listener.accept()
    data = fill(client)
    resource.prlimit(relay.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    assert "cannot save the streams' state: file too large" in try_upgrade(relay).stderr
    assert same(read_exactly(target, len(data)), data)


@pytest.mark.linux
@pytest.mark.parametrize("tunnelled", [False, True], ids=["forward", "gateway"])
def test_a_program_that_cannot_be_run_after_all_loses_no_stalled_byte(forward, gateway, server, program, tunnelled):
    listener = server().listen()
    if tunnelled:
        (relay := gateway().start(program=[program])).join(listener)
    else:
        relay = forward(listener, program=[program])
    client, target = relay.connect(), listener.accept()
    up, down = fill(client), fill(target)
    for _ in range(2):  # the second time, the bytes lie in the file that the upgrade in between has left
        program.unlink()
        program.write_text(INTRODUCTION % 1 + """echo '{"listeners": []}'; chmod -x "$0" """)
        program.chmod(0o755)
        assert "permission denied" in try_upgrade(relay).stderr
        program.unlink()
        shutil.copy(BINARY, program)
        assert upgrade(relay) == (1, 0)
    assert same(read_exactly(target, len(up)), up) and same(read_exactly(client, len(down)), down)
    wait_for(lambda: "towline-handover" not in Path(f"/proc/{relay.pid}/maps").read_text(), "that file to be freed")


@pytest.mark.linux
def test_the_program_is_found_through_the_link_that_started_it(forward, server, program, tmp_path):
    (link := tmp_path / "current").symlink_to(BINARY)
    relay = forward(server(), program=[link])
    link.unlink()
    link.symlink_to(program)
    upgrade(relay)
    assert os.readlink(f"/proc/{relay.pid}/exe") == str(program)


@pytest.mark.windows
def test_windows_says_to_restart(managed, echo):
    relay = managed()
    relay.write(relay.route(echo())).start()
    result = run("upgrade", "--name", relay.name)
    assert result.returncode == 1 and "on Windows, a process cannot hand its streams" in result.stderr
    assert greeting(relay.connect()) == b"a"
