"""What scripts/package has put in dist/."""

import os
import re
import subprocess
import tarfile
import zipfile

import pytest
from cluster import HOST, Cluster
from node import start_node
from support.echo import echoes, greeting
from support.needs import need_programs, need_root
from support.towline import ROOT
from support.wire import connect, wait_for

DIST = ROOT / "dist"
# Changes to these directories land in the current one instead.
ENTER = """set -e
for d in etc usr var; do mount -t overlay -o "lowerdir=/$d,upperdir=$PWD/$d,workdir=$PWD/work/$d" overlay /$d; done
mount -t tmpfs tmpfs /run
exec "$@"
"""


@pytest.fixture
def unpacked(tmp_path):
    with tarfile.open(*DIST.glob("*.tar.gz")) as tar:
        tar.extractall(tmp_path)
    return next(tmp_path.glob("towline-*"))


def test_checksums_and_licences(unpacked):
    assert subprocess.check_output(["sha256sum", "-c", "SHA256SUMS"], cwd=DIST, text=True).count(": OK") == 3
    with zipfile.ZipFile(*DIST.glob("*.zip")) as archive:
        zipped = {os.path.basename(name) for name in archive.namelist()}
    shared = {"libuv1.txt", "libssl.txt", "libspdlog.txt", "libyaml.txt", "libwslay.txt", "node-llhttp.txt", "LICENSE"}
    assert shared | {"towline.exe", "mingw-w64-common.txt", "reference.md"} <= zipped
    assert shared | {"libc6.txt", "towline.1"} <= {path.name for path in unpacked.rglob("*")}


def test_the_binary_needs_no_other_file(unpacked):
    need_root()
    (unpacked / "etc").mkdir()
    (unpacked / "etc/hosts").write_text("127.0.0.5 controller\n")
    (unpacked / "t.toml").write_text('[[route]]\nto = "controller:1"')
    result = subprocess.run(["chroot", unpacked, "/bin/towline", "check", "/t.toml"], capture_output=True, text=True)
    assert "controller resolves to 127.0.0.5" in result.stderr


def test_the_deb_installs_and_its_unit_relays(own_network, tmp_path, cleanup, echo):
    need_programs("dpkg", "unshare", "systemd-analyze", "groff")
    for name in ("etc", "usr", "var"):
        (tmp_path / name).mkdir()
        (tmp_path / "work" / name).mkdir(parents=True)
    enter = ["unshare", "--mount", "sh", "-c", ENTER, "-"]

    def inside(*command):
        result = subprocess.run([*enter, *command], cwd=tmp_path, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    inside("dpkg", "--path-include=*", "-i", *DIST.glob("*.deb"))
    assert "towline forward" in inside("sh", "-c", "zcat /usr/share/man/man1/towline.1.gz | groff -ww -man -Tascii")
    inside("towline", "check", "/usr/share/doc/towline/examples/k0s.toml")
    (tmp_path / "etc/towline/towline.toml").write_text(f'[[route]]\nto = "{echo().label}"\nports = 6443\n')
    inside("systemd-analyze", "verify", "--recursive-errors=no", "towline.service")

    unit = inside("cat", "/lib/systemd/system/towline.service")
    generated = inside("sh", "-c", "towline service install --dry-run -- run /etc/towline/towline.toml 2>&1")
    assert re.findall(r"(?m)^ +(\w+=.*)", generated) == \
        re.findall(r"(?m)^(?!State)\w+=.*", unit.replace(" --state-dir /var/lib/towline", ""))
    command = re.search("ExecStart=(.*)", unit)[1].split()
    relay = cleanup.enter_context(subprocess.Popen([*enter, "setpriv", "--reuid=65534", *command], cwd=tmp_path,
                                                   stderr=subprocess.PIPE, text=True))
    cleanup.callback(relay.kill)
    assert any("listening" in line for line in relay.stderr)
    with connect(("127.0.0.1", 6443)) as client:
        assert greeting(client) and echoes(client)
    relay.terminate()
    assert relay.wait() == 0
    inside("sh", "-c", "rm /etc/towline/towline.toml && dpkg --purge towline && ! test -e /usr/bin/towline")


@pytest.mark.timeout(400)
def test_the_manifests_pod_relays_on_a_real_kubelet(tmp_path, cleanup, unpacked):
    need_programs("buildah", "kube-controller-manager", "kube-scheduler")
    lab = Cluster(tmp_path, cleanup)
    lab.start_api()
    buildah = ["buildah", "--root=images", "--runroot=images-run", "--storage-driver=vfs"]
    lab.must(*buildah, "build", "--isolation=chroot", "-t", "towline", unpacked)
    lab.must(*buildah, "push", "towline", "docker-archive:towline.tar:localhost/towline:latest")
    lab.wait_ready()
    for program in (["kube-controller-manager", "--controllers=daemonset,serviceaccount"], ["kube-scheduler"]):
        lab.spawn(lab.controller, *program, "--kubeconfig=admin.conf", "--leader-elect=false", "--secure-port=0")
    start_node(lab, lab.host, HOST, "towline.tar")
    lab.must("kubectl", "taint", "node", "node", "node.kubernetes.io/not-ready-")  # no controller here does it
    lab.must("kubectl", "apply", "-f", unpacked / "daemonset.yaml")
    cleanup.callback(lambda: print(lab.kubectl(lab.controller, "describe", "pods").stdout))
    wait_for(lambda: " 1/1 " in lab.kubectl(lab.controller, "get", "pods").stdout, "the pod to be ready", 100)
    relayed = ["kubectl", f"--server=https://{HOST}:6443", "--tls-server-name=kubernetes"]
    assert "No hop is known to be broken" in \
        lab.must(*relayed, "exec", "daemonset/towline", "--", "/towline", "status", on=lab.worker)
