"""The Windows service under Wine's service manager, and the logon program."""

import os
import re
import shutil
import signal
import struct

import pytest
from services import RUN_KEY, Service, wine
from support import towline
from support.sockets import PATIENCE, background, connect, free_port, fresh_address, read_to_end, send_and_end, wait_for

pytestmark = pytest.mark.windows


def route_to(target):
    host = fresh_address()
    address = (host, free_port(host))
    return address, ["forward", target, "--bind", host, "-p", address[1]]


def exchange(address, listener):
    client = connect(address)
    client.sendall(b"?")
    while (target := listener.accept()).recv(1) != b"?":  # the others are towline's trial, and doctor's request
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
    for name in ("towline.exe", "towlinew.exe"):  # or a signature would be void
        assert (home / name).read_bytes() == towline.BINARY.with_name(name).read_bytes()
    assert rf"\{service.name}\towlinew.exe service run" in wine("reg", "query", RUN_KEY, "/v", service.name).stdout
    image = (home / "towlinew.exe").read_bytes()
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


def test_a_mistyped_distro_does_not_replace_a_running_service(service, windows, guest):
    service.ok("install", "--", *route_to("wsl")[1])
    before = service.processes()
    result = service.command("install", "--", *route_to("wsl:Ubunto")[1])
    assert result.returncode == 1 and re.search("(?s)Ubunto.*--force.*Nothing was changed", result.stderr), result
    assert service.processes() == before and "stopp" not in service.log()
    service.command("install", "--force", "--", *route_to("wsl:Ubunto")[1])
    service.wait_log("Ubunto")


def test_after_a_switch_to_mirrored_mode_the_logon_program_gives_the_ports_back(service, windows, guest):
    address, arguments = route_to("wsl")
    service.ok("install", "--", *arguments)
    windows.wait_keep_alive(1)
    guest.mode = "mirrored"
    windows.shut_down()
    service.wait_log("stopped: ")
    assert "mirrored networking" in service.log() and service.processes()
    with pytest.raises(ConnectionRefusedError):
        connect(address)


@pytest.mark.parametrize("mode, cause", [("mirrored", "mirrored networking"), ("consomme", "no address to dial")])
def test_in_another_mode_install_fails_and_the_distro_still_keeps_running(service, windows, guest, mode, cause):
    guest.mode = mode
    windows.running.clear()
    windows.gate.clear()
    address, arguments = route_to("wsl")
    install = background(service.command, "install", "--", *arguments)
    service.wait_log("listening: ")  # which is no reason yet to report success
    windows.gate.set()
    result = install.result(PATIENCE)
    assert result.returncode == 1 and re.search(f"cannot work: .*{cause}", result.stderr)
    assert "networkingMode=nat" in result.stdout
    service.wait_log("stopped: ")
    with pytest.raises(ConnectionRefusedError):
        connect(address)
    windows.wait_keep_alive(1)
    windows.idle_timeout = 0
    assert windows.running
    service.ok("stop")
    wait_for(lambda: not windows.running, "WSL to stop the idle distro")
    assert windows.boots == 1


@pytest.mark.parametrize("to_wsl", [False, True], ids=["service", "logon"])
def test_it_is_stopped_and_started(service, guest, server, to_wsl):
    assert "is not installed" in service.command("start").stderr and service.command("stop").returncode == 1
    listener = guest.serve() if to_wsl else server().listen()
    address, arguments = route_to("wsl" if to_wsl else listener.label)
    arguments[-1] = f"{address[1]}:{listener.port}" if to_wsl else address[1]
    service.ok("install", "--", *arguments, "--drain=0s")
    for _ in range(2):
        assert f"{service.name} is stopped." in service.ok("stop").stdout
    with pytest.raises(ConnectionRefusedError):
        connect(address)
    assert service.registered()
    for _ in range(2):
        assert f"{service.name} is started." in service.ok("start").stdout
    exchange(address, listener)
    assert service.log().count("listening: ") == 2


def test_the_default_service_is_put_on_path_and_the_rest_of_that_stays_as_it_was(service, guest):
    def path():
        shown = wine("reg", "query", r"HKCU\Environment", "/v", "Path").stdout
        return re.search(r"Path +(REG_\w+) +(.*)", shown).groups()

    before = r"%USERPROFILE%\bin;;C:\Program Files\x" + "x" * 3000
    wine("reg", "add", r"HKCU\Environment", "/v", "Path", "/t", "REG_EXPAND_SZ", "/d", before, "/f")
    service.name = "towline"
    assert "A new terminal finds it" in service.ok("install", "--", *route_to("wsl")[1], elevated=False).stdout
    home = service.homes()[0]
    service.ok("install", "--", *route_to("wsl")[1], elevated=False, program=home / "towline.exe")
    assert path() == ("REG_EXPAND_SZ", before + ";C:\\" + str(home).split("drive_c/")[1].replace("/", "\\"))
    service.ok("uninstall")
    assert path() == ("REG_EXPAND_SZ", before)


def test_a_logon_program_in_the_layout_of_0_2_0_is_stopped_started_and_replaced(service, guest):
    """That release had no towlinew.exe."""
    arguments = route_to("wsl")[1]
    service.ok("install", "--", *arguments)
    command = re.search(r"REG_SZ +(.*)", wine("reg", "query", RUN_KEY, "/v", service.name).stdout)[1]
    wine("reg", "add", RUN_KEY, "/v", service.name, "/d", command.replace("towlinew.exe", "towline.exe"), "/f")
    (service.homes()[0] / "towlinew.exe").unlink()
    service.ok("stop")
    assert service.ok("start").stderr == "" and service.log().count("listening: ") == 2
    service.ok("install", "--", *arguments)
    assert command in wine("reg", "query", RUN_KEY, "/v", service.name).stdout
    assert service.log().count("listening: ") == 3


def test_a_missing_logon_program_is_named(service, tmp_path):
    result = service.command("install", "--", *route_to("wsl")[1], program=shutil.copy(towline.BINARY, tmp_path))
    assert result.returncode == 1 and "towlinew.exe is missing" in result.stderr and service.homes() == []


def test_a_network_path_stays_one(service):
    output = service.ok("install", "--dry-run", "--", "forward", "wsl", "--log-file", r"\\nas.test\logs\t.log").stdout
    assert r"Its log: \\nas.test\logs\t.log" in output


def test_an_ordinary_user_installs_and_only_the_firewall_is_left_to_another_process(service, guest):
    """Wine starts that process without asking, and without more rights."""
    port = free_port(guest.gateway)
    command = ["install", "--", "forward", "wsl", "--bind", guest.gateway, "-p", port]
    output = service.ok(*command, elevated=False).stdout
    assert "ask for an administrator's consent" in output and "ok    host to guest: " in output
    assert [rule["localport"] for rule in service.rules()] == [str(port)] * 2 and service.registered() == {"logon"}
    assert service.rules()[0]["program"].endswith(rf"\AppData\Local\towline\{service.name}\towline.exe")
    service.windows.netsh_code = 1
    warning = service.ok(*command, elevated=False).stderr
    assert "the firewall was not changed" in warning and f"add rule name={service.name} " in warning
    refused = service.command("install", "--", *route_to("127.0.0.2:1")[1], elevated=False)
    assert refused.returncode == 1 and "Run as administrator" in refused.stderr
    assert service.registered() == {"logon"}


@pytest.mark.parametrize("target, step", [("127.0.0.2", "would register the service"), ("wsl", "user's logon")])
def test_a_dry_run_changes_nothing(service, target, step):
    output = service.ok("install", "--dry-run", "--", "forward", target, "-p", "16443:6443").stdout
    assert step in output and "netsh advfirewall firewall add rule" in output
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
