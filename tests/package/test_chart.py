"""The Helm chart and the image, on a real kubelet with kube-proxy."""

import json
import os
import subprocess

import pytest
from cluster import CONTROLLER, Cluster
from node import start_node
from support.needs import need_programs
from support.sockets import wait_for
from support.towline import ROOT

CNI = {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}
# Resets the links that are there, and lets new ones through.
CUT = """table ip cut { chain links { type filter hook forward priority 0;
  tcp dport 7443 tcp flags syn ct mark set 1; tcp dport 7443 ct mark 0 reject with tcp reset; }; }"""


@pytest.fixture
def chart():
    need_programs("helm")
    return next((ROOT / "dist").glob("*-chart.tgz"))


@pytest.mark.parametrize("values, message", [
    ("role=relay", "a relay needs a target"), ("role=proxy", "role must be"), ("to=10.0.0.4", "to must be a list"),
    ("role=agent", "an agent needs tokenSecret"), ("role=gateway,ports={53/udp}", "plain TCP ports"),
    ("role=agent,tokenSecret=a,ports={6443,8132}", "offers only the API")])
def test_values_that_cannot_work_are_refused(chart, values, message):
    result = subprocess.run(["helm", "template", chart, "--set", values], capture_output=True, text=True)
    assert result.returncode == 1 and message in result.stderr


def test_a_second_relay_can_leave_the_first_ones_metrics_port_alone(chart):
    rendered = subprocess.check_output(["helm", "template", chart, "--set", "to={a},metricsPort=9465"], text=True)
    assert "--metrics=:9465" in rendered and "containerPort: 9465" in rendered and "9464" not in rendered


def test_a_gateway_outside_the_cluster_sees_its_clients_own_addresses(chart):
    command = ["helm", "template", chart, "--set", "role=gateway,service.type=LoadBalancer"]
    assert "externalTrafficPolicy: Local" in subprocess.check_output(command, text=True)


@pytest.fixture
def lab(tmp_path, cleanup, unpacked):
    need_programs("buildah", "kube-controller-manager", "kube-scheduler", "kube-proxy", "iptables")
    lab = Cluster(tmp_path, cleanup)
    lab.start_api()
    buildah = ["buildah", "--root=images", "--runroot=images-run", "--storage-driver=vfs"]
    lab.must(*buildah, "build", "--isolation=chroot", "-t", "towline", unpacked)
    lab.must(*buildah, "push", "towline", "docker-archive:towline.tar:localhost/towline:latest")
    lab.wait_ready()
    controllers = "daemonset,deployment,replicaset,serviceaccount,endpointslice,persistentvolume-binder"
    for program in (["kube-controller-manager", f"--controllers={controllers}"], ["kube-scheduler"]):
        lab.spawn(lab.controller, *program, "--kubeconfig=admin.conf", "--leader-elect=false", "--secure-port=0")
    start_node(lab, lab.controller, CONTROLLER, "towline.tar", cni=CNI)
    lab.must("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
    lab.spawn(lab.controller, "kube-proxy", "--kubeconfig=admin.conf", "--hostname-override=node", "--oom-score-adj=1",
              "--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0s",
              "--conntrack-tcp-timeout-close-wait=0s")
    lab.must("kubectl", "taint", "node", "node", "node.kubernetes.io/not-ready-")  # no controller here does it
    for name in ("a", "b"):
        (volume := tmp_path / "var/lib" / name).mkdir()
        os.chown(volume, 0, 65532)  # as the kubelet does for a volume that is not the host's
        volume.chmod(0o2770)
        lab.must("kubectl", "create", "-f-", input=json.dumps({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
                "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
                "hostPath": {"path": f"/var/lib/{name}"}}}))
    cleanup.callback(lambda: print(lab.kubectl(lab.controller, "describe", "pods").stdout, lab.kubectl(
        lab.controller, "logs", "--prefix", "-l", "app.kubernetes.io/name=towline").stdout))
    return lab


@pytest.mark.timeout(400)
def test_kubectl_works_through_each_role_and_a_watch_outlives_a_replaced_link(chart, lab):
    def install(name, values):
        lab.must("helm", "install", name, chart, "--set", values)
        wait_for(lambda: " 1/1 " in lab.kubectl(lab.controller, "get", "pods", "-l",
                                                f"app.kubernetes.io/instance={name}").stdout, f"the {name}", 100)

    def kubectl_at(address):
        return ["kubectl", f"--server=https://{address}", "--tls-server-name=kubernetes"]

    def logins():
        return lab.must("kubectl", "logs", "deployment/gateway").count("agent office: connected")

    install("relay", f"to={{{CONTROLLER}}},ports={{16443:6443}}")
    assert "No hop is known to be broken" in lab.must(
        *kubectl_at(f"{CONTROLLER}:16443"), "exec", "daemonset/relay", "--", "/towline", "status", on=lab.host)

    install("gateway", "role=gateway")
    service = lab.must("kubectl", "get", "service", "gateway", "-o", "jsonpath={.spec.clusterIP}")
    token = lab.must("kubectl", "exec", "deployment/gateway", "--", "/towline", "invite", "office",
                     "--address", service)
    lab.must("kubectl", "create", "secret", "generic", "office", "--from-file=token=/dev/stdin", input=token)
    install("agent", "role=agent,tokenSecret=office")
    tunnelled = kubectl_at(f"{service}:6443")
    watch, events = lab.spawn(lab.controller, *tunnelled, "get", "namespaces", "--watch", "-o", "name", "-v6")
    wait_for(lambda: "namespace/default" in events.read_text() and "watch=true" in events.read_text(), "the watch")

    lab.must("nft", "-f", "-", input=CUT)
    wait_for(lambda: logins() == 2, "a new link")
    lab.must(*tunnelled, "create", "namespace", "after")
    wait_for(lambda: "namespace/after" in events.read_text(), "the event")
    assert watch.poll() is None and events.read_text().count("watch=true") == 1

    # The token has been used, so new pods meet again only if both have kept their keys.
    lab.must("kubectl", "delete", "pods", "-l", "app.kubernetes.io/instance in (gateway, agent)", "--grace-period=1")
    wait_for(lambda: lab.run(lab.controller, *tunnelled, "get", "namespace", "after").returncode == 0, "new pods", 100)
