"""What is logged, and that logging never gets in the way of traffic."""

import json
import os
import re
import subprocess

import pytest
from support.timers import before_timer
from support.towline import run
from support.sockets import assert_round_trip, background, read_to_end, wait_for


def churn(relay, listener, count):
    for _ in range(count):
        with relay.connect() as client, listener.accept() as target:
            assert_round_trip(client, target)


def test_the_summary(forward, server):
    up, down = server().listen(), server()
    relay = forward(up, down, "--allow", "127.0.0.0/8")
    for line in ["%s:%d -> %s, %s" % (*relay.address, up.label, down.label), "reachable from this host only",
                 "admits 127.0.0.0/8", f"target {up.label} answers",
                 f"target {down.label} does not answer: connection refused"]:
        assert line in relay.log


def test_streams_are_logged_at_debug_level_only(forward, server):
    listener = server().listen()
    relay = forward(listener, "--log-level", "INFO")
    churn(relay, listener, 1)
    relay.close()
    assert "stopped: 1 connections" in relay.log and "stream peer" not in relay.log


def test_repeated_errors_are_counted_not_repeated(forward, server):
    relay = forward(server(), "--allow", "192.0.2.1")
    for _ in range(200):
        with relay.connect() as client:
            read_to_end(client)
    relay.close()
    lines = re.findall(r"refused 127.*", relay.log)
    assert len(lines) <= 4
    assert len(lines) + sum(map(int, re.findall(r"\(and (\d+) more like it", relay.log))) == 200


def test_json_lines_hold_any_text(start, server, tmp_path):
    target, spare = server(), server()
    name = 'é "x" \\ {}'
    path = tmp_path / "t.toml"
    path.write_text(f"[[route]]\nname='{name}'\nto='{target.label}'\nbind='{spare.host}'\nports={spare.port}")
    spare.close()
    relay = start("run", path, "--log-format", "json")
    relay.close()
    records = [json.loads(line) for line in relay.log.splitlines()]
    assert records[0]["message"] == f"route {name}:"
    assert {tuple(record) for record in records} == {("time", "level", "message")}
    failure = json.loads(run("run", "no\nsuch\x1b[2J", "--log-format", "json").stderr)
    assert failure["level"] == "error" and r"no\x0asuch\x1b[2J" in failure["message"]


def test_a_log_file_is_rotated_and_takes_the_place_of_stderr(forward, server, tmp_path):
    path = tmp_path / "lög" / "towline.log"
    path.parent.mkdir()
    path.write_bytes(b"\n" * (10 << 20))
    relay = forward(server().listen(), "--log-file", path, wait=False)
    relay.close()
    assert relay.log == ""
    assert "listening: " in path.read_text()
    assert path.with_name("towline.1.log").stat().st_size == 10 << 20


def test_an_unwritable_log_file_exits_1(tmp_path):
    result = run("forward", "127.0.0.2", "--log-file", tmp_path)
    assert result.returncode == 1 and "--log-file" in result.stderr


@pytest.mark.linux
def test_a_blocked_stderr_costs_lines_and_stalls_no_traffic(forward, server):
    listener = server().listen()
    relay = forward(listener, wait=False, stderr=subprocess.PIPE)
    churn(relay, listener, 6000)
    with before_timer(1):  # how long an exit waits for the log
        reading = background(relay.process.stderr.read)
        relay.close()
    assert re.search(rb"dropped \d+ log lines", wait_for(reading.result))


@pytest.mark.linux
@pytest.mark.parametrize("state", ["blocked", "broken", "closed", "full disk"])
def test_a_useless_stderr_stops_neither_traffic_nor_the_exit(forward, server, cleanup, state):
    listener = server().listen()
    options = {"closed": {"preexec_fn": lambda: os.closerange(0, 3)},
               "full disk": {"stderr": cleanup.enter_context(open("/dev/full", "wb"))}}
    relay = forward(listener, wait=False, **options.get(state, {"stderr": subprocess.PIPE}))
    if state == "broken":
        relay.process.stderr.close()
    churn(relay, listener, 1000)
    relay.interrupt()
    assert relay.wait() == 0


@pytest.mark.linux
@pytest.mark.parametrize("to_file", [True, False], ids=["--log-file", "stderr"])
def test_a_full_disk_tears_no_line_and_the_losses_are_counted(root, forward, server, cleanup, tmp_path, to_file):
    disk, listener = tmp_path / "disk", server().listen()
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
    (disk / "filler").write_bytes(bytes(56 << 10))
    log = disk / "log"
    flags, options = (["--log-file", log], {}) if to_file else ([], {"stderr": cleanup.enter_context(open(log, "wb"))})
    relay = forward(listener, "--log-format=json", *flags, wait=False, **options)
    churn(relay, listener, 200)
    if to_file:
        relay.wait_log("log lines are being lost: .*No space left")
    wait_for(lambda: log.stat().st_size > (8 << 10) - 300, "the disk to fill")
    churn(relay, listener, 200)
    (disk / "filler").unlink()
    relay.close()
    messages = [json.loads(line)["message"] for line in log.read_text().splitlines()]
    lost = sum(int(count) for count in re.findall(r"lost (\d+) log lines: .*No space left", "\n".join(messages)))
    assert lost > 0 and lost + sum(each.startswith("stream peer") for each in messages) == 400
