"""What scripts/package has put in dist/."""

import json
import os
import platform
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from cluster import CONTROLLER, HOST, Cluster
from machine import Machine
from node import IMAGE, start_node
from support.echo import echoes, greeting
from support.hardening import missing_protections
from support.needs import need_programs, need_root
from support.pki import Identity
from support.towline import ROOT, emulator_of, run
from support.sockets import connect, fresh_address, wait_for

DIST = ROOT / "dist"
DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}
each_architecture = pytest.mark.parametrize("architecture", DEBIAN_NAMES)


def package(kind, architecture=platform.machine()):
    (path,) = DIST.glob(f"*{DEBIAN_NAMES[architecture] if kind == 'deb' else architecture}.{kind}")
    return path.read_bytes()


def test_checksums_and_licences(unpacked):
    assert subprocess.check_output(["sha256sum", "-c", "SHA256SUMS"], cwd=DIST, text=True).count(": OK") >= 8
    with zipfile.ZipFile(*DIST.glob("*.zip")) as archive:
        zipped = {os.path.basename(name) for name in archive.namelist()}
    shared = {"libuv1.txt", "libssl.txt", "libspdlog.txt", "libyaml.txt", "libwslay.txt", "node-llhttp.txt", "LICENSE"}
    assert shared | {"towline.exe", "towlinew.exe", "mingw-w64-common.txt", "reference.md"} <= zipped
    assert shared | {"libc6.txt", "towline.1"} <= {path.name for path in unpacked.rglob("*")}


def test_each_library_with_a_licence_is_in_the_list_of_what_is_linked_in(unpacked):
    listed = re.findall(r"(?m)^(\S+?)(?:-dev)? \d", (DIST / "LINKED.txt").read_text())
    licensed = {path.stem for path in unpacked.glob("share/doc/towline/licences/*.txt")}
    # A licence is named after Debian's package, and a library that is built from source after its project.
    sources = {"libssl": "openssl", "libuv1": "libuv", "libfmt": "fmt", "libwslay": "wslay", "zlib1g": "zlib"}
    assert "libssl" in licensed
    assert {sources.get(name, name) for name in licensed} | {"mingw-w64-common"} <= set(listed)


@each_architecture
def test_the_programs_have_the_openssl_that_is_listed(unpacked):
    listed = re.search(r"(?m)^openssl (.*)", (DIST / "LINKED.txt").read_text())[1].encode()
    with zipfile.ZipFile(*DIST.glob("*.zip")) as archive:
        windows = archive.read(next(name for name in archive.namelist() if name.endswith("/towline.exe")))
    for image in ((unpacked / "bin/towline").read_bytes(), windows):
        assert b"\0" + listed + b"\0" in image


def test_the_binary_needs_no_other_file(unpacked):
    need_root()
    (unpacked / "etc").mkdir()
    (unpacked / "etc/hosts").write_text("127.0.0.5 controller\n")
    (unpacked / "t.toml").write_text('[[route]]\nto = "controller:1"')
    result = subprocess.run(["chroot", unpacked, "/bin/towline", "check", "/t.toml"], capture_output=True, text=True)
    assert "controller resolves to 127.0.0.5" in result.stderr


def test_the_image_trusts_the_public_authorities_and_one_that_is_added(root, unpacked, https, start, tmp_path):
    image = tmp_path / "image"
    for source, place in re.findall(r"(?m)^COPY (\S+) /(\S+)", (unpacked / "Containerfile").read_text()):
        (image / place).parent.mkdir(parents=True, exist_ok=True)
        (image / place).symlink_to("/" + source)
    shutil.copytree(unpacked, image, dirs_exist_ok=True)
    public = Path("/usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt")
    assert public.read_bytes() in (image / "authorities.pem").read_bytes()
    own, host = Identity(tmp_path / "own", "CN=Own"), fresh_address()
    with open(image / "authorities.pem", "ab") as authorities:
        authorities.write(own.crt.read_bytes())
    ingress = https(own.issue("ingress", "CN=ingress", host), host=host)
    program = [unpacked / "bin/towline"]
    token = run("invite", "a", f"--address=wss://{ingress.label}/t", "--state-dir", tmp_path / "gateway",
                program=program).stdout
    agent = start("agent", "127.0.0.2", "--token", token.strip(), "--state-dir=/state",
                  program=[shutil.which("chroot"), image, "/towline"], env={})  # a pod has no SSL_CERT_FILE
    agent.wait_log("the ingress answers 404")


@each_architecture
def test_the_programs_are_hardened(unpacked, tmp_path):
    with zipfile.ZipFile(*DIST.glob("*.zip")) as archive:
        archive.extractall(tmp_path / "windows")
    for program in (unpacked / "bin/towline", *tmp_path.glob("windows/*/towline.exe")):
        assert missing_protections(program) == set()


def test_the_windows_programs_can_be_signed(tmp_path):
    with zipfile.ZipFile(*DIST.glob("*.zip")) as archive:
        archive.extractall(tmp_path)
    programs = list(tmp_path.glob("*/*.exe"))
    subprocess.run("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext extendedKeyUsage=codeSigning "
                   "-keyout key -out crt && openssl pkcs12 -export -inkey key -in crt -passout 'pass:a b' -out pfx",
                   shell=True, cwd=tmp_path, check=True, capture_output=True)
    subprocess.run([ROOT / "scripts/sign-windows", *programs], check=True,
                   env={**os.environ, "TOWLINE_SIGN_WITH": tmp_path / "pfx", "TOWLINE_SIGN_PASSWORD": "a b"})
    assert [subprocess.run(["osslsigncode", "verify", "-CAfile", tmp_path / "crt", "-in", each]).returncode
            for each in programs] == [0, 0]


@pytest.fixture
def machine(own_network, tmp_path, cleanup):
    machine = Machine("host", tmp_path, own_network, cleanup, towline=None)
    machine.write("/root/new.deb", package("deb"))
    return machine


@each_architecture
@pytest.mark.parametrize("kind, install", [
    ("deb", "dpkg --add-architecture amd64; dpkg --add-architecture arm64; dpkg -i package"),
    ("rpm", "rpm --install --nodeps --ignorearch package"),
    ("tar.gz", "tar -xf package; cp towline-*/bin/towline /usr/local/bin")], ids=["deb", "rpm", "tarball"])
def test_the_program_of_each_package_relays(machine, echo, architecture, kind, install):
    need_programs(*emulator_of(architecture))
    machine.write("/root/package", package(kind, architecture))
    program = machine.must(f"({install}) >&2; command -v towline").strip()
    machine.spawn(" ".join([*emulator_of(architecture), program, "forward", echo(b"a").label, "-p", "6443"]))
    wait_for(lambda: machine.must("ss -Hltn sport 6443"), "the relay")
    with connect(("127.0.0.1", 6443)) as client:
        assert greeting(client) == b"a" and echoes(client)


def test_the_deb_has_its_manual_and_the_unit_of_service_install(machine):
    need_programs("systemd-analyze", "groff")
    machine.must("dpkg --path-include='*' -i new.deb")
    page = machine.run("zcat /usr/share/man/man1/towline.1.gz | groff -ww -man -Tascii")
    assert "towline forward" in page.stdout and page.stderr == ""
    machine.must("cp /usr/share/doc/towline/examples/k0s.toml /etc/towline/towline.toml\n"
                 "systemd-analyze verify --recursive-errors=no towline.service")
    assert machine.unit("towline")["ActiveState"] == "inactive"
    unit = machine.must("cat /lib/systemd/system/towline.service")
    generated = machine.must("towline service install --dry-run -- run /etc/towline/towline.toml")
    assert re.findall(r"(?m)^ +(\w+=.*)", generated) == \
        re.findall(r"(?m)^(?!State)\w+=.*", unit.replace(" --state-dir /var/lib/towline", ""))


def test_the_deb_upgrades_the_last_release_and_cuts_no_stream(machine, echo, released):
    """The older package is this one, with the program and the version of the last release."""
    machine.write("/root/released", released[0].read_bytes())
    machine.must("dpkg-deb -R new.deb old; sed -i 's/^Version:.*/Version: 0.2.0/' old/DEBIAN/control\n"
                 "cp released old/usr/bin/towline; dpkg-deb -Znone -b old old.deb; dpkg -i old.deb")
    route = '[[route]]\nbind = "127.0.0.1"\nports = %d\nto = "%s"\n'
    machine.write("/etc/towline/towline.toml", f'drain = "0s"\n[gateway]\n{route % (6443, "agent")}'
                                               f'{route % (8132, (first := echo(b"a")).label)}')
    machine.must("systemctl enable --now towline\n"
                 "towline invite office --address 127.0.0.1 --state-dir /var/lib/private/towline > token\n"
                 f"towline service install --name agent -- agent {first.label} -p 6443 --token-file token --drain 0s")

    def greetings():
        with connect(("127.0.0.1", 6443)) as tunnelled, connect(("127.0.0.1", 8132)) as direct:
            return greeting(tunnelled) + greeting(direct)

    before = machine.unit("towline")["MainPID"]
    with connect(("127.0.0.1", 6443)) as client:
        assert greeting(client) == b"a"
        machine.must("dpkg -i new.deb")
        assert machine.unit("towline")["MainPID"] == before and echoes(client) and greetings() == b"aa"
    machine.must("""sed -i '/^to = "agent"/a resume = "0s"' /etc/towline/towline.toml; systemctl reload towline""")
    with connect(("127.0.0.1", 6443)) as client:
        assert greeting(client) == b"a"
        result = machine.run("dpkg -i new.deb")
        assert result.returncode == 0 and "would cut 1 stream" in result.stderr and echoes(client)
    machine.must(f"sed -i s/{first.label}/{echo(b'b').label}/ /etc/towline/towline.toml; systemctl reload towline\n"
                 "systemctl restart towline-agent")
    assert greetings() == b"ab"
    machine.must("towline service uninstall --name agent; dpkg --purge towline; ! test -e /usr/bin/towline")
    assert machine.unit("towline")["ActiveState"] == "inactive"


def test_the_rpm_is_installed_relays_is_upgraded_with_its_streams_and_removed(machine, echo):
    machine.write("/root/new.rpm", package("rpm"))
    machine.must("rpm --install --nodeps new.rpm")  # Debian's rpm does not know that there is a /bin/sh
    machine.write("/etc/towline/towline.toml",
                  f'drain = "0s"\n[[route]]\nbind = "127.0.0.1"\nports = 6443\nto = "{echo(b"a").label}"\n')
    machine.must("systemctl enable --now towline")
    with connect(("127.0.0.1", 6443)) as client:
        assert greeting(client) == b"a"
        assert "1 stream carried" in machine.must("rpm --upgrade --force --nodeps new.rpm") and echoes(client)
    machine.must("rpm --erase towline; ! test -e /usr/bin/towline")
    assert machine.unit("towline")["ActiveState"] == "inactive"


@pytest.mark.timeout(400)
def test_a_newer_deb_leaves_a_real_watch_and_exec_uncut(tmp_path, cleanup):
    lab = Cluster(tmp_path, cleanup)
    lab.start_api()
    host = Machine("host", tmp_path, lab.host, cleanup, towline=None)
    host.write("/root/this.deb", package("deb"))
    host.write("/etc/towline/towline.toml", f'[[route]]\nports = 6443\nto = "{CONTROLLER}"\n')
    host.must("dpkg-deb -R this.deb newer; sed -i 's/^Version:.*/&+1/' newer/DEBIAN/control\n"
              "dpkg-deb -Znone -b newer newer.deb; dpkg -i this.deb; systemctl enable --now towline")
    lab.wait_ready()
    start_node(lab, lab.controller, CONTROLLER)
    placed = {"spec": {"nodeName": "node", "hostNetwork": True, "automountServiceAccountToken": False}}
    lab.must("kubectl", "create", "serviceaccount", "default")
    lab.must("kubectl", "run", "pod", f"--image={IMAGE}", f"--overrides={json.dumps(placed)}")
    wait_for(lambda: " Running " in lab.kubectl(lab.controller, "get", "pods").stdout, "the pod", 100)
    relayed = ["kubectl", f"--server=https://{HOST}:6443", "--tls-server-name=kubernetes"]
    watch, events = lab.spawn(lab.worker, *relayed, "get", "namespaces", "--watch", "-o", "name")
    session, numbers = lab.spawn(lab.worker, *relayed, "exec", "pod", "--", "/busybox", "sh", "-c",
                                 "i=0; while echo $((i += 1)); do /busybox usleep 10000; done")
    wait_for(lambda: "default" in events.read_text() and "\n3\n" in numbers.read_text(), "the watch and the exec")

    def streams():
        return [(each["id"], each["peer"]) for each in json.loads(host.must("towline streams --json"))["streams"]]

    pid, before = host.unit("towline")["MainPID"], streams()
    assert re.search(r"streams carried, and 0 could not be", host.must("dpkg -i newer.deb"))
    assert host.unit("towline")["MainPID"] == pid and host.must(f"readlink /proc/{pid}/exe") == "/usr/bin/towline\n"
    lab.must("kubectl", "create", "namespace", "after")
    count = len(numbers.read_text().split()) + 20
    wait_for(lambda: "namespace/after" in events.read_text() and len(numbers.read_text().split()) > count, "more")
    assert numbers.read_text().split()[:count] == [str(number + 1) for number in range(count)]
    assert (watch.poll(), session.poll()) == (None, None) and streams() == before

    host.must("echo nonsense >> /etc/towline/towline.toml")
    assert "upgrade of the service is not complete" in host.run("dpkg -i newer.deb").stderr and streams() == before
