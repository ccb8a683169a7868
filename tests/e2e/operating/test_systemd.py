"""`towline service` on Linux: in a private view of the file system, with a recording systemctl.

The lab has a running systemd.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess

import pytest
from support.needs import need_programs
from support.towline import BINARY, run
from support.sockets import PATIENCE, connect

pytestmark = pytest.mark.linux
SYSTEMCTL = """#!/bin/sh
echo "$*" >> "$CALLS"
case $1 in
  enable | disable) exec /bin/systemctl --root=/ "$@" ;;
esac
"""
# Changes to these directories land in $0 instead.
ENTER = """set -e
for d in etc usr/local; do mount -t overlay -o "lowerdir=/$d,upperdir=$0/$d,workdir=$0/temp/$d" overlay /$d; done
for d in run var/lib; do mount --bind "$0/$d" /$d; done
umask 077
exec "$@"
"""


class SystemdFixture:
    def __init__(self, root):
        need_programs("unshare", "mount", "systemctl", "systemd-analyze")
        self.root = root
        for directory in ("etc", "usr/local", "var/lib", "temp/etc", "temp/usr/local", "run/systemd/system", "bin"):
            (root / directory).mkdir(parents=True)
        (root / "bin/systemctl").write_text(SYSTEMCTL)
        (root / "bin/systemctl").chmod(0o755)
        (root / "calls").touch()
        self.prefix = ["unshare", "--mount", "sh", "-c", ENTER, root]
        self.environment = {**os.environ, "PATH": f"{root}/bin:{os.environ['PATH']}", "CALLS": str(root / "calls")}
        self.unit = root / "etc/systemd/system/towline-t.service"

    def service(self, verb, *args, **options):
        return run("service", verb, "--name", "T", *args, prefix=self.prefix, env=self.environment, **options)

    def analyze(self, *args):
        return subprocess.run([*self.prefix, "systemd-analyze", *args, "/etc/systemd/system/towline-t.service"],
                              capture_output=True, text=True, env={**os.environ, "SYSTEMD_LOG_LEVEL": "debug"})

    def command_as_systemd_reads_it(self):
        """verify shows it with specifiers expanded, and `$$` still to be halved when it runs."""
        result = self.analyze("verify", "--recursive-errors=no")
        assert result.returncode == 0, result.stderr[-3000:]
        line = re.search(r"Command Line: (.*)", result.stdout)[1]
        return [word.replace("\\$", "$").replace("$$", "$") for word in shlex.split(line)]

    def calls(self):
        return (self.root / "calls").read_text().splitlines()

    def files(self):
        return sorted(str(path.relative_to(self.root)) for top in ("etc", "usr")
                      for path in (self.root / top).rglob("*") if not path.is_dir())


@pytest.fixture
def machine(root, tmp_path):
    return SystemdFixture(tmp_path / "machine")


def test_install_writes_and_enables_a_valid_hardened_unit_and_uninstall_removes_it(machine):
    for hold in ("1s", "2s"):
        result = machine.service("install", "--", "forward", "-p6443", "127.0.0.2", "--bind=127.0.0.1", "--hold", hold,
                                 "--no-splice", "--drain", "1m")
        assert result.returncode == 0, result.stderr
    assert machine.command_as_systemd_reads_it() == [
        "/usr/local/lib/towline/towline-t/towline", "forward", "127.0.0.2", "--port", "6443", "--bind", "127.0.0.1",
        "--hold", "2s", "--drain", "1m", "--no-splice", "--name", "towline-t"]
    assert "TimeoutStopSec=65\n" in machine.unit.read_text()
    assert machine.analyze("security", "--offline=true", "--threshold=20").returncode == 0
    assert machine.calls()[-4:-1] == ["daemon-reload", "enable towline-t.service", "restart towline-t.service"]
    assert "etc/systemd/system/multi-user.target.wants/towline-t.service" in machine.files()
    as_nobody = [*machine.prefix, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    assert subprocess.run([*as_nobody, "/usr/local/lib/towline/towline-t/towline", "--version"]).returncode == 0

    assert machine.service("uninstall").returncode == 0
    assert "stop towline-t.service" in machine.calls()
    assert machine.files() == []
    assert "is not installed" in machine.service("uninstall").stdout


def test_a_file_in_etc_is_used_in_place_and_its_name_stays_one_argument(machine):
    name = "a \"b\" 'c' %h $HOME ${x} \\n ; é.toml"
    (machine.root / "etc" / name).write_text('[[route]]\nto = "127.0.0.2"\nbind = "127.0.0.1"')
    assert machine.service("install", "--", "run", f"/etc/{name}").returncode == 0
    assert machine.command_as_systemd_reads_it()[1:] == ["run", "--name", "towline-t", f"/etc/{name}"]
    assert re.search(r"\nExecReload=\S+ reload --name \$MAINPID\n", machine.unit.read_text())
    machine.service("uninstall")
    assert machine.files() == [f"etc/{name}"]


def test_any_other_file_is_copied(machine, tmp_path):
    (tmp_path / "new\nline.toml").write_text('[[route]]\nto = "127.0.0.2"\nbind = "127.0.0.1"', encoding="utf-16")
    assert machine.service("install", "--", "run", "new\nline.toml", cwd=tmp_path).returncode == 0
    copy = machine.command_as_systemd_reads_it()[-1]
    assert "-> 127.0.0.2:6443" in run("check", copy, prefix=machine.prefix).stdout


@pytest.mark.parametrize("changed, mode, owner, copied", [
    ("app/towline", 0o755, (0, 0), False), ("app/towline", 0o757, (0, 0), True), ("app/towline", 0o755, (1, 0), True),
    ("app", 0o777, (0, 0), True), ("app", 0o775, (0, 0), True), ("", 0o755, (1000, 0), True)])
def test_a_program_that_others_can_replace_is_copied(machine, changed, mode, owner, copied):
    local = machine.root / "usr/local"
    (local / "app").mkdir()
    shutil.copy(BINARY, local / "app/towline")
    os.chown(local / changed, *owner)
    (local / changed).chmod(mode)
    result = subprocess.run([*machine.prefix, "/usr/local/app/towline", "service", "install", "--dry-run", "--",
                             "forward", "127.0.0.2:1", "-p", "2"], capture_output=True, text=True)
    home = "/usr/local/lib" if changed else "/usr/lib"
    assert re.search(r"ExecStart=(\S+)", result.stdout)[1] == \
        (f"{home}/towline/towline/towline" if copied else "/usr/local/app/towline")


def test_a_file_in_etc_that_anyone_can_write_is_copied_but_not_through_a_planted_link(machine):
    file = machine.root / "etc/t.toml"
    file.write_text('[[route]]\nto = "127.0.0.2"\nbind = "127.0.0.1"')
    file.chmod(0o666)
    assert machine.service("install", "--", "run", "/etc/t.toml").returncode == 0
    assert machine.command_as_systemd_reads_it()[-1] == "/usr/local/lib/towline/towline-t/towline.toml"
    (machine.root / "link").symlink_to(file)
    os.lchown(machine.root / "link", 1000, 1000)
    assert "is a symbolic link of user 1000" in machine.service("install", "--", "run", machine.root / "link").stderr


@pytest.mark.parametrize("args, code, text", [
    (["--dry-run", "--", "forward", "127.0.0.2:1", "-p", 2], 0, "ExecStart="),
    (["--", "forward", "127.0.0.2", "--hold", "x"], 2, "not a duration"),
    (["--", "forward", "localhost"], 2, "leads back"),
    (["--", "forward", "127.0.0.2:1", "-p", 2, "--log-file", "x"], 2, "journalctl"),
    (["--", "run", "missing.toml"], 2, "cannot read"),
    (["--", "check", "x"], 2, "cannot be a service"),
    (["forward", "127.0.0.2", "--preset", "k0s"], 2, "go after --"),
    ([], 2, "has no command"),
    (["--name", "../x", "--", "forward", "127.0.0.2"], 2, "cannot be a service's name"),
])
def test_a_dry_run_or_a_mistake_changes_nothing(machine, args, code, text):
    result = machine.service("install", *args)
    assert result.returncode == code and text in result.stdout + result.stderr
    assert machine.files() == machine.calls() == []


@pytest.mark.parametrize("how", ["--token", "--token-file", "TOWLINE_TOKEN", "run", "joined by hand"])
def test_an_agents_token_goes_into_its_state_and_never_into_its_unit(machine, gateway, start, tmp_path, how):
    outside = gateway().start()
    token, home = outside.invite(), tmp_path / "office"
    (tmp_path / "token").write_text(token)
    (tmp_path / "agent.toml").write_text('[[agent]]\ntoken_file = "token"\nto = "127.0.0.2:1"')
    args = {"--token": [f"--token={token}"], "--token-file": ["--token-file", "token"]}.get(how, [])
    machine.environment["TOWLINE_TOKEN"] = token if how == "TOWLINE_TOKEN" else ""
    if how == "joined by hand":
        by_hand = start("agent", "127.0.0.2:1", "--token", token, "--state-dir", home)
        by_hand.wait_log("connected as")
        by_hand.close()
    command = ["run", "agent.toml"] if how == "run" else ["agent", "127.0.0.2:1", *args]
    result = machine.service("install", "--", *command, "--state-dir", home, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert token[-20:] not in machine.unit.read_text() + result.stdout and "token" not in machine.unit.read_text()
    assert machine.analyze("security", "--offline=true", "--threshold=20").returncode == 0

    (tmp_path / "token").unlink()
    (machine.root / "var/lib/towline-t").symlink_to("private/towline-t")  # as systemd does
    start(*machine.command_as_systemd_reads_it()[1:], prefix=machine.prefix).wait_log("connected as office")


def test_installing_an_agent_for_another_gateway_leaves_the_first(machine, gateway, tmp_path):
    for outside in (gateway(), gateway()):
        assert machine.service("install", "--", "agent", "127.0.0.2", "--token", outside.invite(), "--state-dir",
                               tmp_path / "none").returncode == 0
    kept, = (machine.root / "var/lib/private/towline-t").glob("*.json")
    assert "%s:%d" % outside.listen_address in kept.read_text()
    assert len(list(kept.parent.glob("*.json.left"))) == 1


def test_invite_finds_the_service_which_has_the_key_that_the_user_made(machine, gateway, start, tmp_path):
    outside = gateway()
    early = outside.invite("early")
    assert machine.service("install", "--", "gateway", "--listen", "%s:%d" % outside.listen_address,
                           "--bind", outside.address[0],
                           "--state-dir", outside.state).returncode == 0
    state = machine.root / "var/lib/private/towline-t"
    assert "StateDirectory=towline-t\n" in machine.unit.read_text()
    subprocess.run(["chown", "-R", "61234", state], check=True)  # as systemd does
    (machine.root / "var/lib/towline-t").symlink_to("private/towline-t")
    start(*machine.command_as_systemd_reads_it()[1:], prefix=machine.prefix)

    invite = ["invite", "late", "--address", "%s:%d" % outside.listen_address]
    late = run(*invite, prefix=machine.prefix).stdout
    assert (state / "gateway.json").stat().st_uid == 61234
    for name, token in (("early", early), ("late", late)):
        outside.agent("127.0.0.2", "--token", token, home=name).wait_log(f"connected as {name}")
    unprivileged = subprocess.run([*machine.prefix, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
                                   "/usr/local/lib/towline/towline-t/towline", *invite], capture_output=True, text=True)
    assert unprivileged.returncode == 1 and "sudo" in unprivileged.stderr
    assert run("revoke", "early", "--name", "t", prefix=machine.prefix).returncode == 0
    assert "keys stay in /var/lib/private/towline-t" in machine.service("uninstall").stdout


def test_a_unit_of_the_users_own_is_left_alone(machine):
    machine.unit.parent.mkdir(parents=True)
    machine.unit.write_text("[Service]\n")
    for args in (["install", "--", "forward", "127.0.0.2:1", "-p", 2], ["uninstall"]):
        result = machine.service(*args)
        assert result.returncode == 1 and "was not written by towline" in result.stderr
    assert machine.unit.read_text() == "[Service]\n"


def test_without_systemd_it_says_how_to_turn_it_on_in_wsl(machine):
    (machine.root / "run/systemd/system").rmdir()
    result = machine.service("install", "--", "forward", "127.0.0.2:1", "-p", 2)
    assert result.returncode == 1 and "/etc/wsl.conf" in result.stderr


@pytest.mark.parametrize("abstract", [False, True])
def test_readiness_is_announced_and_the_watchdog_fed(forward, server, tmp_path, abstract):
    name = f"{'@' * abstract}{tmp_path}/notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        manager.settimeout(PATIENCE)
        relay = forward(server(), wait=False, env={**os.environ, "NOTIFY_SOCKET": name})
        assert manager.recv(100) == b"READY=1"
        forward(server(), env={**os.environ, "NOTIFY_SOCKET": name, "WATCHDOG_USEC": "100000"})
        assert [manager.recv(100) for _ in range(5)].count(b"WATCHDOG=1") == 4
    connect(relay.address).close()


@pytest.mark.parametrize("variables, text", [({}, "towline.exe"), ({"WSL_DISTRO_NAME": "Ubuntu"}, "guest itself")])
def test_a_wsl_target_points_to_the_windows_build(variables, text):
    result = run("forward", "wsl", env={**os.environ, **variables})
    assert result.returncode == 2 and text in result.stderr
