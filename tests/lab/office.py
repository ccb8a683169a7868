"""Three booted machines in the lab's networks, on which a test follows a page of the manual."""

import json
import re
import textwrap

from cgroups import CGROUPS, IS_V1
from cluster import CONTROLLER, HOST, WORKER, Networks
from machine import Machine
from node import IMAGE, SHOW_KERNEL_SETTINGS
from support.needs import need, need_programs
from support.towline import ROOT
from support.sockets import same, wait_for

# A bridge in the place of a cluster's CNI: pods can dial out, and not each other's nodes.
BRIDGE = {"cniVersion": "0.4.0", "name": "lab", "plugins": [{
    "type": "bridge", "bridge": "pods", "isDefaultGateway": True, "ipMasq": True,
    "ipam": {"type": "host-local", "subnet": "10.244.9.0/24"}}]}

FOR_A_KUBELET = "\n".join(["mount --make-rshared /", *SHOW_KERNEL_SETTINGS, "echo 1 > /proc/sys/net/ipv4/ip_forward",
                           f"for each in {CGROUPS}/*/; do mount -o remount,bind,rw $each; done"])

WSL = f"""#!/bin/bash
exec 3<>/dev/tcp/{CONTROLLER}/2200
shift 2
echo "$(tar c ./*.yaml | base64 -w0) $*" >&3
while IFS= read -r line <&3; do [[ $line == exit\\ * ]] && $line; echo "$line"; done
"""
GUEST = 'read -r files command; base64 -d <<<"$files" | tar x; $command 2>&1; echo "exit $?"'


def until_it_works(machine, script, patience=120):
    results = []
    try:
        wait_for(lambda: results.append(machine.run(script)) or results[-1].returncode == 0, script, patience)
    finally:
        print(results[-1].stdout, results[-1].stderr)
    return results[-1].stdout


def until_only_fails(machine, doctor, check):
    """Returns doctor's report. Other checks may fail for a moment, as when kubeadm has just restarted the kubelet."""
    reports = []
    try:
        wait_for(lambda: reports.append(machine.run(doctor).stdout) or
                 re.findall(r"(?m)^FAIL +(.*?):", reports[-1]) == [check], f"only {check} to fail", 120)
    finally:
        print(reports[-1])
    return reports[-1]


def until_says(machine, script, pattern, patience=120):
    outputs = []
    try:
        wait_for(lambda: outputs.append(machine.run(script).stdout) or re.search(pattern, outputs[-1]), pattern,
                 patience)
    finally:
        print(outputs[-1])
    return outputs[-1]


def printed_fix(report, check):
    """The commands that doctor prints for a failed check."""
    return re.findall(r"(?m)^ {10}(.*)", re.search(rf"FAIL +{check}:.*\n((?: .*\n)*)", report)[1])


def commands(page, section):
    """The blocks of commands under a heading, with the lab's addresses for the relay and the worker."""
    text = (ROOT / "docs/tasks" / page).read_text().split(f"## {section}\n")[1].split("\n##")[0]
    blocks = re.findall(r"\n((?: {4,}\S.*\n)+)", text.replace("192.168.1.20", HOST).replace("192.168.1.31", WORKER))
    return [textwrap.dedent(block) for block in blocks]


class Office:
    """The controller and the workers have `programs`, and are ready for a kubelet. The host has `clients`."""

    def __init__(self, directory, cleanup, programs, workers=1, clients=()):
        need_programs("containerd", "runc", "busybox", "iptables", "sudo", "kubectl", *programs)
        need(IS_V1, "needs cgroup v1")
        self.networks = Networks(cleanup, workers)
        self.host = Machine("host", directory, self.networks.host, cleanup, clients)
        self.nodes = [Machine(name, directory, network, cleanup, ["kubectl", *programs], privileged=True)
                      for name, network in zip(("controller", "worker", "second"),
                                               (self.networks.controller, *self.networks.workers))]
        self.controller, self.worker = self.nodes[:2]
        for machine in self.nodes:
            machine.write("/etc/cni/net.d/10-lab.conflist", json.dumps(BRIDGE))
            machine.must("mkdir /opt/cni; cp -r /usr/lib/cni /opt/cni/bin\n" + FOR_A_KUBELET)

    def bootstrap(self, line):
        """A line of the manual's for Windows, as a script for the host. Its `wsl` gives the controller a copy of each
        file in /root, as the real one shares them, and runs the command there."""
        self.host.write("/usr/local/bin/wsl", WSL)
        self.controller.write("/root/wsl.sh", GUEST)
        self.controller.spawn("busybox nc -ll -p 2200 -e bash wsl.sh")
        until_it_works(self.controller, "ss -Hltn sport 2200 | grep .")
        return "chmod +x /usr/local/bin/wsl\n" + line.replace("--to wsl", f"--to {CONTROLLER}")

    @staticmethod
    def copy(name, source, destination):
        destination.write(f"/root/{name}", source.path(f"/root/{name}").read_bytes())

    def kubectl(self, words):
        """From the worker, and so through the relay."""
        return self.worker.run(f"kubectl --kubeconfig admin.conf --request-timeout 20s {words}")

    def wait_for_worker(self):
        wait_for(lambda: " Ready " in self.kubectl("get node worker").stdout, "the worker to be Ready", 180)

    def start_pod(self):
        self.wait_for_worker()
        placed = json.dumps({"spec": {"nodeName": "worker"}})
        run = f"run hello --image={IMAGE} --overrides='{placed}' -- /busybox sh -c 'echo hello; /busybox sleep 3600'"
        wait_for(lambda: self.kubectl(run).returncode == 0, "the pod to be accepted", 60)
        wait_for(lambda: " Running " in self.kubectl("get pod hello").stdout, "the pod to run", 120)

    def check_logs_and_exec(self):
        wait_for(lambda: self.kubectl("logs hello").stdout == "hello\n", "the pod's log", 120)
        large = self.kubectl("exec hello -- /busybox seq 200000")
        assert same(large.stdout.split(), [str(number) for number in range(1, 200001)]), large.stderr
