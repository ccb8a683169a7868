"""docs/tasks/pods.md, word for word, on a kubeadm cluster that has its worker."""

import itertools
import json
import re

from cluster import CONTROLLER, HOST
from node import IMAGE
from office import commands, printed_fix, until_it_works, until_says

POD_NETWORK, MEGABYTES = "10.244.0.0/16", 100
# What flannel does: announce this node, and give each other node a route, a neighbour and a forwarding entry.
AS_FLANNEL = r"""
mac=$(printf '02:00:00:00:00:%02x' "${HOST_IP##*.}")
key='{.metadata.annotations.flannel\.alpha\.coreos\.com/'
own=$(kubectl get node "$NODE_NAME" -o jsonpath="{.spec.podCIDR} ${key}public-ip-overwrite}") || exit
read -r subnet announced <<<"$own"
ip link add flannel.1 address "$mac" type vxlan id 1 local "$HOST_IP" dev eth0 dstport 8472 nolearning
ip address replace "${subnet%/*}/32" dev flannel.1
ip link set flannel.1 up
kubectl annotate node "$NODE_NAME" --overwrite \
  flannel.alpha.coreos.com/{backend-type=vxlan,backend-data="$mac",public-ip="${announced:-$HOST_IP}"} || exit
kubectl get nodes --watch -o jsonpath="{.metadata.name} {.spec.podCIDR} ${key}backend-data} ${key}public-ip}"'{"\n"}' |
  while read -r name subnet mac address; do
    [[ $name != "$NODE_NAME" && $address ]] || continue
    ip neighbour replace "${subnet%/*}" lladdr "$mac" dev flannel.1
    bridge fdb replace "$mac" dev flannel.1 dst "$address"
    ip route replace "$subnet" via "${subnet%/*}" dev flannel.1 onlink
  done
"""
FLANNELD = f"""
echo '{json.dumps({"Network": POD_NETWORK, "Backend": {"Type": "vxlan"}})}' > /net-conf.json
exec flanneld --kube-subnet-mgr --kubeconfig-file "$KUBECONFIG" --net-config-path /net-conf.json
"""
KUBE_PROXY = (f"kube-proxy --kubeconfig admin.conf --cluster-cidr {POD_NETWORK} --conntrack-max-per-core 0 "
              "--conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 1")
SERVE = (f"mkdir /www; cd /www; /busybox head -c {MEGABYTES}000000 /dev/urandom > large; "
         "/busybox sha256sum < large > sum; /busybox cat sum; exec /busybox httpd -f")
METRICS_SERVER = ("metrics-server --cert-dir /tmp --secure-port 4443 --kubelet-insecure-tls --metric-resolution 10s "
                  "--kubelet-request-timeout 5s --kubelet-preferred-address-types=ExternalIP,InternalIP " +
                  " ".join(f"--{each}kubeconfig admin.conf" for each in ("", "authentication-", "authorization-")))


def flannel(script):
    """The pod runs the node's own programs."""
    paths = {"usr": "/usr", "alternatives": "/etc/alternatives", "kubeconfig": "/root/admin.conf"}
    fields = {"NODE_NAME": "spec.nodeName", "HOST_IP": "status.hostIP"}
    container = {
        "name": "flannel", "image": IMAGE, "command": ["/usr/bin/bash", "-c", script.replace("$", "$$")],
        "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}},
        "env": [{"name": "KUBECONFIG", "value": paths["kubeconfig"]},
                {"name": "PATH", "value": "/usr/local/bin:/usr/sbin:/usr/bin"},
                *({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in fields.items())],
        "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True} for name, path in paths.items()]}
    labels = {"app": "flannel"}
    return {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "flannel"}, "spec": {
        "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {
            "hostNetwork": True, "tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 1,
            "containers": [container],
            "volumes": [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]}}}}


class PodNetwork:
    def __init__(self, office, real=False):
        self.office, self.real, self.nodes = office, real, office.nodes

    def kubectl(self, words):
        """From the worker. It tries again until the command works."""
        return until_it_works(self.office.worker, f"kubectl --kubeconfig admin.conf {words}")

    def install(self, with_kube_proxy=True):
        self.office.copy("admin.conf", self.office.worker, self.office.controller)
        for node in self.nodes:
            subnet = self.kubectl(f"get node {node.name} -o jsonpath={{.spec.podCIDR}} | grep .").strip()
            # As flannel's CNI plug-in configures the bridge.
            node.write("/etc/cni/net.d/00-flannel.conflist", json.dumps({
                "cniVersion": "0.4.0", "name": "cbr0", "plugins": [{
                    "type": "bridge", "bridge": "cni0", "mtu": 1450, "isDefaultGateway": True, "hairpinMode": True,
                    "ipam": {"type": "host-local", "subnet": subnet, "routes": [{"dst": POD_NETWORK}]}}]}))
            node.must(f"iptables -t nat -A POSTROUTING -s {POD_NETWORK} ! -d {POD_NETWORK} -j MASQUERADE")  # --ip-masq
            if with_kube_proxy:
                node.spawn(KUBE_PROXY)
        self.office.worker.write("/root/flannel.json", json.dumps(flannel(FLANNELD if self.real else AS_FLANNEL)))
        self.kubectl("apply -f flannel.json")
        for node in self.nodes:
            self.kubectl(f"get node {node.name} -o yaml | grep public-ip:")
        self.kubectl("wait --for condition=Ready nodes --all")

    def follow_page(self):
        relay, doctor, _, allow_pods = commands("pods.md", "With flannel's VXLAN")
        self.office.host.must(relay)
        self.announce_relay(allow_pods)
        self.office.host.must(relay.replace("vxlan,", ""))
        until_says(self.office.worker, doctor, "(?s)FAIL +pod network: no packet .*Give that --preset vxlan")
        self.office.host.must(relay)

    def announce_relay(self, then=""):
        """Steps 2 and 3."""
        doctor, announce = commands("pods.md", "With flannel's VXLAN")[1:3]
        report = until_says(self.office.worker, doctor, "FAIL +pod network")
        assert f"controller ({CONTROLLER})" in report
        assert printed_fix(report, "pod network") == announce.splitlines()[1:]
        self.office.worker.must(announce + then)
        self.serve()
        assert re.search("pod to pod +works", until_it_works(self.office.worker, doctor))

    def serve(self):
        """Starts a pod with a Service on each node."""
        for node in self.nodes:
            placed = json.dumps({"spec": {"nodeSelector": {"kubernetes.io/hostname": node.name}}})
            self.kubectl(f"run on-{node.name} --image={IMAGE} --overrides='{placed}' -- /busybox sh -c '{SERVE}'")
            self.kubectl(f"expose pod on-{node.name} --port 80 --type NodePort")

    def check_transfers(self):
        for server, client in itertools.permutations([f"on-{node.name}" for node in self.nodes], 2):
            fetch = f"exec {client} -- /busybox sh -c '/busybox %s'"
            digest = self.kubectl(f"exec {server} -- /busybox cat /www/sum | grep .")
            for address in (self.kubectl(f"get pod {server} -o jsonpath={{.status.podIP}} | grep .").strip(),
                            self.kubectl(f"get service {server} -o jsonpath={{.spec.clusterIP}}")):
                assert self.kubectl(fetch % f"timeout 5 /busybox wget -qO- {address}/sum") == digest
                large = self.office.worker.must("kubectl --kubeconfig admin.conf " +
                                                fetch % f"wget -qO- {address}/large | /busybox sha256sum")
                assert large == digest

    def check_node_port(self):
        port = self.kubectl("get service on-controller -o jsonpath={.spec.ports[0].nodePort}")
        assert until_it_works(self.office.worker, f"busybox wget -qO- {HOST}:{port}/sum") == \
            self.kubectl("logs on-controller")

    def check_kubelet(self):
        relay, flags, address = commands("pods.md", "The kubelet")
        controller, worker = self.office.controller, self.office.worker
        self.office.host.must(relay)
        controller.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--v=1\n")
        controller.must(flags)
        assert "=--cloud-provider=external --v=1" in controller.path("/etc/default/kubelet").read_text()
        self.kubectl("get --raw /api/v1/nodes/controller/proxy/healthz")
        worker.must(f"export KUBECONFIG=admin.conf\n{address}")
        if self.real:
            worker.spawn(METRICS_SERVER)
            assert "on-controller" in self.kubectl(
                "--server https://localhost:4443 --insecure-skip-tls-verify "
                "get --raw /apis/metrics.k8s.io/v1beta1/namespaces/default/pods/on-controller")
        else:
            self.kubectl(f"--server https://{HOST}:10250 --insecure-skip-tls-verify get --raw /metrics/resource "
                         "| grep -c on-controller")
        assert self.kubectl("get node controller -o jsonpath={.status.addresses[*].address}").split() == \
            [CONTROLLER, "controller", HOST]
