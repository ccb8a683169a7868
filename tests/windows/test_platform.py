"""What differs in towline.exe."""

import json
import os
import pty
import re
import select
import ssl
import subprocess

import pytest
from services import wine
from stand_ins import LAN, STAND_IN, Guest
from support.hardening import missing_protections
from support.needs import need_programs
from support.pki import Identity
from support.towline import BINARY, COMMAND, run
from support.sockets import PATIENCE, free_port, fresh_address, read_to_end, reset, wait_for

pytestmark = pytest.mark.windows


def test_it_needs_no_library_that_windows_lacks():
    need_programs("objdump")
    imports = re.findall(r"DLL Name: (\S+)\.dll", subprocess.check_output(["objdump", "-p", BINARY], text=True))
    assert "kernel32" in map(str.lower, imports)
    assert set(map(str.lower, imports)) <= {"advapi32", "crypt32", "dbghelp", "iphlpapi", "kernel32", "msvcrt", "ole32",
                                            "ntdll", "oleaut32", "psapi", "shell32", "user32", "userenv", "ws2_32"}


def test_no_socket_is_inheritable_even_for_a_moment():
    """Winsock's socket() makes one that is, and a program started by another thread would keep it open."""
    need_programs("objdump")
    headers = subprocess.check_output(["objdump", "-p", BINARY], text=True)
    functions = re.findall(r"^\t\w+\t +\d+ +(\w+)$", headers, re.M)
    assert "WSASocketW" in functions and "socket" not in functions


def test_a_taken_port_mentions_portproxy(server):
    taken = server().listen()
    error = run("forward", "127.0.0.2:1", "--bind", taken.host, "-p", taken.port).stderr
    assert "10048" in error and "netsh interface portproxy show all\n" in error
    assert f"netsh interface portproxy delete v4tov4 listenport={taken.port} listenaddress={taken.host}\n" in error


def test_a_listener_on_the_lan_address_keeps_a_wildcard_from_listening(server, guest):
    taken = server(LAN, free_port("0.0.0.0")).listen()
    result = run("forward", "127.0.0.2:1", "-p", taken.port)
    assert result.returncode == 1 and f"listenport={taken.port} listenaddress={LAN}\n" in result.stderr


def test_each_port_of_a_range_costs_one_handle(start):
    def handles(ports):
        name = f"range-{os.getpid()}-{ports}"
        start("forward", "127.0.0.2", "--bind", fresh_address(), "-p", ports, "--name", name)
        process = json.loads(run("status", "--name", name, "--json").stdout)["pid"]
        return int(wine(STAND_IN, "--handles", process).stdout)

    assert 490 < handles("30000-30501") - handles("30000-30001") < 510


def test_it_keeps_the_pc_awake_only_while_it_has_streams(forward, server):
    """Wine has no sleep, so only the log shows it."""
    target = server().listen()
    relay = forward(target, "--keep-awake")
    assert "awake" not in relay.log
    with relay.connect(), target.accept():
        relay.wait_log("keeping this machine awake")
        assert "sleep" not in relay.log
    relay.wait_log("letting this machine sleep")


@pytest.mark.parametrize("name", ["towline.exe", "towlinew.exe"])
def test_each_program_has_its_version_and_a_manifest(name):
    image = BINARY.with_name(name).read_bytes()
    version = run("--version").stdout.split()[1]
    for key, value in (("ProductVersion", version), ("OriginalFilename", name)):
        assert re.search(rb"\0+".join(re.escape(each.encode("utf-16-le")) for each in (key, value)), image)
    assert b'<requestedExecutionLevel level="asInvoker"' in image
    assert missing_protections(BINARY.with_name(name)) <= ({"assertions"} if name == "towlinew.exe" else set())


@pytest.mark.parametrize("trusted, name, days, outcome", [
    (True, None, (-1, 30), "the ingress answers 404"), (False, None, (-1, 30), "has a CA of its own"),
    (True, "192.0.2.9", (-1, 30), "mismatch"), (True, None, (-9, -2), "expired")])
def test_a_server_is_verified_by_the_chain_that_windows_builds(https, start, tmp_path, trusted, name, days, outcome):
    """Wine has all its roots from the start, so no test sees one being fetched."""
    root, host = Identity(tmp_path / "root", f"CN=Root {fresh_address()}", days=(-30, 30)), fresh_address()
    if trusted:
        (tmp_path / "root.der").write_bytes(ssl.PEM_cert_to_DER_cert(root.crt.read_text()))
        assert wine(STAND_IN, "--trust", tmp_path / "root.der").returncode == 0
    ingress = https(root.issue("ingress", "CN=ingress", name or host, days=days), host=host)
    token = run("invite", "a", "--address", f"wss://{ingress.label}/t", "--state-dir", tmp_path / "gateway").stdout
    start("agent", "--token", token.strip(), "--state-dir", tmp_path / "agent").wait_log(outcome)


def test_an_agent_knows_its_gateways_host_although_an_adapter_has_come(gateway, cleanup):
    outside = gateway("--hold", "1s").start()
    Guest(cleanup)
    agent = outside.agent("--token", outside.invite(), outside.address[0])
    agent.wait_log("connected as")
    assert read_to_end(outside.connect()) == (b"", "fin")
    agent.wait_log("leads back to this relay")


def test_a_held_client_that_resets_after_its_request_is_let_go(forward, server):
    name = f"held-{os.getpid()}"
    relay = forward(server(), "--hold", "1h", "--name", name)
    client = relay.connect()
    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
    wait_for(lambda: json.loads(run("streams", "--name", name, "--json").stdout)["streams"], "the stream to be held")
    reset(client)
    assert relay.stream_line()["end"] == "client left while held"


def test_reuse_port_is_refused():
    result = run("forward", "127.0.0.2", "--reuse-port")
    assert result.returncode == 2 and "--reuse-port is not possible on Windows" in result.stderr


def test_a_console_gets_unicode():
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal:
        subprocess.run([*COMMAND, "run", "é日本.toml"], stdin=theirs, stdout=theirs, stderr=theirs, timeout=30)
        seen = b""
        while b"Check" not in seen:
            seen += terminal.read(65536)
    os.close(theirs)
    assert "é日本.toml" in seen.decode()


def test_ctrl_c_reaches_both_bootstrap_and_a_wsl_exe_that_has_taken_the_console(windows, cleanup):
    host, (ours, theirs) = fresh_address(), pty.openpty()
    for descriptor in (ours, theirs):
        cleanup.callback(os.close, descriptor)
    relay = cleanup.enter_context(subprocess.Popen(
        ["setsid", "--ctty", *COMMAND, "bootstrap", "kubeadm", "--address", host, "--bind", host, "--to",
         fresh_address(), "--drain=0s", "--", "wsl", "--interactive"],
        stdin=theirs, stdout=theirs, stderr=theirs, env=windows.environment))
    cleanup.callback(relay.kill)
    seen = bytearray()

    def shown(text):
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 65536))
        return text in seen

    wait_for(lambda: shown(b"waiting"), "wsl.exe to have the console")
    os.write(ours, b"\x03")
    wait_for(lambda: shown(b"stopped:"), "the relay to stop")
    assert relay.wait(PATIENCE) == 1 and shown(b"interrupted") and not shown(b"succeeded")
    wait_for(lambda: shown(b"but no controller"), "the error")
    assert b"\n" in seen and not re.search(b"(?<!\r)\n", seen)
