"""/metrics, /healthz and /readyz."""

import subprocess

import pytest
from support.echo import echoes, greeting
from support.needs import need_programs
from support.towline import run
from support.sockets import connect, free_port, read_to_end, reset, wait_for


def test_counters_start_at_zero_and_count(managed, echo):
    relay = managed()
    route = relay.route(echo(), allow="127.0.0.1")
    relay.write(route).start()
    for name in ("streams_total", "refused_total", "bytes_total", "dial_seconds_count", "reloads_total"):
        assert relay.metric(name) == 0
    clients = [relay.connect(source="127.0.0.1") for _ in range(3)]
    assert all(greeting(client) and echoes(client) for client in clients)
    clients[0].close()
    reset(clients[1])
    assert read_to_end(relay.connect(source="127.0.0.2")) == (b"", "fin")
    wait_for(lambda: relay.metric("streams_open") == 1, "two to close")
    relay.write(route).reload()
    assert [relay.metric(*which) for which in [
        ("streams_total", "clean"), ("streams_total", "aborted"), ("refused_total", "allow"), ("bytes_total", "target"),
        ("bytes_total", "client"), ("dial_seconds_bucket", "+Inf"), ("dial_seconds_count",)]] == [1, 1, 1, 15, 18, 3, 3]


@pytest.mark.linux
def test_promtool_accepts_any_name(gateway, managed, echo):
    need_programs("promtool")
    relay, ends = managed(), managed()
    relay.write(relay.route(echo(), name='é "a\\n"} 1')).start()
    gateway("--metrics", "%s:%d" % ends.metrics).start().join()
    assert ends.metric("tunnel_up", 'peer="office"') == 1
    assert relay.metric("streams_open", r'route="é \"a\\n\"} 1"') == 0
    for each in (relay, ends):
        result = subprocess.run(["promtool", "check", "metrics"], input=each.get("/metrics")[1], text=True,
                                capture_output=True)
        assert (result.returncode, result.stderr.strip()) == (0, "")


def test_ready_follows_the_target_without_any_client(managed, server):
    relay, target = managed(), server()
    relay.write(relay.route(target)).start()
    assert relay.get("/healthz") == (200, "ok\n") and relay.get("/readyz") == (503, "no target answers\n")
    target.listen()
    wait_for(lambda: relay.get("/readyz?verbose")[0] == 200, "it to be ready")
    target.close()
    wait_for(lambda: relay.get("/readyz")[0] == 503, "it not to be ready")
    assert relay.get("/")[0] == 404


def test_scrapers_that_stall_delay_nobody(managed, echo, cleanup):
    relay, target = managed(), echo()
    ports = {relay.address[1], *(free_port(relay.host) for _ in range(400))}
    host, inside = target.server_address
    relay.write(relay.route(to=host, ports=[f"{port}:{inside}" for port in ports])).start()
    for number in range(40):
        scraper = cleanup.enter_context(connect(relay.metrics, receive_buffer=2048))
        scraper.sendall([b"GET /metrics HTTP/1.1\r\n\r\n", b"GET /me", b"\x16\x03", b"GET /" + b"a" * 9000][number % 4])
    assert greeting(relay.connect()) == b"a" and relay.metric("streams_open") == 1


@pytest.mark.parametrize("address, cause", [("127.0.0.1", "has no port"), ("a:1", "not an IP"), (":2", "metrics are")])
def test_bad_addresses(address, cause):
    result = run("forward", "127.0.0.1:1", "-p", 2, "--metrics", address)
    assert result.returncode == 2 and cause in result.stderr
