"""`towline doctor` on a node sends real packets, here to networks that stand for another node and its pod."""

import contextlib
import json
import socket
import threading
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from support.doctor import READY, doctor
from support.network import Network, has_ipip_tunnels
from support.pki import Identity, kubeconfig

pytestmark = pytest.mark.linux
HERE, THERE, POD = "192.168.77.20", "192.168.77.21", "10.244.1.2"
IS_READY = [{"type": "Ready", "status": "True"}]


def node(name, address):
    return {"metadata": {"name": name},
            "status": {"conditions": IS_READY, "addresses": [{"type": "InternalIP", "address": address}]}}


def answer_queries(server, queries):
    with contextlib.suppress(OSError):
        while (received := server.recvfrom(512))[0]:
            queries.append(received[0])
            server.sendto(*received)


@pytest.fixture
def lab(own_network, https, tmp_path, cleanup):
    other, pod = (cleanup.enter_context(contextlib.closing(Network())) for _ in "12")
    own_network.ip(f"link add lan up type veth peer name lan netns {other.path}", f"addr add {HERE}/24 dev lan",
                   f"route add 10.244.1.0/24 via {THERE}")
    other.ip("link set lan up", f"addr add {THERE}/24 dev lan",
             f"link add pods up type veth peer name eth0 netns {pod.path}", "addr add 10.244.1.1/24 dev pods")
    other.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
    pod.ip("link set eth0 up", f"addr add {POD}/24 dev eth0", "route add default via 10.244.1.1")
    identity = Identity(tmp_path / "ca", "CN=kubernetes").issue("api", "CN=kube-apiserver", HERE)
    with other.entered():
        kubelet = https(identity, (), THERE, 10250)
    with pod.entered():
        dns = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    dns.bind((POD, 53))
    lab = SimpleNamespace(own=own_network, other=other, pod=pod, kubelet=kubelet, queries=[], nodes=[
        node("here", HERE), node("there", THERE)], pods=[{
            "metadata": {"name": "coredns", "namespace": "kube-system"}, "spec": {"nodeName": "there"},
            "status": {"conditions": IS_READY, "podIP": POD}}])
    threading.Thread(target=answer_queries, args=(dns, lab.queries), daemon=True).start()
    lab.api = https(identity, READY | {
        "/api/v1/nodes": lambda _: (200, {"items": lab.nodes}),
        "/api/v1/pods": lambda request: (200, {"items": lab.pods if "nodeName=there" in unquote(request.path) else []}),
        "/api/v1/namespaces/kube-system/pods": lambda _: (200, {"items": lab.pods}),
        **{f"/api/v1/nodes/{name}/proxy/healthz": (200, "ok") for name in ("here", "there")}}, HERE, 6443)
    (tmp_path / "config").write_text(json.dumps(kubeconfig(f"https://{HERE}:6443")))

    def examine(**options):
        report = doctor(HERE, "--kubeconfig", tmp_path / "config", "--for=pods", **options)[0]
        return {"verdict": report["uses"]["pods"]["verdict"], "ok": report["ok"],
                **{check["name"]: "{status}: {detail}\n{fix}".format(**check) for check in report["checks"]}}

    lab.examine = examine
    return lab


def filter_forwarded(network, rule, hook="forward"):
    network.run("nft", f"table ip wall {{ chain wall {{ type filter hook {hook} priority 0; {rule}; }}; }}")


def test_it_works_when_a_pod_and_its_dns_answer(lab):
    report = lab.examine()
    assert (report["verdict"], report["ok"]) == ("works", True) and "there (1500 bytes)" in report["pod network"]
    assert report["DNS"].startswith("ok: 1 of 1") and report["kubelets"].startswith("ok: 1 of 1")
    assert lab.queries[0][2:] == b"\0\0\0\1\0\0\0\0\0\0\x012\x011\x03244\x0210\x07in-addr\x04arpa\0\0\x0c\0\1"
    assert {request.command for request in lab.api.requests} == {"GET"}


def test_it_follows_a_smaller_mtu_as_tcp_would(lab):
    lab.other.ip("link set pods mtu 1400")
    assert "ok: a full-size packet from here reached a pod on there (1400 bytes)" in lab.examine()["pod network"]


@pytest.mark.parametrize("rule, detail", [
    ("drop", "no packet from here reaches a pod on there (no answer)"),
    ("reject", f"({THERE} says: connection refused)"),
    ("ip length > 1400 drop", "small packets reach a pod on there, but one of 1500 bytes does not")])
def test_nodes_that_answer_do_not_pass_for_pods_that_do(lab, rule, detail):
    filter_forwarded(lab.other, rule)
    report = lab.examine()
    assert report["verdict"] == "fails" and detail in report["pod network"] and report["kubelets"].startswith("ok")
    assert report["DNS"].startswith("ok" if "length" in rule else "failed: about 1 in 1 queries")


def test_a_missing_route_is_explained_by_the_kernels_missing_module(lab):
    lab.api.pages["/apis/apps/v1/namespaces/kube-system/daemonsets/kube-router"] = (200, {})
    has_ipip = has_ipip_tunnels()
    assert lab.examine()["kernel"].startswith("ok" if has_ipip else "note: it lacks the module ipip")
    lab.own.ip("route del 10.244.1.0/24")
    report = lab.examine()
    assert "network is unreachable" in report["pod network"]
    assert report["kernel"].startswith("ok" if has_ipip else "failed")
    hiding_modules = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys && exec "$@"', "-"]
    assert "kernel" not in lab.examine(prefix=hiding_modules)


def test_dns_alone_can_fail_and_a_kubelet_is_only_a_note(lab):
    filter_forwarded(lab.other, "tcp dport 10250 reject with tcp reset", "input")
    report = lab.examine()
    assert report["verdict"] == "works" and report["kubelets"].startswith("note: no answer from there (refused)")
    filter_forwarded(lab.pod, "udp dport 53 reject", "input")
    report = lab.examine()
    assert report["verdict"] == "fails" and report["pod network"].startswith("ok")
    assert f"{POD} on there" in report["DNS"]


@pytest.mark.parametrize("why", ["no pod", "host network", "policy", "denied", "not ready", "no node"])
def test_what_has_not_been_sent_is_not_said_to_work(lab, why):
    if why == "no pod":
        lab.pods.clear()
    elif why == "host network":
        lab.pods[0]["spec"]["hostNetwork"] = True
    elif why == "policy":
        lab.api.pages["/apis/networking.k8s.io/v1/networkpolicies"] = (200, {"items": lab.pods})
    elif why == "denied":
        lab.api.pages["/api/v1/pods"] = (403, {"kind": "Status", "message": "forbidden"})
    elif why == "not ready":
        lab.nodes[1]["status"]["conditions"] = []
    else:
        lab.nodes[0] = node("here", "192.168.77.99")
    report = lab.examine()
    assert (report["verdict"], report["ok"]) == ("not checked", False)
    assert report["pod network"].startswith("note: not checked")
