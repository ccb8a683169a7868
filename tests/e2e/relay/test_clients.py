"""What depends on a client's address: the PROXY header, and the cap."""

import socket
import struct
import subprocess

import pytest
from support.echo import greeting
from support.needs import need_programs
from support.towline import run
from support.sockets import client_hello, fresh_address, read_exactly, read_to_end, reset, wait_for

SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
HAPROXY = """
defaults
  mode http
  timeout client 30s
frontend reader
  bind %s:%d accept-proxy
  http-request return status 200 content-type text/plain lf-string "%%ci %%cp %%fi %%fp"
"""


def header(client):
    ends = [client.getsockname(), client.getpeername()]
    return SIGNATURE + b"\x21\x11\0\x0c" + b"".join(socket.inet_aton(host) for host, _ in ends) + \
        struct.pack(">HH", *(port for _, port in ends))


@pytest.mark.tunnelled
def test_every_attempt_starts_with_the_header(relay_to, server):
    target = server().listen()
    client = relay_to(target, "--proxy-protocol").connect(source=fresh_address())
    client.sendall(client_hello())
    for _ in range(2):
        accepted = target.accept()
        assert read_exactly(accepted, 28 + len(client_hello())) == header(client) + client_hello()
        reset(accepted)


def test_a_check_says_that_it_is_local(forward, server):
    target = server()
    forward(target, "--proxy-protocol", "--health=tcp", "--health-interval=100ms")
    assert read_to_end(target.listen().accept()) == (SIGNATURE + b"\x20\0\0\0", "fin")


@pytest.mark.linux
@pytest.mark.parametrize("way", ["direct", "IPv6", "gateway", "agent"])
def test_haproxy_reads_it(own_network, start, gateway, cleanup, tmp_path, way):
    need_programs("haproxy")
    (tmp_path / "haproxy.cfg").write_text(HAPROXY % ("127.0.0.1", 8000))
    cleanup.callback(cleanup.enter_context(subprocess.Popen(["haproxy", "-db", "-f", tmp_path / "haproxy.cfg"])).kill)
    if way in ("gateway", "agent"):
        relay = gateway(*["--proxy-protocol"] * (way == "gateway")).start()
        relay.join(flags=["127.0.0.1:8000", *["--proxy-protocol"] * (way == "agent")])
    else:
        relay = start("forward", "127.0.0.1:8000", "-p", 9000, "--proxy-protocol")
        relay.address = ("::1" if way == "IPv6" else "127.0.0.2", 9000)
    client = relay.connect(source=None if way == "IPv6" else "127.0.0.77")
    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
    seen = read_to_end(client)[0].decode().splitlines()[-1]
    assert seen == "%s %d %s %d" % (*client.getsockname()[:2], *relay.address)


def test_one_client_has_a_cap_that_others_do_not_share(managed, echo):
    relay = managed()
    route = relay.route(echo())
    first = relay.write(route).start().connect(source="127.0.0.2")
    assert greeting(first)
    relay.write(route, max_per_client=2).reload()
    assert greeting(relay.connect(source="127.0.0.2"))
    assert read_to_end(relay.connect(source="127.0.0.2")) == (b"", "fin")
    relay.wait_log("refused 127.0.0.2 .* raise max_per_client")
    assert greeting(relay.connect(source="127.0.0.3"))
    assert "`max_per_client` has refused 1" in run("status", "--name", relay.name).stdout
    first.close()
    wait_for(lambda: relay.metric("streams_open") == 2, "a place")
    assert greeting(relay.connect(source="127.0.0.2")) and relay.metric("refused_total", "max_per_client") == 1
