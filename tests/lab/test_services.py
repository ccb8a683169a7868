"""`towline service` under a running systemd."""

import json
import re

import pytest
from machine import Machine
from support.echo import echoes, greeting
from support.sockets import connect, read_to_end, wait_for

pytestmark = pytest.mark.linux
FRONT = ("127.0.0.1", 6443)
ROUTE = '[[route]]\nbind = "127.0.0.1"\nports = %s\nto = "%s"\nhold = "%s"\n'
GATEWAY = '[gateway]\nlisten = "127.0.0.1:7443"\n'


@pytest.fixture
def machine(own_network, tmp_path, cleanup):
    """The test shares its network."""
    return Machine("host", tmp_path, own_network, cleanup)


def install(machine, name, text, file=None):
    file = file or f"/etc/{name}.toml"
    machine.write(file, 'drain = "0s"\n' + text)
    return machine.run(f"towline service install --name {name} -- run {file}")


def install_gateway(machine, ports=6443, hold="30s"):
    assert install(machine, "gateway", GATEWAY + ROUTE % (ports, "agent", hold)).returncode == 0
    machine.must("towline invite office --address 127.0.0.1 > /etc/token")


def install_agent(machine, target, name="agent"):
    return install(machine, name, f'[[agent]]\ntoken_file = "token"\nports = 6443\nto = "{target}"\n')


def override(machine, name, setting):
    machine.write(f"/etc/systemd/system/towline-{name}.service.d/test.conf", f"[Service]\n{setting}\n")


def is_served(by):
    try:
        with connect(FRONT) as client:
            return greeting(client) == by and echoes(client)
    except (OSError, AssertionError):
        return False


def journal(machine, name):
    lines = machine.must(f"journalctl --sync; journalctl -o json _SYSTEMD_UNIT=towline-{name}.service").splitlines()
    return [(int(entry["PRIORITY"]), entry["MESSAGE"]) for entry in map(json.loads, lines)]


@pytest.mark.parametrize("name", ["relay", "gateway", "agent"])
def test_it_is_installed_reloaded_killed_stalled_and_uninstalled(machine, echo, name):
    first, second, unit = echo(b"a"), echo(b"b"), f"towline-{name}"
    override(machine, name, "WatchdogSec=3\nWatchdogSignal=KILL")
    if name != "relay":
        install_gateway(machine)
    result = install(machine, name, ROUTE % (6443, first.label, "30s")) if name == "relay" else \
        install_agent(machine, first.label)
    assert (result.returncode, result.stderr) == (0, "") and "is installed.\n" in result.stdout

    with connect(FRONT) as old:
        assert greeting(old) == b"a"
        edited = "agent" if name == "gateway" else name
        machine.must(f"sed -i s/{first.label}/{second.label}/ /etc/{edited}.toml")
        machine.must(f"systemctl reload towline-{edited} {unit}")
        assert is_served(b"b") and echoes(old)
        machine.must(f"echo nonsense >> /etc/{name}.toml")
        assert machine.run(f"systemctl reload {unit}").returncode != 0 and echoes(old)
        machine.must(f"sed -i '$d' /etc/{name}.toml")

    for restarts, signal in enumerate(["KILL", "STOP"], 1):
        machine.must(f"systemctl kill --kill-whom=main --signal={signal} {unit}")
        restarted = {"NRestarts": str(restarts), "SubState": "running"}
        wait_for(lambda: restarted.items() <= machine.unit(unit).items(), "a restart")
        wait_for(lambda: is_served(b"b"), "clients to be served again")
    assert "Watchdog timeout" in machine.must(f"journalctl --sync; journalctl -u {unit}")

    assert f"{unit} is stopped." in machine.must(f"towline service stop --name {name}")
    assert machine.unit(unit)["ActiveState"] == "inactive"
    assert f"{unit} is started." in machine.must(f"towline service start --name {name}")
    assert machine.unit(unit)["SubState"] == "running"
    wait_for(lambda: is_served(b"b"), "clients to be served again")

    assert "is removed" in machine.must(f"towline service uninstall --name {name}")
    assert "is not installed" in machine.run(f"towline service start --name {name}").stderr
    assert machine.unit(unit)["LoadState"] == "not-found"
    assert "is running" in machine.run(f"towline status --name {name}").stderr


def test_the_unit_of_0_1_0_reloads_and_guards_against_loops(machine):
    """It hides all of /proc but the processes."""
    for name in ("gateway", "agent"):
        override(machine, name, "ProcSubset=pid")
    install_gateway(machine, 16443, "1s")
    assert install_agent(machine, "127.0.0.1").returncode == 0
    assert machine.run(f"nsenter -m -t {machine.unit('towline-agent')['MainPID']} test -e /proc/sys").returncode == 1
    machine.must("sed -i s/16443/6443/ /etc/gateway.toml; systemctl reload towline-gateway")
    with connect(FRONT) as client:
        assert read_to_end(client) == (b"", "fin")
    assert any("leads back to this relay" in text for _, text in journal(machine, "agent"))


def test_an_agent_with_a_used_token_fails_to_install_and_is_not_restarted(machine, echo):
    install_gateway(machine)
    assert install_agent(machine, echo().label).returncode == 0
    result = install_agent(machine, echo().label, "second")
    assert result.returncode == 1 and "is installed." not in result.stdout
    assert re.search("cannot work: .*its token has been used by another agent.*towline invite", result.stderr)
    wait_for(lambda: machine.unit("towline-second")["ActiveState"] == "failed", "the unit to fail for good")
    assert machine.unit("towline-second")["NRestarts"] == "0"
    machine.must("towline invite lab --same-cluster --address 127.0.0.1 > /etc/token")
    assert install_agent(machine, echo().label, "second").stderr == ""


def test_install_says_why_a_service_is_not_ready_and_that_starts_when_it_can(machine, echo, server):
    squatter = server(*FRONT).listen()
    result = install(machine, "relay", ROUTE % (6443, echo().label, "30s"))
    assert result.returncode == 0 and re.search("is not ready: .*6443: address already in use", result.stderr)
    squatter.close()
    wait_for(lambda: is_served(b"a"), "the service to start")
    machine.must("towline invite office --address 127.0.0.1:1 > /etc/token")
    result = install_agent(machine, echo().label)
    assert result.returncode == 0 and re.search("is not ready: .*cannot connect: connection refused", result.stderr)


def test_install_names_the_command_that_it_replaces(machine):
    line = "towline service install -- forward 127.0.0.2:%d -p 6443"
    outputs = [machine.must(line % port) for port in (1, 1, 2)]
    assert ["Until now, towline ran: forward 127.0.0.2:1" in each for each in outputs] == [False, False, True]


def test_install_names_the_ports_that_it_drops_and_needs_force_for_one_with_streams(machine, echo):
    host, port = echo().label.split(":")
    line = f"towline service install %s -- forward {host} --bind 127.0.0.1 --drain 0s -p %s"
    both = f"6443,8132:{port}"
    machine.must(line % ("", f"{both},8133,9000,9000/udp"))
    before = machine.must("cat /etc/systemd/system/towline.service")
    with connect(("127.0.0.1", 8132)) as client:
        assert greeting(client) == b"a"
        result = machine.run(line % ("", "6443,9000"))
        assert (result.returncode, result.stdout) == (1, "")
        assert "would lose the ports 8132-8133, 9000/udp, and has streams on 8132\n" in result.stderr
        assert machine.must("cat /etc/systemd/system/towline.service") == before
        result = machine.run(line % ("", f"{both},9000"))
        assert result.returncode == 0 and "loses the ports 8133, 9000/udp\n" in result.stderr
        assert machine.run(line % ("", f"{both},9000,9001")).stderr == ""
        assert "loses the ports 8132\n" in machine.run(line % ("--force", "6443,9000,9001")).stderr
        assert echoes(client) and machine.run(line % ("", "6443,9000,9001")).stderr == ""


def test_a_repeated_install_upgrades_in_place_and_list_shows_the_service(machine, echo, server):
    line = "towline service install -- forward %s --bind 127.0.0.1 --drain 0s -p %d"
    assert "No service is installed" in machine.must("towline service list")
    machine.must(line % (echo(b"a").label, 6443))
    pid, second = machine.unit("towline")["MainPID"], echo(b"b")
    with connect(FRONT) as old:
        assert greeting(old) == b"a"
        taken = server("127.0.0.1", 7000).listen().port
        result = machine.run(line.replace(" -- ", " --force -- ") % (second.label, taken))
        assert result.returncode == 1 and re.search("runs on as before: .*7000: address already in use", result.stderr)
        assert "1 stream carried, and 0 could not be" in machine.must(line % (second.label, 6443))
        assert is_served(b"b") and echoes(old) and machine.unit("towline")["MainPID"] == pid
        machine.must("towline upgrade")
        assert is_served(b"b") and echoes(old)
    for user in ("root", "nobody"):
        assert re.search(rf"(?m)^towline +running +{pid} .* forward {second.label}",
                         machine.must(f"setpriv --reuid={user} towline service list"))
    machine.must("systemctl stop towline")
    assert json.loads(machine.must("towline service list --json"))["services"][0]["state"] == "stopped"


@pytest.mark.parametrize("how", ["the upgrade", "this needs a restart, which"])
def test_install_cuts_a_stream_only_by_force(machine, echo, how):
    target, unit = echo(), "/etc/systemd/system/towline-gateway.service"
    assert install(machine, "gateway", GATEWAY + ROUTE % (6443, "agent", "30s") + 'resume = "0s"\n').returncode == 0
    machine.must("towline invite office --address 127.0.0.1 > /etc/token")
    assert install_agent(machine, target.label).returncode == 0
    # Without a tunnel it loses its state directory, which needs a restart.
    command = "gateway --listen 127.0.0.1:7443" if how == "the upgrade" else f"forward {target.label}"
    line = f"towline service install --name gateway %s -- {command} --bind 127.0.0.1 -p 6443"
    before = machine.must(f"cat {unit}")
    with connect(FRONT) as client:
        assert greeting(client) == b"a"
        result = machine.run(line % "")
        assert (result.returncode, result.stdout) == (1, "") and f"{how} would cut 1 stream" in result.stderr
        assert "from %s:%d to port 6443" % client.getsockname() in result.stderr
        assert echoes(client) and machine.must(f"cat {unit}") == before
        machine.must(line % "--force")
        assert read_to_end(client) == (b"", "reset") and is_served(b"a")


def test_install_leaves_another_units_towline_of_the_same_name_alone(machine, echo):
    line = "towline service install -- forward %s --bind 127.0.0.1 --drain 0s -p 6443"
    machine.must(line % echo(b"a").label + " && systemctl stop towline")
    machine.must(f"systemd-run --unit=mine --service-type=notify towline forward {echo(b'm').label} "
                 "--bind 127.0.0.1 --drain 0s -p 7000")
    machine.must(line % echo(b"b").label)
    with connect(("127.0.0.1", 7000)) as other:
        assert greeting(other) == b"m" and is_served(b"b")


def test_the_journal_gets_priorities_and_one_timestamp_and_a_reload_names_the_copy(machine, server):
    dead = server()
    install(machine, "relay", ROUTE % (6443, dead.label, "30s"), "/root/mine.toml")
    assert "a change to /root/mine.toml counts only after `towline service install`" in machine.must("towline reload")
    machine.run("echo nonsense >> /usr/local/lib/towline/towline-relay/towline.toml; systemctl reload towline-relay")
    for priority, start in [(6, "listening: "), (4, f"target {dead.label} does not answer"), (3, "the reload has ch")]:
        wait_for(lambda: {level for level, text in journal(machine, "relay") if text.startswith(start)} == {priority},
                 f"{start!r} at priority {priority}")


def test_a_user_who_takes_the_services_name_does_not_block_its_reload(machine, echo):
    install(machine, "relay", ROUTE % (6443, echo().label, "30s"))
    log = machine.spawn("setpriv --reuid=1234 towline forward 127.0.0.2:1 -p 2000 --name relay")
    wait_for(lambda: "listening" in log.read_text(), "the user's towline")
    for flags in ("", "--name relay"):
        assert machine.must(f"towline reload {flags}") == "reloaded /etc/relay.toml\n"
