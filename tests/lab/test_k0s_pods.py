"""docs/tasks/k0s.md for a controller that runs pods, with a real k0s, kube-router, kube-proxy, CoreDNS and
metrics-server."""

import itertools
import os
import re
import shutil
from pathlib import Path

import pytest
from cluster import CONTROLLER, GATEWAY, HOST, MOVED, WORKER, WORKERS
from images import image
from node import IMAGE
from office import FOR_A_KUBELET, Office, commands, printed_fix, until_it_works, until_says
from pod_network import PodNetwork
from support.needs import want_programs
from support.network import has_ipip_tunnels
from test_k0s import PROGRAMS

pytestmark = [pytest.mark.linux, pytest.mark.timeout(1800)]
RELAY, ADD, JOIN, START, TOKEN, JOIN_CLUSTER, DOCTOR = commands("k0s.md", "A controller that runs pods")
CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
enable_unprivileged_ports = true
"""
CALICO_NODE = ("calico-node -startup && calico-node -allocate-tunnel-addrs -allocate-tunnel-addrs-run-once && "
               "calico-node -felix")
QUERIES = ("for each in $(/busybox seq 200); do "
           "/busybox nslookup -type=a -retry=1 kubernetes.default.svc.cluster.local; done")


def iptables():
    names = [f"{family}tables{mode}{verb}" for family in ("ip", "ip6") for mode in ("", "-nft")
             for verb in ("", "-save", "-restore")]
    return {f"usr/bin/{name}": shutil.which("xtables-nft-multi") for name in names} | \
        {str(each)[1:]: str(each) for each in Path("/usr/lib").glob("*/xtables/*.so")}


def tags(office):
    names = office.worker.must("k0s airgap list-images --all").split()
    return lambda word: [name for name in names if f"{word}:" in name]


def images(tag):
    """In place of those that k0s would pull."""
    tools = iptables()
    shell = {path: shutil.which("busybox") for path in ("bin/sh", "usr/bin/cp", "usr/bin/mv", "usr/bin/rm")}
    return [image([*tag("/pause"), IMAGE]),
            image(tag("proxy-agent"), "proxy-agent", user="65534"),
            image(tag("cni-node"), entrypoint=["/busybox", "true"]),
            image(tag("coredns"), "coredns", user="65532", entrypoint=["coredns"]),
            image(tag("metrics-server"), "metrics-server", entrypoint=["metrics-server"]),
            image(tag("kube-proxy"), more={"usr/local/bin/kube-proxy": shutil.which("kube-proxy"), **tools}),
            image(tag("kube-router"), "kube-router", "ipset", "ip", "conntrack", entrypoint=["kube-router"],
                  more={"etc/iproute2/rt_tables": "/etc/iproute2/rt_tables", **tools, **shell})]


def make_office(tmp_path, cleanup, workers, *programs):
    want_programs("proxy-agent", "kube-router", "coredns", "metrics-server", "ipset", *PROGRAMS)
    office = Office(tmp_path, cleanup, [*PROGRAMS, *programs], workers)
    archives = images(tags(office))
    for node in office.nodes:
        node.must("rm /etc/cni/net.d/*")
        node.write("/etc/resolv.conf", f"nameserver {HOST}\n")
        node.write("/etc/k0s/containerd.d/lab.toml", CONTAINERD)
        for number, archive in enumerate(archives):
            node.write(f"/var/lib/k0s/images/{number}.tar", archive)
    return office


@pytest.fixture
def office(tmp_path, cleanup, root):
    if not has_ipip_tunnels() and not os.environ.get("TOWLINE_WITHOUT_IPIP"):
        pytest.skip("kube-router needs a kernel with IP-in-IP")
    return make_office(tmp_path, cleanup, 2)


def connect(office):
    """Steps 1 to 3. A name stands for `wsl`: both follow the guest to another address."""
    office.host.write("/etc/hosts", f"{CONTROLLER} guest\n")
    office.host.must(RELAY.replace(CONTROLLER, "guest"))
    for worker, address in zip(office.nodes[1:], WORKERS):
        office.controller.must(ADD.replace(WORKER, address))
        office.copy("worker.wg", office.controller, worker)
        worker.must(JOIN)


def join_cluster(office):
    """Steps 5 and 6."""
    until_it_works(office.controller, TOKEN, 240)
    for worker in office.nodes[1:]:
        for name in ("worker.token", "admin.conf"):
            office.copy(name, office.controller, worker)
        worker.must(JOIN_CLUSTER)
    until_says(office.worker, "kubectl --kubeconfig admin.conf get nodes", rf"(?s)(.*Ready ){{{len(office.nodes)}}}",
               300)


def wait_for_pods(office):
    wait = "kubectl --kubeconfig admin.conf wait --all-namespaces --timeout 10s --for condition=%s --all"
    until_it_works(office.worker, wait % "Available deployments" + "\n" + wait % "Ready pods", 420)


def wait_for_kube_router(office):
    """k0s replaces its pods at each start. They keep their old routes for a while, so this waits for their sessions."""
    rolled_out = "kubectl --kubeconfig admin.conf -n kube-system rollout status --timeout 10s daemonset"
    until_it_works(office.worker, rolled_out, 300)
    for node in office.nodes:
        until_says(node, "ss -Htn state established '( sport = :179 or dport = :179 )' | wc -l", "2", 600)


def check_cluster(office, pods):
    wait_for_pods(office)
    if "kube-router" in pods.kubectl("get daemonsets -n kube-system"):
        wait_for_kube_router(office)
    for node in office.nodes:
        report = until_it_works(node, DOCTOR, 240)
        assert re.search("pod to pod +works", report) and "DNS: 2 of 2" in report
        assert f"kubelets: {len(office.nodes) - 1} of" in report and "ok    WireGuard" in report
    pods.check_transfers()
    for node in office.nodes:
        answers = office.kubectl(f"exec on-{node.name} -- /busybox sh -c '{QUERIES}'").stdout
        assert answers.count("Address: 10.96.0.1\n") == 200
    until_says(office.worker, "kubectl --kubeconfig admin.conf top nodes", r"(?s)(.*\dMi ){3}", 180)


def move_guest(office, pods):
    boot = "get node controller --request-timeout 5s -o jsonpath={.status.nodeInfo.bootID}"
    before = pods.kubectl(boot)
    office.host.write("/etc/hosts", f"{MOVED} guest\n")
    office.controller.reboot(office.networks.after_reboot(office.controller.network, MOVED, GATEWAY), FOR_A_KUBELET)
    until_says(office.worker, f"kubectl --kubeconfig admin.conf {boot}", f"^(?!{before}).", 300)
    assert pods.kubectl("get node controller -o jsonpath={.status.addresses[0].address}") == CONTROLLER


def test_a_new_cluster_works_as_it_comes_and_outlasts_the_guests_address(office):
    connect(office)
    office.controller.must(START)
    join_cluster(office)
    pods = PodNetwork(office)
    pods.serve()
    check_cluster(office, pods)
    assert not office.controller.path("/etc/k0s/k0s.yaml").exists()

    move_guest(office, pods)
    check_cluster(office, pods)

    office.host.write("/root/admin.conf", office.worker.path("/root/admin.conf").read_text())
    office.host.must(f"towline rewrite admin.conf --address {HOST} --in-place\n"
                     f"towline doctor {HOST} --kubeconfig admin.conf --for kubectl")


def test_doctors_fix_mends_a_cluster_that_runs(office):
    relay, start, *_ = commands("k0s.md", "A controller alone")
    office.host.must(relay)
    office.controller.must(start.replace("install controller", "install controller --enable-worker --no-taints"))
    join_cluster(office)
    pods = PodNetwork(office)
    pods.serve()
    doctor = DOCTOR.replace(CONTROLLER, HOST)
    pods.kubectl("wait --for condition=Ready pods --all")
    until_says(office.controller, doctor, "FAIL +pod network: no packet from controller", 300)
    office.host.must(RELAY)
    for worker in office.nodes[1:]:
        report = until_says(worker, doctor, "(?s)FAIL +pod network.*FAIL +DNS: about 1 in 2 queries", 300)
        add, join = printed_fix(report, "pod network")
        office.controller.must(add)
        office.copy(f"{worker.name}.wg", office.controller, worker)
        worker.must(join)
    check_cluster(office, pods)


def test_with_calico(tmp_path, cleanup):
    """k0s runs it with VXLAN. Its controllers only free addresses, so a pod that sleeps stands for them."""
    want_programs("calico-node", "calico", "calico-install")
    office = make_office(tmp_path, cleanup, 2)
    tag, plugins = tags(office), {"calico": "calico", "calico-ipam": "calico", "install": "calico-install"}
    archives = [
        image(tag("calico-kube-controllers"), user="999", more={"usr/bin/check-status": "/bin/true"}),
        image(tag("calico-cni"), more={f"opt/cni/bin/{name}": shutil.which(plugins[name]) for name in plugins}),
        image(tag("calico-node"), "ipset", "ip", "conntrack", entrypoint=["/busybox", "sh", "-c", CALICO_NODE],
              more={"usr/bin/calico-node": shutil.which("calico-node"), **iptables()})]
    for node, (number, archive) in itertools.product(office.nodes, enumerate(archives)):
        node.write(f"/var/lib/k0s/images/calico-{number}.tar", archive)
    office.controller.write("/etc/k0s/k0s.yaml", "spec: {network: {provider: calico}}\n")
    connect(office)
    office.controller.must(START)
    join_cluster(office)
    pods = PodNetwork(office)
    pods.serve()
    check_cluster(office, pods)
    move_guest(office, pods)
    check_cluster(office, pods)


def test_with_flannel(tmp_path, cleanup):
    office = make_office(tmp_path, cleanup, 1)
    relay, start, metrics = commands("k0s.md", "Pods on the controller, with flannel")
    office.host.must(relay)
    office.controller.must(start)
    join_cluster(office)
    pods = PodNetwork(office)
    pods.install(with_kube_proxy=False)
    pods.announce_relay()
    office.worker.must(f"export KUBECONFIG=admin.conf\n{metrics}")
    wait_for_pods(office)
    pods.check_transfers()
    pods.check_node_port()
    until_says(office.worker, "kubectl --kubeconfig admin.conf top nodes", r"(?s)(.*\dMi ){2}", 180)
