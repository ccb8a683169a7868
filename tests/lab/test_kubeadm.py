"""docs/tasks/kubeadm.md, word for word, with a whole `kubeadm init` and a whole `kubeadm join`; then
docs/tasks/pods.md."""

import re

import pytest
from cluster import HOST
from kubeadm import CONTROL_PLANE, prepare, prepare_controller
from office import Office, commands, until_it_works, until_only_fails, until_says
from pod_network import PodNetwork
from support.needs import need_programs, want_programs

pytestmark = [pytest.mark.linux, pytest.mark.timeout(900)]


@pytest.mark.parametrize("real", [[], ["flanneld", "metrics-server"]], ids=["kernel's vxlan", "flannel"])
def test_a_new_cluster_gets_a_worker_whose_pods_reach_the_controllers(tmp_path, cleanup, real):
    want_programs(*real)
    office = Office(tmp_path, cleanup, ["kubeadm", "kubelet", "kube-proxy", *CONTROL_PLANE, *real])
    make_cluster(office)
    pods = PodNetwork(office, bool(real))
    pods.install()
    pods.follow_page()
    pods.check_transfers()
    pods.check_node_port()
    pods.check_kubelet()


def test_wireguard_carries_the_pod_network_of_a_cluster_that_runs(tmp_path, cleanup):
    need_programs("wg-quick", "wireguard-go")
    office = Office(tmp_path, cleanup, ["kubeadm", "kubelet", "kube-proxy", *CONTROL_PLANE])
    make_cluster(office)
    pods = PodNetwork(office)
    pods.install()
    pods.kubectl("taint node controller node-role.kubernetes.io/control-plane-")
    pods.serve()
    relay, add, join, doctor = commands("pods.md", "With WireGuard")
    office.host.must(relay)
    until_says(office.controller, doctor, "FAIL +pod network: no packet from controller reaches a pod on worker")
    office.controller.must(add)
    office.copy("worker.wg", office.controller, office.worker)
    office.worker.must(join)
    for node in office.nodes:
        assert re.search("(?s)ok +WireGuard.*ok +kubelets.*pod to pod +works", until_it_works(node, doctor))
    pods.check_transfers()


def make_cluster(office):
    controller, worker = office.controller, office.worker
    version, configuration = prepare_controller(controller)
    prepare(worker, version, [])
    office.host.write("/root/kubeadm.yaml", configuration)

    relay, bootstrap, doctor = commands("kubeadm.md", "A new cluster")
    office.host.must(relay)
    shown = office.host.must(office.bootstrap(bootstrap), timeout=400)
    assert "towline relays these ports already" in shown and f"{HOST} works from here" in shown

    worker.write("/root/admin.conf", controller.path("/etc/kubernetes/admin.conf").read_text())
    report = until_only_fails(worker, doctor, "Endpoints")
    controller.must("\n".join(re.findall(r"(?m)^ {10}(.*)", report)))
    until_it_works(worker, doctor, 180)

    join = re.findall(r"kubeadm join .*\\\n.*", shown)[-1]
    assert f"join {HOST}:6443" in join and "This node has joined the cluster" in worker.must(join, timeout=300)
    office.start_pod()
    office.check_logs_and_exec()
    assert re.search("logs and exec +works", until_it_works(worker, doctor))
