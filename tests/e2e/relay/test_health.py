"""Active checks keep new clients away from a target that is dead, frozen or not ready."""

import http.client
import os
import signal
import ssl
import subprocess
import sys

import pytest
from support.pki import Identity
from support.resolver import Resolver
from support.timers import before_timer
from support.towline import ROOT, run
from support.sockets import PATIENCE, client_hello, connect, fresh_address, wait_for

CONTROLLER = """
import pathlib, sys, types
from support.https import Https
stem, host = sys.argv[1:]
ready = lambda _: (503 if pathlib.Path(stem + host).exists() else 401, "")
identity = types.SimpleNamespace(crt=stem + ".crt", key=stem + ".key")
Https(identity, {"/readyz": ready, "/": (200, host)}, host, 6443)
print(flush=True)
sys.stdin.read()
"""
TRUSTING = ssl._create_unverified_context()


@pytest.fixture
def identity(tmp_path):
    return Identity(tmp_path / "api", "CN=api")


def fetch(address):
    connection = http.client.HTTPSConnection(*address, timeout=PATIENCE, context=TRUSTING)
    try:
        connection.request("GET", "/")
        return connection.getresponse().read().decode()
    finally:
        connection.close()


@pytest.mark.parametrize("fault", ["killed", "frozen", "503"])
def test_no_new_client_fails_while_each_of_three_targets_does(managed, identity, cleanup, tmp_path, fault):
    def controller(host):
        process = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", CONTROLLER, tmp_path / "api", host],
                                                         cwd=ROOT / "tests", stdin=-1, stdout=-1))
        cleanup.callback(process.kill)
        process.stdout.readline()
        return process

    def three_dials():
        return sorted(fetch(relay.address) for _ in range(3))

    hosts = sorted(fresh_address() for _ in range(3))
    processes = dict(zip(hosts, map(controller, hosts)))
    relay = managed()
    relay.write(relay.route(to=hosts, ports=f"{relay.address[1]}:6443", health_interval="100ms")).start()
    assert "checks https:/readyz every" in relay.log
    for host in hosts:
        wait_for(lambda: relay.metric("target_up") == 3, "all to be up")
        assert three_dials() == hosts
        if fault == "503":
            (tmp_path / f"api{host}").touch()
            relay.wait_log(f"target {host}:6443 does not answer: /readyz says 503")
        else:
            processes[host].send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
            os.waitid(os.P_PID, processes[host].pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        assert set(three_dials() + three_dials()) == set(hosts) - {host}
        wait_for(lambda: relay.metric("target_up") == 2, "one to be down")
        if fault == "killed":
            controller(host)
        processes[host].send_signal(signal.SIGCONT)
        (tmp_path / f"api{host}").unlink(missing_ok=True)


def test_targets_that_all_look_down_are_tried_anyway(managed, https, identity):
    targets = [https(identity, {"/": (200, "served"), "/livez": (500, "")}) for _ in "ab"]
    relay = managed()
    relay.write(relay.route(*targets, health="https:/livez")).start().wait_log("/livez says 500", 2)
    assert fetch(relay.address) == "served" and relay.get("/readyz")[0] == 503


@pytest.mark.parametrize("tunnelled", [False, True])
@pytest.mark.parametrize("check, healthy", [("tcp", 3), ("tls", 2), ("https", 1)])
def test_each_kind_of_check_asks_for_more(start, gateway, https, identity, echo, check, healthy, tunnelled):
    targets = [https(identity, otherwise=(403, "")), https(identity, otherwise=(502, "")), echo()]
    if tunnelled:
        relay = gateway("--health", check).start()
        relay.agent("--token", relay.invite(), targets[healthy - 1].label)
        assert relay.wait_log(r"target agent port \d+ answers")
        return
    with before_timer(2):  # a check's limit
        relay = start("forward", *(each.label for each in targets), "--bind", fresh_address(), "-p6443",
                      "--health", check)
        verdicts = [relay.wait_log(f"target {each.label} (answers|does not)")[1] for each in targets]
    assert verdicts == ["answers"] * healthy + ["does not"] * (3 - healthy)


@pytest.mark.parametrize("opted_in", [False, True])
def test_streams_of_a_fallen_target_are_reset_only_if_asked(managed, https, identity, opted_in):
    target, relay = https(identity), managed()
    relay.write(relay.route(target, health="https", health_interval="100ms", reset_when_down=opted_in)).start()
    with TRUSTING.wrap_socket(connect(relay.address)) as watch:
        target.otherwise, checks = (503, ""), len(target.requests)
        wait_for(lambda: len(target.requests) > checks + 3, "more checks")
        assert relay.metric("streams_total", "aborted") == opted_in
        if not opted_in:
            watch.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert watch.recv(12) == b"HTTP/1.1 503"


def test_a_default_port_that_answers_503_is_in_use(managed, https, identity):
    hosts, relay = [https(identity, port=6443, otherwise=(503, "")).host for _ in "ab"], managed()
    https(identity, host=hosts[0], port=8132)
    relay.write({"bind": relay.host, "to": hosts}).start().wait_log("warning target .* says 503", 2)
    report = relay.status()
    assert [target["health"] for target in report["routes"][0]["targets"]] == ["down", "down"] and not report["ready"]


def test_a_passed_check_outweighs_a_hang_up(managed, https, identity, server):
    target, relay = server().listen(), managed()
    relay.write(relay.route(target, health="tls", health_interval="100ms", hold="0s")).start()
    client = relay.connect()
    client.sendall(client_hello())
    while not relay.metric("streams_total", "unserved"):
        target.accept().close()
    target.close()
    https(identity, host=target.host, port=target.port)
    wait_for(lambda: relay.metric("target_up") == 1, "a check to pass")


def test_a_reload_keeps_health_and_ends_the_checks_that_it_removes(managed, https, identity):
    kept, removed, relay = https(identity, otherwise=(503, "")), https(identity), managed()
    relay.write(relay.route(kept, removed, health="https", health_interval="100ms")).start().wait_log("says 503")
    with TRUSTING.wrap_socket(connect(relay.address)):
        relay.write(relay.route(kept, health="https", health_interval="101ms")).reload()
        for _ in "ab":  # the first round lets a check that was under way arrive
            counts = len(kept.requests), len(removed.requests)
            wait_for(lambda: len(kept.requests) > counts[0] + 2, "more checks")
        assert len(removed.requests) == counts[1] and relay.log.count("says 503") == 1


@pytest.mark.linux
def test_a_failing_address_of_a_name_is_named(own_network, managed, https, identity, tmp_path):
    resolver, relay = Resolver(tmp_path), managed()
    resolver.point("127.0.0.2", "127.0.0.3")
    https(identity, host="127.0.0.2", port=443)
    https(identity, host="127.0.0.3", port=443, otherwise=(503, ""))
    relay.write(relay.route(to="controller:443", health="https")).start(prefix=resolver.prefix)
    hop, = wait_for(lambda: relay.status()["broken"], "the verdict")
    assert hop["detail"] == "controller:443 at 127.0.0.3:443: /readyz says 503"


@pytest.mark.parametrize("flags, cause", [
    (["--health", "ping"], "is not a health check"), (["--health", "https:/a b"], "is not a health check"),
    (["--health=tcp", "--health-interval=1ms"], "too short"), (["--reset-when-down"], "has no health check")])
def test_bad_settings(flags, cause):
    result = run("forward", "127.0.0.1:1", "-p", 2, *flags)
    assert result.returncode == 2 and cause in result.stderr
