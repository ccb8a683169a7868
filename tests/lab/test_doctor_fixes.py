"""From a relay in front of a default install to a worker that can join, by the fixes that doctor prints."""

import re

import pytest
from cluster import CONTROLLER, HOST, Cluster
from support.needs import need_programs
from support.towline import run
from support.sockets import wait_for

pytestmark = [pytest.mark.linux, pytest.mark.timeout(400)]
TOKEN = "abcdef.0123456789abcdef"
INIT = f"""\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{{token: {TOKEN}}}]
localAPIEndpoint: {{advertiseAddress: {CONTROLLER}}}
nodeRegistration: {{name: controller, criSocket: "unix:///none"}}
---
# The cluster.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
"""
JOIN = f"""\
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
nodeRegistration: {{name: worker, criSocket: "unix:///none", ignorePreflightErrors: [all]}}
timeouts: {{discovery: 20s, kubernetesAPICall: 3s}}
discovery:
  bootstrapToken:
    apiServerEndpoint: {CONTROLLER}:6443
    token: {TOKEN}
    unsafeSkipCAVerification: true
"""


@pytest.fixture
def lab(tmp_path, cleanup):
    need_programs("kubeadm", "kube-controller-manager")
    return Cluster(tmp_path, cleanup)


def rewrite(path):
    assert run("rewrite", path, "--address", HOST, "--in-place").returncode == 0
    return path


def examine(lab):
    """From the worker: the failures by name, each with its fix."""
    with lab.worker.entered():
        result = run("doctor", HOST, "-p", "6443,8132", "--kubeconfig", lab.kubeconfig)
    failed = dict(re.findall(r"^FAIL +(.*?): (.*\n(?: +.*\n)*)", result.stdout, re.MULTILINE))
    assert result.returncode == bool(failed), result.stderr
    return failed


def mend(lab, failed, *names):
    """Runs the commands that doctor has printed for these, and waits until it finds only the rest."""
    commands = re.findall(r"^ {10}(.*)", "".join(map(failed.pop, names)), re.MULTILINE)
    lab.must("bash", "-eo", "pipefail", "-c", "\n".join(commands).replace("/etc/kubernetes", str(lab.directory)))
    lab.follow_manifest()
    wait_for(lambda: examine(lab).keys() == failed.keys(), f"{names} to pass", 60)


@pytest.mark.parametrize("text", [INIT, INIT.split("---")[0], JOIN], ids=["both", "init", "join"])
def test_kubeadm_accepts_a_rewritten_configuration(lab, text):
    path = lab.directory / "kubeadm.yaml"
    path.write_text(text)
    # The host has no default route, so kubeadm does not wait for news of the latest release.
    assert lab.must("kubeadm", "config", "validate", "--config", rewrite(path), on=lab.host) == "ok\n"
    assert f"Endpoint: {HOST}:6443" in lab.must("kubeadm", "config", "migrate", "--old-config", path, on=lab.host)


def test_doctor_names_each_fault_and_its_fix_mends_it(lab, start, https):
    with lab.host.entered():
        start("forward", CONTROLLER, "--drain", "0s")
    lab.host.run("nft", "add table ip wall; add chain ip wall in { type filter hook input priority 0; };"
                        "add rule ip wall in iifname lan tcp dport 8132 drop")
    with lab.controller.entered():
        https(lab.ca.issue("konnectivity", "CN=stand-in", HOST), host=CONTROLLER, port=8132)
    failed = examine(lab)
    assert re.match(r"accepts but does not answer\n.*target is missing.*start the controller", failed["port 6443"])
    assert re.match(r"timed out.*No agent available.*\n.*let TCP port 8132 through", failed["port 8132"])

    lab.start_api()
    lab.host.run("nft", "delete table ip wall")
    lab.wait_ready()
    (lab.directory / "init.yaml").write_text(INIT)
    for phase in ("upload-config kubeadm", "upload-config kubelet", "bootstrap-token", "addon kube-proxy"):
        if phase.endswith("kubelet"):  # which it annotates
            lab.must("kubectl", "create", "-f-", input="{apiVersion: v1, kind: Node, metadata: {name: controller}}")
        lab.must("kubeadm", "init", "phase", *phase.split(), "--config=init.yaml", "--kubeconfig=admin.conf")
    lab.spawn(lab.controller, "kube-controller-manager", "--kubeconfig=admin.conf", "--controllers=bootstrapsigner",
              "--leader-elect=false", "--secure-port=0")
    failed = examine(lab)
    failed.pop("juju add-k8s", None)  # which doctor checks only where juju is on PATH
    assert list(failed) == ["certificate", "cluster-info", "kube-proxy", "Endpoints"]
    assert failed["certificate"].startswith(f"it does not name {HOST}")
    assert all(f"is sent to {CONTROLLER}:6443 (timed out)" in text for text in list(failed.values())[1:])

    copy = lab.directory / "worker.conf"
    copy.write_text(lab.kubeconfig.read_text())
    listed = lab.run(lab.worker, "env", f"KUBECONFIG={rewrite(copy)}", "kubectl", "get", "namespaces")
    assert "kube-system" in listed.stdout, listed.stderr

    (lab.directory / "join.yaml").write_text(JOIN)
    join = ["kubeadm", "join", "phase", "preflight", "--config", rewrite(lab.directory / "join.yaml")]
    mend(lab, failed, "certificate")
    assert f"https://{CONTROLLER}:6443" in lab.run(lab.worker, *join).stderr  # it has left the relay
    mend(lab, failed, "cluster-info", "kube-proxy")
    joined = lab.run(lab.worker, *join)
    assert joined.returncode == 0, joined.stderr
    mend(lab, failed, "Endpoints")
    assert not failed
