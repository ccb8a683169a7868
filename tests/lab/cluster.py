"""A real etcd and kube-apiserver behind a NAT, in three networks with no way out.

    worker 192.168.77.20 --LAN-- 192.168.77.10 host 172.29.77.1 --NAT-- 172.29.77.2 controller

For a tunnel, the gateway runs on the worker's side, and the agent beside the controller.
"""

import contextlib
import json
import os
import subprocess

from support.needs import need_programs
from support.network import Network
from support.wire import wait_for

WORKER, HOST, GATEWAY, CONTROLLER = "192.168.77.20", "192.168.77.10", "172.29.77.1", "172.29.77.2"

NAT = """
table ip lab {
  chain inbound { type filter hook forward priority 0; oifname inside ct state new drop; }
  chain outbound { type nat hook postrouting priority 100; iifname inside masquerade; }
}
"""


class Networks:
    def __init__(self, cleanup):
        need_programs("nft")
        self.worker, self.host, self.controller = (cleanup.enter_context(contextlib.closing(Network())) for _ in "123")
        self._link("lan", HOST, self.worker, WORKER)
        self._link("inside", GATEWAY, self.controller, CONTROLLER)
        self.host.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        self.host.run("nft", "-f", "-", input=NAT)

    def _link(self, name, host_address, other, other_address):
        self.host.ip(f"link add {name} type veth peer name eth0 netns {other.path}",
                     f"addr add {host_address}/24 dev {name}", f"link set {name} up")
        other.ip(f"addr add {other_address}/24 dev eth0", "link set eth0 up", f"route add default via {host_address}")


class Cluster(Networks):
    def __init__(self, directory, cleanup):
        need_programs("etcd", "kube-apiserver", "kubectl", "openssl", "setpriv")
        super().__init__(cleanup)
        self.directory, self._cleanup = directory, cleanup
        self._make_credentials()

    def _certificate(self, name, subject, *extensions):
        signer = [] if name == "ca" else ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", subject, *signer,
                        "-keyout", f"{name}.key", "-out", f"{name}.crt", *(f"-addext={each}" for each in extensions)],
                       cwd=self.directory, check=True, capture_output=True)

    def _make_credentials(self):
        self._certificate("ca", "/CN=lab")
        self._certificate("admin", "/O=system:masters/CN=admin", "extendedKeyUsage=clientAuth")
        # As after a default install, it does not name the host.
        self._certificate("server", "/CN=kube-apiserver", f"subjectAltName=DNS:kubernetes,IP:{CONTROLLER}")
        (self.directory / "kubeconfig").write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "clusters": [{"name": "lab",
                          "cluster": {"server": f"https://{CONTROLLER}:6443", "certificate-authority": "ca.crt"}}],
            "users": [{"name": "admin", "user": {"client-certificate": "admin.crt", "client-key": "admin.key"}}],
        }))

    def spawn(self, network, *command):
        """The process, and the file with its output. It dies with the test, even one that is killed."""
        path = self.directory / f"{command[0]}-{len(list(self.directory.iterdir()))}.log"
        with network.entered(), open(path, "wb") as log:
            process = subprocess.Popen(["setpriv", "--pdeathsig=KILL", *command], cwd=self.directory,
                                       env=self._environment(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process, path

    def _environment(self):
        return {"PATH": os.environ["PATH"], "HOME": str(self.directory), "KUBECONFIG": "kubeconfig"}

    def kubectl(self, network, *args):
        return network.run("kubectl", *args, cwd=self.directory, env=self._environment(), check=False,
                           capture_output=True)

    def start_api(self):
        self.spawn(self.controller, "etcd", "--data-dir=etcd", "--unsafe-no-fsync")
        self.spawn(self.controller, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
                   f"--advertise-address={CONTROLLER}", "--tls-cert-file=server.crt",
                   "--tls-private-key-file=server.key", "--client-ca-file=ca.crt", "--authorization-mode=RBAC",
                   "--service-cluster-ip-range=10.96.0.0/24", "--service-account-issuer=https://kubernetes",
                   "--service-account-key-file=server.key", "--service-account-signing-key-file=server.key")

    def wait_ready(self):
        wait_for(lambda: self.kubectl(self.controller, "get", "--raw=/readyz").stdout == "ok", "the API server", 100)
