"""A real containerd and kubelet, in namespaces and cgroups that end with the test."""

import json
import os
import shlex

from cgroups import CGROUPS, IS_V1, entering, make_cgroups
from images import image
from support.needs import need, need_programs
from support.sockets import wait_for

IMAGE = "localhost/lab:1"
# A kubelet wants these for the whole machine, so it is shown files that say so.
KERNEL = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1,
          "kernel/keys/root_maxkeys": 1000000, "kernel/keys/root_maxbytes": 25000000}
SHOW_KERNEL_SETTINGS = [f"echo {value} >/run/{number}; mount --bind /run/{number} /proc/sys/{name}"
                        for number, (name, value) in enumerate(KERNEL.items())]
CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "/var/lib/cni.d"}}
"""


def start_node(lab, network, address, *images, cni=None):
    """The node is called `node`. `images` are archives. Without a `cni` plug-in, pods must use the host's network."""
    need_programs("containerd", "ctr", "runc", "kubelet", "busybox", "unshare")
    need(IS_V1, "needs cgroup v1")
    var = lab.directory / "var"
    for name in ("lib/cni.d", "log"):
        (var / name).mkdir(parents=True)
    lab.make_kubeconfig("kubelet", "CN=system:node:node,O=system:nodes", address)
    (var / "image.tar").write_bytes(image([IMAGE]))
    (var / "containerd.toml").write_text(CONTAINERD)
    (var / "lib/cni.d/lo.conflist").write_text(
        json.dumps({"cniVersion": "0.4.0", "name": "lo", "plugins": [cni or {"type": "loopback"}]}))
    (var / "kubelet.json").write_text(json.dumps({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "cgroupfs",
        "authentication": {"x509": {"clientCAFile": str(lab.ca.crt)}}, "failSwapOn": False, "resolvConf": "",
        "protectKernelDefaults": True, "makeIPTablesUtilChains": False, "volumePluginDir": "/var/lib/plugins",
        "maxOpenFiles": os.sysconf("SC_OPEN_MAX"), "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100, "oomScoreAdj": 1}))

    cgroups = make_cgroups(lab.cleanup)
    init = ["hostname node", "mount -t tmpfs tmpfs /run", "mount --bind var/lib /var/lib",
            "mount --bind var/log /var/log", f"mount -t tmpfs tmpfs {CGROUPS}"]
    for name in filter(None, cgroups):
        point = CGROUPS / name.removeprefix("name=")
        init += [f"mkdir {point}", f"mount -t cgroup -o {name.replace('name=', 'none,name=')} cgroup {point}"]
    init += SHOW_KERNEL_SETTINGS
    init += ["containerd --config var/containerd.toml &", "until ctr version; do sleep 0.1; done",
             *(f"ctr -n k8s.io images import {shlex.quote(str(each))}" for each in ("var/image.tar", *images)),
             f"kubelet --config var/kubelet.json --kubeconfig kubelet.conf --node-ip {address} &", "wait"]
    enter = entering(cgroups)
    enter += ['exec unshare --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc sh -ec "$0"']
    process, log = lab.spawn(network, "sh", "-ec", "\n".join(enter), "\n".join(init))

    def ready():
        assert process.poll() is None, log.read_text()
        return " Ready " in lab.kubectl(lab.controller, "get", "node", "node").stdout

    wait_for(ready, "the node", 100)
