"""The Windows service under Wine's service manager, and the logon program."""

import contextlib
import os
import re
import shutil
import signal
import struct
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from stand_ins import STAND_IN
from support import towline
from support.sockets import PATIENCE, background, connect, free_port, fresh_address, read_to_end, send_and_end, wait_for

pytestmark = pytest.mark.windows
RUN_KEY = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Run"


def wine(*args, **options):
    """Through files: under Wine, a detached child keeps its parent's pipes open."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        result = subprocess.run(["wine", *map(str, args)], stdin=subprocess.DEVNULL, stdout=out, stderr=err,
                                timeout=PATIENCE, **options)
        out.seek(0)
        err.seek(0)
        result.stdout, result.stderr = out.read(), err.read()
    return result


class Service:
    def __init__(self, windows):
        self.windows = windows
        self.name = f"towline-{uuid.uuid4().hex[:8]}"

    def command(self, *args, program=towline.BINARY, elevated=True):
        launcher = [] if elevated else [STAND_IN, "--unelevated"]
        return wine(*launcher, program, "service", args[0], "--name", self.name, *args[1:],
                    env=self.windows.environment)

    def ok(self, *args, **options):
        result = self.command(*args, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    def homes(self):
        drive = Path(os.environ["WINEPREFIX"]) / "drive_c"
        return [*drive.glob(f"Program Files/towline/{self.name}"),
                *drive.glob(f"users/*/AppData/Local/towline/{self.name}")]

    def log(self):
        return "".join(path.read_text() for home in self.homes() for path in home.glob("logs/towline.log"))

    def wait_log(self, text, count=1):
        wait_for(lambda: self.log().count(text) >= count, f"{text!r} in the service's log")

    def registered(self):
        return {kind for kind, key in [("system", [rf"HKLM\System\CurrentControlSet\Services\{self.name}"]),
                                       ("logon", [RUN_KEY, "/v", self.name])]
                if wine("reg", "query", *key).returncode == 0}

    def processes(self):
        found = {}
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                words = path.read_bytes().rstrip(b"\0 ").split(b"\0")
                if b"run" in words and self.name.encode() in words:
                    found[int(path.parent.name)] = words
        return found

    def lone_worker(self):
        """Wine starts a program by forking, so for a moment a child has the worker's command line."""
        workers = [pid for pid, words in self.processes().items() if b"--worker" in words]
        return workers[0] if len(workers) == 1 else None

    def rules(self):
        """What the recorded netsh calls leave in the firewall."""
        rules = []
        for call in self.windows.calls["netsh"]:
            settings = dict(word.split("=", 1) for word in call[4:])
            assert (call[:2], call[3]) == (["advfirewall", "firewall"], "rule")
            if settings["name"] == "all":
                assert call[2] == "delete" and settings["program"].endswith(rf"\{self.name}\towline.exe")
            else:
                assert settings.pop("name") == self.name
                rules = {"add": [*rules, settings], "delete": []}[call[2]]
        return rules

    def assert_gone(self):
        assert self.homes() == [] and self.rules() == []
        wait_for(lambda: not self.registered() and not self.processes(), "all traces to go")


@pytest.fixture
def service(windows):
    service = Service(windows)
    yield service
    print(service.log())
    service.ok("uninstall")


def route_to(target):
    host = fresh_address()
    address = (host, free_port(host))
    return address, ["forward", target, "--bind", host, "-p", address[1]]


def exchange(address, listener):
    client = connect(address)
    client.sendall(b"?")
    while not (target := listener.accept()).recv(1):
        pass
    return client, target


def test_it_is_installed_relays_drains_on_stop_and_is_removed(service, server):
    listener = server().listen()
    address, arguments = route_to(listener.label)
    service.ok("install", "--", *arguments, "--drain", "1m")
    assert service.registered() == {"system"}
    listed = wine(towline.BINARY, "service", "list").stdout
    assert re.search(rf"(?m)^{service.name} +running +\d+ +[\d.]+ +forward {listener.label}", listed)
    settings = wine("reg", "query", rf"HKLM\System\CurrentControlSet\Services\{service.name}").stdout
    assert rf'"C:\Program Files\towline\{service.name}\towline.exe" service run' in settings
    assert re.search(r"Start\s+REG_DWORD\s+0x2", settings) and r"NT AUTHORITY\LocalService" in settings
    service.wait_log("listening: ")
    client, target = exchange(address, listener)

    wine("sc", "stop", service.name)
    service.wait_log("stopping: 1 open connections")
    send_and_end(target, b"reply")
    assert read_to_end(client) == (b"reply", "fin")
    client.close()
    service.wait_log("stopped: 1 connections")
    wait_for(lambda: not service.processes(), "the service to end")

    wait_for(lambda: wine("sc", "start", service.name).returncode == 0, "the service to start")
    service.wait_log("listening: ", 2)
    for end in exchange(address, listener):
        end.close()
    service.ok("uninstall")
    service.assert_gone()
    assert "is not installed" in service.ok("uninstall").stdout


def test_it_starts_when_its_port_is_free(service, server):
    listener, squatter = server().listen(), server().listen()
    result = service.ok("install", "--", "forward", listener.label, "--bind", squatter.host, "-p", squatter.port,
                        "--drain=0s")
    assert re.search("is not ready: .*address already in use", result.stderr)
    service.wait_log("address already in use")
    squatter.close()
    service.wait_log("listening: ")
    exchange(squatter.address, listener)


def test_installing_again_replaces_it_and_odd_paths_stay_whole(service, server, tmp_path):
    folder = tmp_path / "O'Brien & sön (x86) 100%"
    folder.mkdir()
    program = shutil.copy(towline.BINARY, folder)
    old, arguments = route_to(server().label)
    service.ok("install", "--", *arguments, program=program)
    listener = server().listen()
    new, _ = route_to(listener.label)
    (folder / "a b.toml").write_text(f'[[route]]\nto = "{listener.label}"\nbind = "{new[0]}"\nports = {new[1]}',
                                     encoding="utf-16")
    service.ok("install", "--", "run", folder / "a b.toml", "--drain=0s", program=program)
    shutil.rmtree(folder)
    service.wait_log(f"{new[0]}:{new[1]} -> ")
    client, target = exchange(new, listener)
    refused = service.command("install", "--", *arguments)
    assert refused.returncode == 1 and "a restart, which would cut 1 stream" in refused.stderr
    send_and_end(target, b"reply")
    assert read_to_end(client) == (b"reply", "fin")
    with pytest.raises(ConnectionRefusedError):
        connect(old)
    service.ok("uninstall", program=service.homes()[0] / "towline.exe")
    service.assert_gone()


def test_the_firewall_is_opened_for_just_the_exposed_ports(service, tmp_path):
    first, second, inner = sorted(free_port("0.0.0.0") for _ in range(3))
    (tmp_path / "t.toml").write_text(f'[[route]]\nto = "127.0.0.2:1"\nports = {second}\n'
                                     f'[[route]]\nto = "127.0.0.2"\nports = "{first}:2"\n'
                                     f'[[route]]\nto = "127.0.0.2:3"\nports = {inner}\nbind = "localhost"')
    rule = {"dir": "in", "action": "allow", "protocol": "TCP", "localport": f"{first},{second}",
            "program": rf"C:\Program Files\towline\{service.name}\towline.exe"}
    service.ok("install", "--", "run", tmp_path / "t.toml")
    assert service.rules() == [{**rule, "profile": "domain,private"}]
    service.ok("install", "--public", "--", "run", tmp_path / "t.toml")
    assert service.rules() == [{**rule, "profile": "any"}]
    service.windows.netsh_code = 1
    assert "warning: netsh failed: said netsh" in service.ok("install", "--", "run", tmp_path / "t.toml").stderr
    service.ok("uninstall")
    service.assert_gone()


def test_a_wsl_target_starts_at_logon_without_a_console_and_survives_a_crash(service, windows, guest):
    controller = guest.serve()
    port = free_port(guest.gateway)
    address = (guest.gateway, port)
    service.ok("install", "--", *route_to("127.0.0.2:1")[1])
    service.ok("install", "--", "forward", "wsl", "--bind", guest.gateway, "-p", f"{port}:6443")
    wait_for(lambda: service.registered() == {"logon"}, "the logon program to replace the service")
    home, = service.homes()
    image = (home / "towline.exe").read_bytes()
    assert struct.unpack_from("<H", image, struct.unpack_from("<I", image, 60)[0] + 92) == (2,)  # the GUI subsystem
    assert [(rule["profile"], rule.get("remoteip"), rule["localport"]) for rule in service.rules()] == [
        ("domain,private", None, str(port)), ("public", "172.16.0.0/12", str(port))]
    service.wait_log("listening: ")
    exchange(address, controller)

    # One that is still starting is not in towline's job yet. The real one then ends with its stdin; the stand-in stays.
    windows.wait_keep_alive(1)
    os.kill(wait_for(service.lone_worker, "one worker"), signal.SIGKILL)
    service.wait_log("listening: ", 2)
    windows.wait_keep_alive(2)
    client, target = exchange(address, controller)

    removal = background(service.ok, "uninstall")
    service.wait_log("stopping: 1 open connections")
    send_and_end(target, b"reply")
    assert read_to_end(client) == (b"reply", "fin")
    client.close()
    removal.result(PATIENCE)
    service.assert_gone()
    wait_for(lambda: windows.alive("keep-alive") == 0, "the keep-alive to die")


@pytest.mark.parametrize("from_the_start", [True, False])
def test_in_mirrored_mode_the_logon_program_gives_the_ports_back(service, windows, guest, from_the_start):
    if from_the_start:
        windows.gate.clear()
    address, arguments = route_to("wsl")
    service.ok("install", "--", *arguments)
    service.wait_log("listening: ")
    if not from_the_start:
        windows.wait_keep_alive(1)
    guest.mode = "mirrored"
    windows.gate.set()
    windows.shut_down()
    service.wait_log("stopped: ")
    assert "mirrored networking" in service.log() and service.processes()
    with pytest.raises(ConnectionRefusedError):
        connect(address)


def test_a_network_path_stays_one(service):
    output = service.ok("install", "--dry-run", "--", "forward", "wsl", "--log-file", r"\\nas.test\logs\t.log").stdout
    assert r"Its log: \\nas.test\logs\t.log" in output


def test_without_elevation_the_firewall_commands_are_printed(service, guest):
    port = free_port(guest.gateway)
    output = service.ok("install", "--", "forward", "wsl", "--bind", guest.gateway, "-p", port, elevated=False).stdout
    assert f"netsh advfirewall firewall add rule name={service.name} " in output and f"localport={port} " in output
    assert service.windows.calls["netsh"] == [] and service.registered() == {"logon"}
    refused = service.command("install", "--", *route_to("127.0.0.2:1")[1], elevated=False)
    assert refused.returncode == 1 and "Run as administrator" in refused.stderr
    assert service.registered() == {"logon"}


@pytest.mark.parametrize("target, step", [("127.0.0.2", "would register the service"), ("wsl", "user's logon")])
def test_a_dry_run_changes_nothing(service, target, step):
    output = service.ok("install", "--dry-run", "--", "forward", target, "-p", "16443:6443").stdout
    assert step in output and "would run netsh advfirewall firewall add rule" in output
    assert service.windows.calls == {"wsl": [], "netsh": []}
    service.assert_gone()


def test_a_service_of_another_program_is_left_alone(service):
    wine("sc", "create", service.name, "binpath=", r"C:\other.exe")
    result = service.command("install", "--", *route_to("127.0.0.2:1")[1])
    assert result.returncode == 1 and "was not installed by towline" in result.stderr
    assert wine("sc", "delete", service.name).returncode == 0


def test_a_gateway_and_an_agent_run_as_services_without_a_token_in_either(service, windows, server, cleanup):
    listener, listen_address = server().listen(), (host := fresh_address(), free_port(host))
    address, route = route_to("")
    service.ok("install", "--", "gateway", "--listen", "%s:%d" % listen_address, *route[2:])
    token = wine(towline.BINARY, "invite", "office", "--address", "%s:%d" % listen_address).stdout.strip()
    agent = Service(windows)
    cleanup.callback(agent.ok, "uninstall")
    agent.ok("install", "--", "agent", listener.label, "-p", address[1], "--token", token)
    assert "token" not in (agent.homes()[0] / "service.json").read_text()
    service.wait_log("agent office: connected")
    exchange(address, listener)

    second = Service(windows)
    cleanup.callback(second.ok, "uninstall")
    refused = second.command("install", "--", "agent", listener.label, "-p", address[1], "--token", token)
    assert refused.returncode == 1 and "its token has been used by another agent" in refused.stderr


def test_a_gateways_own_port_is_opened_in_the_firewall(service):
    assert "localport=6443,7443 " in service.ok("install", "--dry-run", "--", "gateway", "-p", 6443).stdout


def test_a_range_is_one_item_in_the_firewall_and_udp_has_its_own_rule(service):
    output = service.ok("install", "--dry-run", "--", "forward", "192.0.2.99", "--preset", "k3s,nodeports,vxlan").stdout
    assert re.findall(r"protocol=\S+ \S+", output) == [
        "protocol=TCP localport=6443,30000-32767", "protocol=UDP localport=4789,8472"]


def test_a_public_network_is_noticed(service, guest):
    """Wine calls every network Public."""
    for flags, bind, warned in (([], "0.0.0.0", True), (["--public"], "0.0.0.0", False), ([], "localhost", False)):
        result = service.ok("install", "--dry-run", *flags, "--", "forward", "127.0.0.2:1", "-p", 2, "--bind", bind)
        assert ("Set-NetConnectionProfile" in result.stderr) == warned
