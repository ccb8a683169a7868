"""A real containerd and kubelet, in namespaces and cgroups that end with the test."""

import io
import json
import os
import shlex
import shutil
import subprocess
import tarfile
from hashlib import sha256
from pathlib import Path

from support.needs import need, need_programs
from support.wire import wait_for

IMAGE = "localhost/lab:1"
CGROUPS = Path("/sys/fs/cgroup")
# A kubelet wants these for the whole machine, so it is shown files that say so.
KERNEL = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1,
          "kernel/keys/root_maxkeys": 1000000, "kernel/keys/root_maxbytes": 25000000}
CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "/var/lib/cni.d"}}
"""


def _archive(files, links=()):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            tar.addfile(entry, io.BytesIO(data))
        for name in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, f"usr/{name}"
            tar.addfile(entry)
    return packed.getvalue()


def _image():
    """It can sleep, as a sandbox must. A pod that mounts /usr can run the host's programs."""
    layer = _archive({"busybox": Path(shutil.which("busybox")).read_bytes()}, ["lib", "lib64"])
    config = {"os": "linux", "architecture": subprocess.getoutput("dpkg --print-architecture"),
              "config": {"Cmd": ["/busybox", "sleep", "3600"]},
              "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]}}
    manifest = [{"Config": "config", "RepoTags": [IMAGE], "Layers": ["layer"]}]
    return _archive({"layer": layer, "config": json.dumps(config).encode(),
                     "manifest.json": json.dumps(manifest).encode()})


def _remove_cgroup(path):
    command = ["find", path, "-depth", "-type", "d", "-delete"]
    wait_for(lambda: subprocess.run(command, capture_output=True).returncode == 0, f"{path} to empty")


def _make_cgroups(cleanup):
    """Under the test's own, whose limits so still hold. By the name of their hierarchy."""
    made = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, name, own = line.split(":", 2)
        path = CGROUPS / (name.removeprefix("name=") or "unified") / own.lstrip("/") / f"towline-lab-{os.getpid()}"
        path.mkdir()
        cleanup.callback(_remove_cgroup, path)
        for setting in ("cpuset.cpus", "cpuset.mems") if name == "cpuset" else ():
            (path / setting).write_text((path.parent / setting).read_text())
        made[name] = path
    return made


def start_node(lab, network, address, *images):
    """The node is called `node`. Its pods must use the host's network. `images` are archives."""
    need_programs("containerd", "ctr", "runc", "kubelet", "busybox", "unshare")
    need((CGROUPS / "memory").is_dir(), "needs cgroup v1")
    var = lab.directory / "var"
    for name in ("lib/cni.d", "log"):
        (var / name).mkdir(parents=True)
    lab.make_kubeconfig("kubelet", "CN=system:node:node,O=system:nodes", address)
    (var / "image.tar").write_bytes(_image())
    (var / "containerd.toml").write_text(CONTAINERD)
    (var / "lib/cni.d/lo.conflist").write_text(
        json.dumps({"cniVersion": "0.4.0", "name": "lo", "plugins": [{"type": "loopback"}]}))
    (var / "kubelet.json").write_text(json.dumps({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "cgroupfs",
        "authentication": {"x509": {"clientCAFile": str(lab.ca.crt)}}, "failSwapOn": False, "resolvConf": "",
        "protectKernelDefaults": True, "makeIPTablesUtilChains": False, "volumePluginDir": "/var/lib/plugins",
        "maxOpenFiles": os.sysconf("SC_OPEN_MAX"), "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100, "oomScoreAdj": 1}))

    cgroups = _make_cgroups(lab.cleanup)
    init = ["hostname node", "mount -t tmpfs tmpfs /run", "mount --bind var/lib /var/lib",
            "mount --bind var/log /var/log", f"mount -t tmpfs tmpfs {CGROUPS}"]
    for name in filter(None, cgroups):
        point = CGROUPS / name.removeprefix("name=")
        init += [f"mkdir {point}", f"mount -t cgroup -o {name.replace('name=', 'none,name=')} cgroup {point}"]
    for number, (name, value) in enumerate(KERNEL.items()):
        init += [f"echo {value} >/run/{number}", f"mount --bind /run/{number} /proc/sys/{name}"]
    init += ["containerd --config var/containerd.toml &", "until ctr version; do sleep 0.1; done",
             *(f"ctr -n k8s.io images import {shlex.quote(str(each))}" for each in ("var/image.tar", *images)),
             f"kubelet --config var/kubelet.json --kubeconfig kubelet.conf --node-ip {address} &", "wait"]
    enter = [f"echo $$ >{shlex.quote(str(path))}/cgroup.procs" for path in cgroups.values()]
    enter += ['exec unshare --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc sh -ec "$0"']
    process, log = lab.spawn(network, "sh", "-ec", "\n".join(enter), "\n".join(init))

    def ready():
        assert process.poll() is None, log.read_text()
        return " Ready " in lab.kubectl(lab.controller, "get", "node", "node").stdout

    wait_for(ready, "the node", 100)
