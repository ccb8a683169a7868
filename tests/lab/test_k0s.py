"""docs/tasks/k0s.md, word for word, with a real k0s, k0sctl and konnectivity."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from cluster import CONTROLLER, GATEWAY, HOST, MOVED, WORKER
from images import image
from node import IMAGE
from office import Office, commands, until_it_works
from support.needs import want_programs
from support.sockets import wait_for

pytestmark = [pytest.mark.linux, pytest.mark.timeout(900)]
# k0s takes these from PATH when it is built without its own.
PROGRAMS = ["k0s", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet",
            "konnectivity-server"]
OFFLINE = "export DISABLE_TELEMETRY=true DISABLE_UPGRADE_CHECK=true\n"
RELAY, START, TOKEN, JOIN, CHECK = commands("k0s.md", "A controller alone")


@pytest.fixture
def office(tmp_path, cleanup):
    want_programs("proxy-agent", *PROGRAMS)
    office = Office(tmp_path, cleanup, PROGRAMS)
    names = office.worker.must("k0s airgap list-images").split()
    pause, agent = (next(name for name in names if word in name) for word in ("/pause:", "proxy-agent:"))
    office.worker.write("/var/lib/k0s/images/pause.tar", image([pause, IMAGE]))
    office.worker.write("/var/lib/k0s/images/agent.tar", image([agent], "proxy-agent", user="65534"))
    office.worker.write("/etc/k0s/containerd.d/lab.toml",
                        'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\nrestrict_oom_score_adj = true\n')
    return office


def join_worker(office):
    """Steps 3 and 4."""
    until_it_works(office.controller, TOKEN)
    for name in ("worker.token", "admin.conf"):
        office.copy(name, office.controller, office.worker)
    doctor, *install = JOIN.splitlines()
    until_it_works(office.worker, doctor)
    office.worker.must("\n".join(install))


def check_worker(office):
    """Step 5, and what it promises."""
    check_controller(office)
    office.start_pod()
    assert re.search("kubectl +works\njoining nodes +works\nlogs and exec +works", until_it_works(office.worker, CHECK))
    office.check_logs_and_exec()


def check_controller(office):
    """The API answers before k0s has started, and also while it is about to give up. So this waits for its last step,
    which leads to a scheduler, and for the worker's next report."""
    started = office.controller.must("date -u +%FT%T").strip()
    for lease in ("kube-system lease kube-scheduler", "kube-node-lease lease worker"):
        ask = f"get --namespace {lease} --output jsonpath={{.spec.renewTime}}"
        wait_for(lambda: office.kubectl(ask).stdout > started, f"{lease} to be renewed", 240)
    assert "Role: controller" in office.controller.must("k0s status")
    office.wait_for_worker()


def restart_at_another_address(office):
    office.controller.must("k0s stop")
    office.networks.controller.ip("addr flush dev eth0", f"addr add {MOVED}/24 dev eth0",
                                  f"route add default via {GATEWAY}")
    office.controller.must("k0s start")
    check_controller(office)
    office.check_logs_and_exec()


def in_wsl(script):
    """The lab's kernel does not say that it is WSL's, and sudo would drop the variable that does."""
    return "export WSL_DISTRO_NAME=lab\n" + script.replace("sudo ", "")


def open_tunnel(office):
    drop(office.networks.host, "output", "oifname inside ct state new")
    gateway, agent = commands("k0s.md", "Through a tunnel")
    office.host.must(gateway)
    office.copy("office.token", office.host, office.controller)
    office.controller.must(agent)


def drop(network, hook, packets):
    network.run("nft", f"table ip wall {{ chain wall {{ type filter hook {hook} priority 0; {packets} drop; }}; }}")


def failures(office, flags="--kubeconfig admin.conf"):
    report = json.loads(office.worker.run(f"towline doctor {HOST} --json {flags}").stdout)
    return {check["name"]: check["detail"] for check in report["checks"] if check["status"] == "failed"}


def test_through_forward_and_then_without_8132(office):
    office.host.must(RELAY)
    office.controller.must(START)
    join_worker(office)
    check_worker(office)

    office.host.must(RELAY.replace("--preset k0s", "-p 6443,9443 --drain 0s").replace(" -- ", " --force -- "))
    office.host.must("systemctl restart towline")  # `install` keeps the streams, the agent's too
    wait_for(lambda: "No agent available" in office.kubectl("logs hello").stderr, "the symptom", 60)
    failed = failures(office)
    assert list(failed) == ["port 8132", "logs and exec"] and list(failures(office, "")) == ["port 8132"]
    assert f"no konnectivity agent has connected. They dial {HOST}:8132" in failed["logs and exec"]

    # Now 8132 answers doctor, on the worker, but not the worker's pods.
    drop(office.networks.worker, "forward", "tcp dport 8132")
    office.host.must(RELAY)
    assert list(failures(office)) == ["logs and exec"]
    office.networks.worker.run("nft", "delete table ip wall")
    office.check_logs_and_exec()


def test_a_new_controller_in_wsl_outlasts_its_address(office):
    open_tunnel(office)
    office.controller.must(in_wsl(START))
    join_worker(office)
    check_worker(office)
    restart_at_another_address(office)


@pytest.mark.parametrize("first", ["k0s config create", "echo 'spec: {storage: {type: etcd}, api: {port: 6443}}'"],
                         ids=["with addresses", "without"])
def test_a_controller_in_wsl_that_has_run_starts_again_and_outlasts_its_address(office, first):
    open_tunnel(office)
    office.controller.must(f"mkdir -p /etc/k0s; {first} > /etc/k0s/k0s.yaml; k0s install controller; k0s start")
    until_it_works(office.controller, "k0s kubectl --namespace kube-system get lease kube-scheduler")
    office.controller.must(in_wsl(*commands("k0s.md", "A controller that runs already")))
    join_worker(office)
    check_worker(office)
    restart_at_another_address(office)


def test_through_bootstrap(office):
    office.host.write("/root/k0s.yaml", office.controller.must("k0s config create"))
    terminal = office.host.spawn(office.bootstrap(*commands("k0s.md", "In one command")))
    wait_for(lambda: f"{HOST} works from here" in terminal.read_text(), "doctor to pass", 120)
    join_worker(office)
    check_worker(office)


def prepare_k0sctl(office, tmp_path):
    """On the host. Returns a k0sctl.yaml, as a value."""
    want_programs("k0sctl", "sshd", "ssh-keygen")
    subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", tmp_path / "key"], check=True)
    for machine in (office.controller, office.worker):
        machine.write("/root/.ssh/authorized_keys", (tmp_path / "key.pub").read_text())
        machine.must("ssh-keygen -A; systemctl start ssh")
    office.host.write("/root/key", (tmp_path / "key").read_text())
    office.host.write("/usr/local/bin/k0sctl", Path(shutil.which("k0sctl")).read_bytes())
    office.host.must("chmod 600 key; chmod +x /usr/local/bin/k0sctl")
    return {"apiVersion": "k0sctl.k0sproject.io/v1beta1", "kind": "Cluster", "metadata": {"name": "lab"}, "spec": {
        "hosts": [{"role": role, "useExistingK0s": True, "ssh": {"address": address, "keyPath": "/root/key"}}
                  for role, address in (("controller", CONTROLLER), ("worker", WORKER))],
        "k0s": {"version": office.controller.must("k0s version").strip()}}}


def test_k0sctl_takes_the_rewritten_file_and_keeps_a_live_clusters_settings(office, tmp_path):
    cluster = prepare_k0sctl(office, tmp_path)
    office.controller.write("/etc/k0s/k0s.yaml",
                            office.controller.must("k0s config create").replace("10.96.0.0/12", "10.128.0.0/16"))
    office.controller.must("k0s install controller -c /etc/k0s/k0s.yaml; k0s start")
    until_it_works(office.controller, "k0s kubectl get service kubernetes")

    line, = commands("k0s.md", "With k0sctl")
    line = OFFLINE + line
    office.host.write("/root/k0sctl.yaml", yaml.safe_dump(cluster))
    refused = office.host.run(line)
    assert refused.returncode == 2 and f"one answers at {CONTROLLER}:6443" in refused.stderr

    cluster["spec"]["k0s"]["config"] = yaml.safe_load(office.controller.path("/etc/k0s/k0s.yaml").read_text())
    office.host.write("/root/k0sctl.yaml", yaml.safe_dump(cluster))
    office.host.must(office.host.must(line, timeout=500).splitlines()[-1])
    applied = yaml.safe_load(office.controller.path("/etc/k0s/k0s.yaml").read_text())["spec"]
    assert (applied["api"]["externalAddress"], applied["network"]["serviceCIDR"]) == (HOST, "10.128.0.0/16")
    office.worker.write("/root/admin.conf", office.host.must("k0sctl kubeconfig"))
    check_worker(office)


def test_k0sctl_applies_again_after_the_guests_address_has_changed(office, tmp_path):
    apply = OFFLINE + "k0sctl apply"
    office.host.must(RELAY.replace(CONTROLLER, f"{CONTROLLER} {MOVED}"))
    office.controller.write("/root/k0sctl.yaml", yaml.safe_dump(prepare_k0sctl(office, tmp_path)))
    office.controller.must(in_wsl(f"towline rewrite k0sctl.yaml --address {HOST} --in-place"))
    office.copy("k0sctl.yaml", office.controller, office.host)
    office.host.must(apply, timeout=500)
    office.worker.write("/root/admin.conf", office.host.must(OFFLINE + "k0sctl kubeconfig"))
    check_worker(office)
    restart_at_another_address(office)
    office.host.must(f"sed -i 's/ address: {CONTROLLER}/ address: {MOVED}/' k0sctl.yaml\n{apply}", timeout=500)
    check_controller(office)


def test_doctors_fix_mends_a_controller_that_runs_already(office):
    office.host.must(RELAY)
    office.controller.must(re.sub(r"sudo towline .*\n", "", START))
    until_it_works(office.controller, TOKEN)
    office.copy("admin.conf", office.controller, office.worker)
    wait_for(lambda: {"certificate", "kube-proxy", "Endpoints"} <= failures(office).keys(), "each fault", 90)
    report = office.worker.run(f"towline doctor {HOST} --kubeconfig admin.conf").stdout
    fix, = commands("k0s.md", "A controller that runs already")
    assert all(line in report for line in fix.replace("sudo ", "").splitlines())
    office.controller.must(fix)
    join_worker(office)
    check_worker(office)
