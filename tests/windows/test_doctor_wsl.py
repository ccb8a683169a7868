"""`towline doctor wsl`, against a stand-in wsl.exe whose guest is a network namespace."""

import json
import subprocess

import pytest
from stand_ins import LAN
from support.sockets import background, free_port
from support.towline import run

pytestmark = pytest.mark.windows
NOTES_OF_WINE = {"firewall"}  # it calls every network Public


@pytest.fixture
def port():
    return free_port("0.0.0.0")


@pytest.fixture
def doctor(windows, guest, port):
    def doctor(*flags):
        result = run("doctor", "wsl", "-p", port, "--json", *flags, env=windows.environment)
        report = json.loads(result.stdout)
        assert result.returncode == (0 if report["ok"] else 1)
        for check in report["checks"]:
            assert check["fix"] or check["status"] != "failed"
        return {check["name"]: check for check in report["checks"]} | {"not checked": report["not_checked"]}

    return doctor


@pytest.fixture
def relay(windows, guest, start, port):
    controller = guest.serve()

    def answer():
        while True:
            with controller.accept() as client:
                if client.recv(100):
                    client.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    background(answer)
    relay = start("forward", "wsl", "-p", f"{port}:6443", env=windows.environment)
    relay.wait_log("wsl resolves to")
    return relay


def with_status(report, status):
    return {name for name, check in report.items() if name != "not checked" and check["status"] == status}


def test_a_sound_pc_passes_with_real_bytes_both_ways(doctor, relay, guest, port):
    report = doctor()
    assert with_status(report, "ok") == {"versions", "WSL", "route", f"port {port}", "host to guest", "guest to host",
                                         "MTU", "systemd", "swap", "mounts", "kernel modules"}
    assert with_status(report, "note") == NOTES_OF_WINE
    assert guest.address in report["WSL"]["detail"] and f"through {LAN}:{port}" in report["guest to host"]["detail"]
    assert any("firewall" in each for each in report["not checked"])  # Wine has none to ask


def test_without_ports_it_takes_those_of_the_running_relay(windows, guest, start, port):
    windows.distros[f"own-{port}"] = 2
    start("forward", f"wsl:own-{port}", "-p", f"{port}:6443", env=windows.environment).wait_log("resolves to")
    result = run("doctor", f"wsl:OWN-{port}", env=windows.environment)
    assert result.returncode == 0 and f"ok    port {port}: towline listens on 0.0.0.0\n" in result.stdout
    assert "port 6443" not in result.stdout and "no controller answers behind it yet" in result.stdout


DOCKER_MOUNT = r"C:\134Program\040Files /Docker/host 9p rw,aname=drvfs;path=C:\Program Files\Docker;symlinkroot=/ 0 0"
TRAPS = {
    "systemd": ("proc/1/comm", "init(Ubuntu-24.", "systemd", "failed", "systemd=true"),
    "swap": ("proc/swaps", "Filename Type Size\n/dev/sdb partition 2097152", "swap", "note", "swap=0"),
    "Docker Desktop": ("proc/mounts", DOCKER_MOUNT, "mounts", "failed", "sudo umount /Docker/host"),
    "private root": ("proc/self/mountinfo", "80 65 8:32 / / rw - ext4 /dev/sdc rw\n81 80 0:2 / /mnt/wsl rw shared:1 - "
                     "tmpfs none rw", "mounts", "note", "--make-rshared"),
    "small MTU": ("sys/class/net/eth0/mtu", "1280", "MTU", "note", "VPN"),
    "large MTU": ("sys/class/net/eth0/mtu", "9000", "MTU", "note", "ip link set eth0 mtu 1500"),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_each_trap_of_the_guest_is_named_alone(doctor, relay, guest, trap):
    path, text, name, status, fix = TRAPS[trap]
    guest.write(path, text)
    report = doctor()
    assert (with_status(report, "failed") | with_status(report, "note")) - NOTES_OF_WINE == {name}
    assert report[name]["status"] == status and fix in report[name]["fix"]


def test_only_the_modules_that_the_ports_need_are_missed(doctor, guest):
    guest.absent = {"wireguard", "vxlan"}
    assert doctor()["kernel modules"]["status"] == "ok"
    guest.absent.add("overlay")
    assert doctor("--preset", "wireguard")["kernel modules"]["detail"] == "the guest has no overlay, wireguard"


def test_a_guest_without_perl_leaves_the_traffic_unchecked(doctor, relay, guest):
    guest.absent = {"perl"}
    report = doctor()
    assert "host to guest" not in report and any("needs perl" in each for each in report["not checked"])


def test_a_route_that_a_vpn_has_taken(doctor, relay, guest, cleanup):
    subprocess.run(["ip", "route", "add", guest.address, "dev", "lan"], check=True)
    cleanup.callback(subprocess.run, ["ip", "route", "delete", guest.address, "dev", "lan"], check=True)
    report = doctor()
    assert with_status(report, "failed") == {"route", "host to guest", "guest to host"}
    assert '"lan"' in report["route"]["detail"] and "VPN" in report["route"]["fix"]


def test_a_guest_that_cannot_reach_the_hosts_lan_address(doctor, relay, guest, port):
    guest.network.ip(f"route add prohibit {LAN}")
    report = doctor()
    assert with_status(report, "failed") == {"guest to host"}
    assert f"cannot reach {LAN}:{port}" in report["guest to host"]["detail"]


def test_a_port_without_a_relay_and_one_that_another_program_has(doctor, server, port):
    assert doctor()[f"port {port}"]["fix"].endswith(f"towline service install -- forward wsl --port {port}")
    server(LAN, port).listen()
    assert f"delete v4tov4 listenport={port} listenaddress={LAN}" in doctor()[f"port {port}"]["fix"]


def test_another_mode_gets_advice_for_the_ports(doctor, guest, port):
    guest.mode = "mirrored"
    assert f"-Protocol TCP -LocalPorts {port}\n" in doctor()["WSL"]["fix"]


def test_its_report_has_no_secret(windows, guest, gateway, start, port, tmp_path):
    token = gateway().start().invite().strip()
    start("agent", "wsl", "-p", port, "--token", token, "--state-dir", tmp_path / "state", env=windows.environment)
    result = run("doctor", "wsl", "-p", port, "--json", env={**windows.environment, "TOWLINE_TOKEN": token})
    assert json.loads(result.stdout)["checks"][0]["detail"].startswith("towline 0.")
    assert "tl1_" not in result.stdout and "users" not in result.stdout.lower()


def test_a_flag_for_a_cluster_is_refused(windows):
    result = run("doctor", "wsl", "--for", "kubectl", env=windows.environment)
    assert result.returncode == 2 and "in place of wsl" in result.stderr and windows.calls["wsl"] == []
