"""docs/tasks/juju.md, word for word, with the Juju on PATH."""

import re

import pytest
from cluster import HOST
from juju_cluster import AGENTS, DATABASE, make_cluster
from kubeadm import CONTROL_PLANE
from office import Office, commands, until_it_works, until_says
from support.needs import want_programs
from support.sockets import wait_for

pytestmark = [pytest.mark.linux, pytest.mark.timeout(1800)]
BOOTSTRAP = 400  # seconds


class Terminal:
    def __init__(self, machine, line):
        self._machine = machine
        self._path = machine.spawn(f"set -m\n{line.strip()} &\necho PID $!\nwait $! || true\necho ENDED")

    def shows(self, text, patience=BOOTSTRAP):
        """All that it has printed by then."""
        def look():
            shown = self._path.read_text()
            assert text in shown or "ENDED" not in shown, shown
            return text in shown and shown

        return wait_for(look, repr(text), patience)

    def press_ctrl_c(self):
        self._machine.must("kill -INT -" + re.search(r"PID (\d+)", self.shows("PID"))[1])
        self.shows("ENDED")


def has_controller(machine, name):
    return "controller" in until_it_works(machine, f"timeout 60 juju models --controller {name}", 200)


def bootstrap_and_install(machine, line):
    terminal = Terminal(machine, line)
    shown = terminal.shows("Still relaying")
    assert "Bootstrap complete" in shown and re.findall(r"(?m)^juju +(.*)", shown)[-1] == "works", shown
    terminal.press_ctrl_c()
    return machine.must(re.search(r"towline service install .*", shown)[0])


def test_the_page(tmp_path, cleanup):
    want_programs("juju", *AGENTS, *DATABASE)
    office = Office(tmp_path, cleanup, ["juju", "kubeadm", "kubelet", "kube-proxy", *CONTROL_PLANE],
                    clients=["juju", "kubectl"])
    make_cluster(office)
    office.host.must("juju add-k8s mycloud --client")
    for step in (new_controller, another_client, replaced_pod, second_controller, removal, hang, behind_nat):
        step(office)


def new_controller(office):
    host = office.host
    bootstrap_and_install(host, commands("juju.md", "A new controller")[0])
    assert has_controller(host, "lab")
    as_service = "kubectl --kubeconfig /var/lib/private/towline/kubeconfig --namespace controller-lab"
    assert "controller-0" in host.must(f"{as_service} get pods")
    for words in ("get secrets", "get nodes", "exec controller-0 -- /busybox true", "get pods --namespace kube-system"):
        assert "forbidden" in host.run(f"{as_service} {words}").stderr.lower()


def another_client(office):
    add, doctor = commands("juju.md", "Another client")
    register = re.search(r"juju register \S+", office.host.must(add))[0]
    office.worker.must(rf"printf 'secret\nsecret\nlab\n' | {register}")
    # A new controller restarts its own API server once, when it has moved Dqlite to loopback.
    until_it_works(office.worker, "juju show-user | grep guest")
    assert re.search("juju +works", office.worker.must(doctor))
    office.worker.must("juju unregister lab --no-prompt")


def replaced_pod(office):
    uid = "kubectl --namespace controller-lab get pod controller-0 -o jsonpath={.metadata.uid}"
    first = office.host.must(uid)
    office.host.must("kubectl --namespace controller-lab delete pod controller-0 --grace-period 5")
    assert has_controller(office.host, "lab") and office.host.must(uid) != first


def second_controller(office):
    host, line = office.host, commands("juju.md", "A second controller")[0]
    refused = host.run(line.replace(" --config api-port=17071", ""))
    assert refused.returncode == 1 and "--config api-port=17071" in refused.stderr
    assert "towline-second is installed" in bootstrap_and_install(host, line)
    assert has_controller(host, "lab") and has_controller(host, "second")
    host.must(f"towline doctor {HOST} --controller second")
    wrong = host.run(f"towline doctor {HOST}:17070 --controller second")
    assert wrong.returncode == 1 and 'leads to "lab", and not to the controller "second"' in wrong.stdout


def destroy(machine, name):
    machine.must(f"juju unregister {name} --no-prompt\nkubectl delete namespace controller-{name} --wait=false")
    machine.run(f"kubectl --namespace controller-{name} delete pods --all --grace-period 1")
    until_it_works(machine, f"! kubectl get namespace controller-{name}")


def removal(office):
    host = office.host
    made = "kubectl --namespace controller-second get roles,rolebindings,serviceaccounts,secrets -o name"
    assert host.must(made).count("/towline-second-") == 4
    host.must("towline service uninstall --name second")
    until_it_works(host, f"{made} > left; ! grep towline left")
    for name in ("second", "lab"):
        destroy(host, name)
    # The first service has lost its account, so a new controller of that name must not rely on it.
    until_says(host, "towline status", "does not accept")
    refused = host.run(commands("juju.md", "A new controller")[0])
    assert refused.returncode == 1
    assert "warning" not in host.must(re.search("towline service uninstall .*", refused.stderr)[0] + " 2>&1")


def hang(office):
    host = office.host
    juju = Terminal(host, "juju bootstrap mycloud lab")
    until_it_works(host, "kubectl --namespace controller-lab delete configmap controller-proxy")
    address = re.search(r"Contacting Juju controller at (\S+)", juju.shows("to verify accessibility"))[1]
    until_says(office.controller, f"towline doctor {address} --preset juju", "Juju is running")
    assert "looks like a ClusterIP" in host.run(f"towline doctor {address} --preset juju").stdout
    assert "Bootstrap complete" not in juju.shows("")
    forward, tell = commands("juju.md", "A bootstrap that hangs")
    relay = Terminal(host, forward)
    until_it_works(host, "towline status")
    assert re.search("juju +works", host.must(tell))
    juju.shows("Bootstrap complete")
    assert has_controller(host, "lab")
    relay.press_ctrl_c()
    destroy(host, "lab")


def behind_nat(office):
    worker = office.worker
    relay, add, line = commands("juju.md", "A cluster behind a NAT")
    office.host.must(relay)
    worker.must(f"towline rewrite .kube/config --address {HOST} --in-place; kubectl get nodes")
    assert "x509" in worker.run("juju add-k8s mycloud --client").stderr
    assert re.search("(?s)kubectl +works.*juju add-k8s +fails",
                     worker.run(f"towline doctor {HOST} --kubeconfig .kube/config").stdout)
    assert re.search("juju add-k8s +works", worker.must(add))
    worker.must("juju bootstrap mycloud plain", timeout=BOOTSTRAP)
    assert has_controller(worker, "plain")
    destroy(worker, "plain")
    bootstrap_and_install(worker, line)
    assert has_controller(worker, "lab")
