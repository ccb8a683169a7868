"""The wsl target, against a stand-in wsl.exe."""

import random
import re

import pytest
from support.towline import run
from support.sockets import assert_round_trip, connect, free_port, fresh_address, read_to_end, reset, wait_for

pytestmark = pytest.mark.windows


@pytest.fixture
def forward_wsl(windows, start):
    def forward_wsl(*flags, target="wsl", bind=None, **options):
        host = bind or fresh_address()
        port = free_port(host)
        relay = start("forward", target, "--bind", host, "-p", f"{port}:6443", *flags, env=windows.environment,
                      **options)
        relay.address = (host, port)
        return relay

    return forward_wsl


def reach(client, controller):
    """The guest's address at which the stream arrived. Empty connections are towline's trials."""
    client.sendall(b"?")
    while not (accepted := controller.accept()).recv(1):
        pass
    assert_round_trip(client, accepted)
    return accepted.getsockname()[0]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16", "utf-8"])
def test_the_default_distro_is_found_and_dialled(windows, guest, forward_wsl, encoding):
    windows.encoding = encoding
    controller = guest.serve()
    relay = forward_wsl()
    assert reach(relay.connect(), controller) == guest.address
    relay.wait_log(f"wsl resolves to {guest.address}")
    assert windows.running == {"Ubuntu-24.04"}


def test_a_distros_name_stays_one_argument(windows, guest, forward_wsl):
    name = 'My "Dïstro" & $(co) \\'
    windows.distros[name] = 2
    controller = guest.serve()
    assert reach(forward_wsl(target=f"WSL:{name.replace('My', 'my')}").connect(), controller) == guest.address
    assert name in windows.running
    wait_for(lambda: windows.alive("keep-alive") == 1)


@pytest.mark.parametrize("has_ip", [True, False], ids=["ip", "proc"])
@pytest.mark.parametrize("seed", range(3))
def test_the_default_routes_source_is_chosen_among_13_shuffled_addresses(guest, forward_wsl, seed, has_ip):
    others = [("lo", "10.255.255.254/32"), ("eth0", "10.255.255.254/32"), ("eth0", "10.0.0.7/24"),
              ("docker0", "172.17.0.1/16"), ("br-0a1b", "172.18.0.1/16"), ("cni0", "10.42.0.1/24"),
              ("kube-bridge", "10.244.0.1/24"), ("kube-ipvs0", "10.96.0.1/32"), ("flannel.1", "10.42.0.0/32"),
              ("lxdbr0", "10.7.7.1/24"), ("virbr0", "192.168.122.1/24"), ("eth1", "192.168.5.5/24")]
    addresses = [*others, ("eth0", f"{guest.address}/16")]
    random.Random(seed).shuffle(addresses)
    guest.network.ip("addr flush dev eth0")
    for device, address in addresses:
        if device not in ("lo", "eth0"):
            guest.network.ip(f"link add {device} up type veth peer name p{device}", f"link set p{device} up")
        guest.network.ip(f"addr add {address} dev {device}")
    guest.network.ip("route add default via 172.17.0.2 metric 1", f"route add default via {guest.gateway} metric 10",
                     "route add default via 192.168.5.1 metric 20")
    guest.has_ip, guest.mode = has_ip, None
    assert forward_wsl().wait_log(r"wsl resolves to (\S+)")[1] == guest.address


@pytest.mark.parametrize("flags", [[], ["--no-wsl-keepalive"]], ids=["keep-alive", "without"])
def test_a_held_client_is_served_at_the_new_address_after_a_shutdown(windows, guest, forward_wsl, flags):
    controller = guest.serve()
    relay = forward_wsl(*flags)
    old = reach(relay.connect(), controller)
    windows.error = "The virtual machine is shutting down."
    guest.boot()
    windows.shut_down()
    held = relay.connect()
    relay.wait_log("cannot resolve wsl: .*shutting down")
    windows.error = None
    assert reach(held, controller) == guest.address != old


def test_a_hung_look_up_is_killed_and_stalls_nothing(windows, guest, forward_wsl):
    windows.hang = True
    controller = guest.serve()
    relay = forward_wsl("--hold", "1m")
    clients = [relay.connect() for _ in range(10)]
    wait_for(lambda: windows.alive("hung") == 1)
    windows.hang = False
    relay.wait_log("wsl.exe failed: it did not finish in 10s")
    wait_for(lambda: windows.alive("hung") == 0, "the hung process to be killed")
    for client in clients[1:]:
        client.close()
    assert reach(clients[0], controller) == guest.address
    assert windows.calls["wsl"].count(["--list", "--verbose"]) == 2


def test_a_utf_16_error_is_shown_as_text(windows, guest, forward_wsl):
    windows.error = "Élément introuvable \x1b[2J\r\nCode d'erreur : Wsl/ERROR_NOT_FOUND"
    forward_wsl().wait_log(r"wsl.exe failed: Élément introuvable \\x1b\[2J Code d'erreur : Wsl/ERROR_NOT_FOUND")


@pytest.mark.parametrize("end", ["kill", "close"])
def test_the_keep_alive_is_restarted_and_dies_with_towline(windows, guest, forward_wsl, end):
    relay = forward_wsl()
    for count in (1, 2, 3):
        windows.shut_down()
        windows.wait_keep_alive(count)
    relay.wait_log("the keep-alive of wsl ended")
    getattr(relay, end)()
    wait_for(lambda: windows.alive("keep-alive") == 0, "the keep-alive to die")


def test_the_keep_alive_does_not_hinder_the_logs_rotation(windows, guest, forward_wsl, tmp_path):
    log = tmp_path / "towline.log"
    log.write_bytes(b"\n" * ((10 << 20) - 4096))
    controller = guest.serve()
    relay = forward_wsl("--log-file", log, "--log-level", "debug", wait=False)
    windows.wait_keep_alive(1)
    wait_for(lambda: "listening: " in log.read_text(), "the relay to listen")
    for _ in range(100):
        client = relay.connect()
        reach(client, controller)
        reset(client)
    wait_for(log.with_name("towline.1.log").exists, "the rotation")
    assert "listening: " in log.with_name("towline.1.log").read_text()


def test_without_keep_alive_a_stopped_distro_stays_stopped(windows, guest, forward_wsl):
    windows.running.clear()
    controller = guest.serve()
    relay = forward_wsl("--no-wsl-keepalive")
    held = relay.connect()
    relay.wait_log('the distro "Ubuntu-24.04" is stopped')
    wait_for(lambda: windows.calls["wsl"].count(["--list", "--running", "--quiet"]) >= 2, "a second look")
    assert not windows.running
    windows.running.add("Ubuntu-24.04")
    assert reach(held, controller) == guest.address
    assert windows.alive("keep-alive") == 0


def test_the_guest_is_admitted_whatever_allow_says(guest, forward_wsl):
    controller = guest.serve()
    relay = forward_wsl("--allow", "192.0.2.0/24", bind=guest.gateway)
    relay.wait_log("wsl resolves to")
    with guest.network.entered(), connect(relay.address) as pod:
        assert reach(pod, controller) == guest.address
    assert read_to_end(relay.connect()) == (b"", "fin")
    relay.wait_log(f"refused {guest.gateway}")


def mirror_without_wslinfo(windows):
    windows.guest.mode = None
    windows.guest.network.ip("addr flush dev eth0", f"addr add {windows.guest.gateway}/16 dev eth0",
                             "route add default dev eth0")


def failing_with(text):
    return lambda windows: setattr(windows, "error", text)


HOPELESS = {
    "mirrored": (lambda w: setattr(w.guest, "mode", "mirrored"), "mirrored networking", "New-NetFirewallHyperVRule"),
    "mirrored, old": (mirror_without_wslinfo, "mirrored networking", "networkingMode=nat"),
    "no network": (lambda w: setattr(w.guest, "mode", "none"), "no address to dial", "networkingMode=nat"),
    "fallback": (lambda w: setattr(w.guest, "mode", "virtioproxy"), "no address to dial", "Host Network Service"),
    "wsl 1": (lambda w: w.distros.update({"Ubuntu-24.04": 1}), "WSL 1", "wsl --set-version Ubuntu-24.04 2"),
    "no such distro": (lambda w: w.distros.pop("Ubuntu-24.04"), 'no distro called "Ubuntu-24.04"', "wsl:docker-"),
    "no distro": (failing_with("Error code: Wsl/WSL_E_DEFAULT_DISTRO_NOT_FOUND"), "no WSL distro", "wsl --install"),
    "no distro, no code": (failing_with("Use 'wsl.exe --list --online' to list available distributions and "
                                        "'wsl.exe --install <Distro>' to install."), "no WSL distro", "wsl --install"),
    "prompting wsl.exe": (lambda w: vars(w).update(hang=True, error="https://aka.ms/wslinstall Press any key"),
                          "WSL is not installed", "wsl --install"),
    "no wsl.exe": (lambda w: w.wsl_exe.unlink(), "WSL is not installed", "wsl --install"),
    "stub wsl.exe": (failing_with("Siehe https://aka.ms/wslinstall"), "WSL is not installed", "wsl --install"),
    "LocalSystem": (failing_with("Wsl/WSL_E_LOCAL_SYSTEM_NOT_SUPPORTED"), "LocalSystem", "service install"),
}


@pytest.mark.parametrize("case", HOPELESS)
def test_what_cannot_work_exits_1_with_the_way_out(windows, guest, case):
    arrange, cause, fix = HOPELESS[case]
    arrange(windows)
    host = fresh_address()
    result = run("forward", "wsl:Ubuntu-24.04", "--bind", host, "-p", free_port(host), env=windows.environment)
    assert result.returncode == 1
    first, rest = result.stderr[result.stderr.index("error: "):].split("\n", 1)
    assert cause in first and fix in rest


def test_mirrored_mode_is_named_even_when_the_guest_has_taken_the_port(windows, guest, server, start):
    guest.mode, taken = "mirrored", server().listen()
    windows.gate.clear()
    relay = start("forward", "wsl", "--bind", taken.host, "-p", taken.port, wait=False, env=windows.environment)
    relay.wait_log("waiting for WSL")
    windows.gate.set()
    assert relay.wait() == 1
    assert "mirrored networking" in relay.log and "portproxy" not in relay.log


@pytest.mark.parametrize("flags, advice", [
    ("-p {0}:9443 -p {0}:514/udp", r"-Protocol TCP -LocalPorts 9443\n.* -Protocol UDP -LocalPorts 514\n"),
    ("--preset wireguard -p {0}", "does not pass .* you relay 51820/udp"), ("-p {0}/vxlan", "you relay {0}/"),
    ("-p 31000-31009", "you relay 31000-31009")])
def test_the_advice_for_mirrored_mode_fits_the_ports(windows, guest, flags, advice):
    guest.mode, host = "mirrored", fresh_address()
    port = free_port(host)
    error = run("forward", "wsl", "--bind", host, *flags.format(port).split(), env=windows.environment).stderr
    assert re.search(advice.format(port), error) and ("need no relay" in error) == ("LocalPorts" in advice)


def test_a_closed_port_starts_no_further_look_ups(windows, guest, forward_wsl):
    relay = forward_wsl("--hold", "5s")
    windows.wait_keep_alive(1)
    assert read_to_end(relay.connect()) == (b"", "fin")
    assert "connection refused" in relay.log and len(windows.calls["wsl"]) == 3


def test_wsls_own_dns_port_is_not_taken(windows):
    result = run("forward", "wsl", "-p", "53/udp", env=windows.environment)
    assert result.returncode == 2 and "WSL's own network needs it" in result.stderr and "--bind" in result.stderr


def test_a_switch_to_mirrored_mode_ends_it(windows, guest, forward_wsl):
    relay = forward_wsl()
    windows.wait_keep_alive(1)
    guest.mode = "mirrored"
    windows.shut_down()
    assert relay.wait() == 1 and "New-NetFirewallHyperVRule" in relay.log


def test_check_starts_no_distro(windows, tmp_path):
    (tmp_path / "t.toml").write_text('wsl_keepalive = true\n[[route]]\nto = "wsl"\npreset = "juju"')
    result = run("check", tmp_path / "t.toml", env=windows.environment)
    assert "-> wsl port 17070\n" in result.stdout
    assert windows.calls["wsl"] == []
