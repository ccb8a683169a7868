"""`towline doctor` says what works and for whom, against stand-ins with each distribution's certificates and pages."""

import base64
import json
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from support.doctor import CLUSTER_INFO, ENDPOINTS, NO_ENTRY, READY, advertising, detail, doctor, verdicts
from support.pki import Identity, kubeconfig
from support.towline import native, run
from support.resolver import Resolver
from support.sockets import fresh_address

pytestmark = pytest.mark.linux
AGENTS = "/apis/apps/v1/namespaces/kube-system/daemonsets/konnectivity-agent"
NODES = "/api/v1/nodes"
NO_AGENT = (503, {"kind": "Status", "message": "error trying to reach service: No agent available"})
NOT_FOUND = (404, "404 page not found")
# The subjects of the CA and of the API's certificate.
SUBJECTS = {"k0s": ("CN=kubernetes-ca", "CN=kubernetes"), "kubeadm": ("CN=kubernetes", "CN=kube-apiserver"),
            "rke2": ("CN=rke2-server-ca@1", "CN=kube-apiserver"), "microk8s": ("CN=10.152.183.1", "O=Canonical"),
            "talos": ("O=kubernetes", "CN=kube-apiserver,O=kube-master"), "rancher": ("CN=dynamic-ca", "CN=dynamic"),
            "canonical": ("CN=kubernetes-ca", "CN=kube-apiserver"), "minikube": ("CN=minikubeCA", "CN=minikube")}


class Controller:
    def __init__(self, directory, https, kind, names, port):
        self.directory, self._https, self.host = directory, https, fresh_address()
        self.ca = Identity(directory / "ca", SUBJECTS[kind][0])
        self.identity = self.ca.issue("api", SUBJECTS[kind][1], *(names or (self.host, "kubernetes")))
        self.api = self.serve(port, pages=READY)
        self.pages = self.api.pages

    def serve(self, port, identity=None, pages=(), **options):
        return self._https(identity or self.identity, pages, self.host, port, **options)

    def kubeconfig(self, server=None, **cluster):
        path = self.directory / "config"
        path.write_text(json.dumps(kubeconfig(server or f"https://{self.api.label}", **cluster)))
        return "--kubeconfig", native(path)

    def has_agents(self, host, port=8132):
        arguments = ["--logtostderr=true", f"--proxy-server-host={host}", f"--proxy-server-port={port}"]
        self.pages[AGENTS] = (200, {"spec": {"template": {"spec": {"containers": [{"args": arguments}]}}}})

    def has_nodes(self, ready="True", **answers):
        self.pages[NODES] = (200, {"items": [
            {"metadata": {"name": name}, "status": {"conditions": [{"type": "Ready", "status": ready}]}}
            for name in answers]})
        self.pages.update({f"{NODES}/{name}/proxy/healthz": answer for name, answer in answers.items()})

    def stranger(self, *names):
        """Another cluster of the same distribution."""
        return Identity(self.directory / "other", self.ca.subject).issue("theirs", self.identity.subject, *names)


@pytest.fixture
def controller(tmp_path, https):
    return lambda kind, *names, port=6443: Controller(tmp_path, https, kind, names, port)


def test_microk8s_is_found_and_its_cluster_agent_is_no_api(controller):
    micro = controller("microk8s", port=16443)
    report, failed = doctor(micro.host)
    assert not failed and report["distribution"] == "microk8s" and "port 6443" not in str(report)
    assert "first `microk8s join` does not work" in report["uses"]["join"]["detail"]
    for port in (25000, 26000):
        micro.serve(port, pages={"/health": (200, "{}")}, otherwise=NOT_FOUND)
    for flags in (["--preset", "microk8s"], ["-p", "16443,26000"]):
        report, failed = doctor(micro.host, *flags)
        assert not failed and "cluster agent answers" in str(report)


def test_rke2_needs_its_supervisor_to_join(controller):
    rke2 = controller("rke2")
    report, failed = doctor(rke2.host, *rke2.kubeconfig())
    assert report["distribution"] == "rke2" and list(failed) == ["port 9345"]
    assert "no node can join" in failed["port 9345"]
    assert verdicts(report) == {"kubectl": "works", "join": "fails", "logs": "not checked"}
    for port in (9345, 19345):
        rke2.serve(port, rke2.ca.issue("supervisor", "CN=rke2", rke2.host, "kubernetes"), {"/ping": (200, "pong")},
                   otherwise=NOT_FOUND)
    for flags in (["-p", "6443,9345"], ["--preset", "rke2"], ["-p", "6443,19345"]):
        assert not doctor(rke2.host, *flags)[1]
    rke2.pages.update(advertising(fresh_address(), 6443))
    assert re.search("advertise-address.*/rke2/config.yaml.*restart rke2-server",
                     doctor(rke2.host, *rke2.kubeconfig())[1]["Endpoints"], re.DOTALL)


def test_a_version_that_needs_credentials_shows_the_distribution(controller):
    custom = controller("rancher")
    custom.pages["/version"] = lambda request: \
        (200, {"gitVersion": "v1.34.1+rke2r1"}) if request.headers["Authorization"] else NO_ENTRY
    assert doctor(custom.host, *custom.kubeconfig())[0]["distribution"] == "rke2"


def test_talos_has_two_more_ports_with_certificates_of_their_own(controller, tmp_path, monkeypatch):
    talos, system = controller("talos"), Identity(tmp_path / "system", "O=talos")
    report, failed = doctor(talos.host, *talos.kubeconfig())
    assert report["distribution"] == "talos" and list(failed) == ["port 50000", "port 50001"]
    monkeypatch.setenv("TALOSCONFIG", str(tmp_path / "talosconfig"))
    (tmp_path / "talosconfig").write_text(json.dumps({"context": "lab", "contexts": {"lab": {
        "endpoints": [talos.host], "ca": base64.b64encode(system.crt.read_bytes()).decode()}}}))
    for name, works in (("192.0.2.2", False), (talos.host, True)):
        identity = system.issue("node", "CN=node", name)
        servers = [talos.serve(50000, identity, clients=system), talos.serve(50001, identity)]
        report, failed = doctor(talos.host, "--preset", "talos", *talos.kubeconfig())
        assert not failed if works else "machine.certSANs" in failed["certificate"]
        assert [verdicts(report)[use] == "works" for use in ("kubectl", "join", "talosctl")] == [True, works, works]
        for server in servers:
            server.close()
    talos.serve(50000, talos.stranger(talos.host))
    assert 'not to the context "lab"' in doctor(talos.host, "--for=talosctl")[1]["client"]
    (tmp_path / "talosconfig").unlink()
    assert verdicts(doctor(talos.host)[0])["talosctl"] == "not checked"


def test_joining_is_left_open_for_a_distribution_that_is_not_known(controller):
    other = controller("rancher")
    other.pages.update(advertising(other.host, 6443))
    report, failed = doctor(other.host, *other.kubeconfig())
    assert not failed and (report["distribution"], verdicts(report)["join"]) == ("unknown", "not checked")


def test_canonical_kubernetes_needs_k8sd_to_join(controller, tmp_path):
    snap = controller("canonical", "kubernetes")
    report, failed = doctor(snap.host, *snap.kubeconfig(**{"tls-server-name": "kubernetes"}))
    assert report["distribution"] == "canonical" and list(failed) == ["port 6400", "certificate"]
    assert f"k8s refresh-certs --expires-in 1y --extra-sans kubernetes,{snap.host}" in failed["certificate"]
    snap.api.close()
    snap.serve(6443, snap.ca.issue("new", "CN=kube-apiserver", snap.host), READY)
    snap.serve(6400, Identity(tmp_path / "k8sd", "CN=root@node"))
    report, failed = doctor(snap.host, "--preset=canonical", *snap.kubeconfig())
    assert not failed and verdicts(report)["join"] == "not checked"


def test_minikube_is_on_a_port_that_web_servers_use_too(controller, https):
    mini = controller("minikube", port=8443)
    report, failed = doctor(mini.host, "--preset=minikube")
    assert not failed and (report["distribution"], verdicts(report)["join"]) == ("minikube", "not possible")
    web = https(mini.stranger("www"), port=8443, otherwise=NOT_FOUND)
    report, failed = doctor(web.host, "-p", "8443")
    assert not failed and not report["uses"]


def test_a_port_in_the_address_takes_the_place_of_the_presets_first(controller):
    k0s = controller("k0s", port=7443)
    k0s.serve(8132)
    report, failed = doctor(k0s.api.label, "--preset=k0s")
    assert not failed and "is ready" in detail(report, "port 7443") and "port 6443" not in str(report)


@pytest.mark.parametrize("path", ["/readyz", "/api", NODES])
def test_an_api_that_is_busy_is_asked_again(controller, path):
    busy = controller("kubeadm")
    busy.has_nodes(a=(200, "ok"))
    answers, usual = [(429, "Too many requests")], busy.pages[path]
    busy.pages[path] = lambda _: answers.pop() if answers else usual
    result = run("doctor", busy.host, *busy.kubeconfig(), "--for=kubectl,logs")
    assert result.returncode == 0 and not answers, result.stdout


def test_the_api_is_looked_for_on_the_kubeconfigs_port(controller, tmp_path):
    ours = controller("kubeadm", port=7001)
    ours.serve(6443, ours.stranger("kubernetes"), READY)
    text = (Path(__file__).parent / "inputs/kubeconfig-port-7001.yaml").read_text()
    (tmp_path / "given").write_text(text.replace("192.0.2.10", ours.host))
    report, failed = doctor(ours.host, "--kubeconfig", tmp_path / "given")
    assert not failed and "is ready" in detail(report, "port 7001") and "port 6443" not in str(report)
    ours.api.close()
    assert doctor(ours.host, *ours.kubeconfig())[1]["port 7001"].startswith("refused")


@pytest.mark.parametrize("suffix, flags", [("", []), (":8443", []), ("", ["-p", "8443:6443"])])
def test_rancher_is_asked_under_its_path_and_no_node_joins_there(controller, suffix, flags):
    rancher, prefix = controller("rancher", "192.0.2.2", port=8443), "/k8s/clusters/c-m-attic"
    rancher.has_nodes(a=(200, "ok"))
    rancher.pages.update({"/api": (200, {}), "/readyz": NO_ENTRY, **advertising("192.0.2.2", 6443)})
    rancher.api.pages = {prefix + path: page for path, page in rancher.pages.items()}
    given = rancher.kubeconfig(f"https://{rancher.api.label}{prefix}", **{"tls-server-name": "192.0.2.2"})
    report, failed = doctor(rancher.host + suffix, *flags, *given)
    assert not failed and verdicts(report) == {"kubectl": "works", "join": "not possible", "logs": "works"}
    assert not any("cluster-info" in request.path for request in rancher.api.requests)
    del rancher.api.pages[prefix + "/api"]
    assert "nothing is served under its path" in doctor(rancher.host + suffix, *flags, *given)[1]["kubeconfig"]


def test_kubectl_alone_needs_no_change_to_the_cluster(controller):
    plain = controller("kubeadm", "kubernetes")
    plain.pages.update(advertising(fresh_address(), 6443))
    given = plain.kubeconfig(**{"tls-server-name": "kubernetes"})
    result = run("doctor", plain.host, *given)
    assert result.returncode == 1
    assert "kubectl works as it is: the failures matter only for joining nodes" in result.stdout
    result = run("doctor", plain.host, *given, "--for", "kubectl")
    assert result.returncode == 0 and "except for joining nodes" in result.stdout
    assert "apiserver.crt" not in result.stdout
    assert list(doctor(plain.host, *plain.kubeconfig(), "--for=kubectl")[1]) == ["certificate"]
    assert list(doctor(plain.host, *plain.kubeconfig(**{"tls-server-name": "kubernetes"}), "--for=logs,juju")[1]) == \
        ["--for logs", "--for juju"]
    assert 'Did you mean "join"' in run("doctor", plain.host, "--for", "joins").stderr


def test_no_outside_node_joins_kind_which_is_known_by_its_nodes(controller):
    kind = controller("kubeadm", "attic-control-plane", "kubernetes", "localhost", port=41234)
    kind.pages.update(advertising(fresh_address(), 6443))
    given = kind.kubeconfig(**{"tls-server-name": "kubernetes"})
    kind.has_nodes(a=(200, "ok"))
    assert "Endpoints" in doctor(kind.host, *given)[1]
    kind.pages[NODES][1]["items"][0]["spec"] = {"providerID": "kind://docker/attic/attic-control-plane"}
    report, failed = doctor(kind.host, *given)
    assert not failed and (report["distribution"], verdicts(report)["join"]) == ("kind", "not possible")


@pytest.mark.parametrize("path, answer, check", [
    ("/api", (503, "cluster agent disconnected"), "kubeconfig"), ("/api", (403, "system:anonymous"), "kubeconfig"),
    ("/readyz", (500, "[-]etcd failed"), "port 6443")])
def test_a_fault_that_only_a_user_is_shown_fails_kubectl(controller, path, answer, check):
    closed = controller("kubeadm")
    closed.pages[path] = lambda request: answer if request.headers["Authorization"] else NO_ENTRY
    assert answer[1] in doctor(closed.host, *closed.kubeconfig(), "--for=kubectl")[1][check]


def test_kubectl_works_as_it_is_only_with_a_kubeconfig_that_dials_this_api(controller):
    plain = controller("kubeadm")
    for server, as_it_is in ((plain.api.label, True), (f"{plain.host}:7001", False)):
        report, _ = doctor(plain.host, "--preset=kubeadm", *plain.kubeconfig(f"https://{server}"))
        assert ("towline rewrite" not in report["uses"]["kubectl"]["detail"]) == as_it_is
    assert list(doctor(plain.host, *plain.kubeconfig(), "--for=join")[1]) == ["--for join"]  # it has no cluster-info


def test_cluster_info_is_held_to_the_ca_that_it_gives(controller, https):
    ours = controller("kubeadm")

    def advertise(server, authority):
        inner = kubeconfig(f"https://{server.label}", None,
                           **{"certificate-authority-data": base64.b64encode(authority.read_bytes()).decode()})
        ours.pages[CLUSTER_INFO] = (200, {"data": {"kubeconfig": json.dumps(inner)}})
        return doctor(ours.host)[1].get("cluster-info", "")

    host = fresh_address()
    assert advertise(https(ours.ca.issue("second", "CN=kube-apiserver", host), host=host), ours.ca.crt) == ""
    theirs = https(ours.stranger(host, "kubernetes"), host=host)
    assert "(another server)" in advertise(theirs, ours.ca.crt)
    assert "another cluster's CA" in advertise(theirs, ours.directory / "other.crt")


def test_k0s_may_do_without_konnectivity_and_without_9443(controller, server):
    k0s = controller("k0s")
    server(k0s.host, 9443).listen()  # as a relay that holds the client
    report, failed = doctor(k0s.host, "--preset", "k0s", *k0s.kubeconfig())
    assert not failed and "runs no konnectivity" in detail(report, "port 8132")
    assert "only further controllers" in detail(report, "port 9443") and "MTU" not in str(report)
    k0s.has_agents(k0s.host)
    assert list(doctor(k0s.host, *k0s.kubeconfig())[1]) == ["port 8132"]
    k0s.has_agents(k0s.host, 8134)
    assert list(doctor(k0s.host, *k0s.kubeconfig())[1]) == ["port 8134"]


def test_no_agent_available_fails_and_names_what_the_agents_dial(controller):
    k0s, private = controller("k0s"), fresh_address()
    k0s.serve(8132)
    k0s.has_agents(private)
    k0s.has_nodes()
    report, failed = doctor(k0s.host, *k0s.kubeconfig())
    assert not failed and f"will dial {private}:8132 (refused)" in detail(report, "logs and exec")
    for ready in ("True", "False"):
        k0s.has_nodes(ready, a=NO_AGENT)
        report, failed = doctor(k0s.host, *k0s.kubeconfig())
        assert re.search(f"No agent available.*They dial {private}:8132 .refused", failed["logs and exec"])
        assert verdicts(report) == {"kubectl": "works", "join": "works", "logs": "fails"}
    k0s.has_nodes(a=(200, "ok"))
    assert verdicts(doctor(k0s.host, *k0s.kubeconfig())[0])["logs"] == "works"


def test_the_relay_needs_no_8132_if_the_agents_get_through_elsewhere(controller):
    k0s = controller("k0s")
    k0s.has_agents(fresh_address())
    k0s.has_nodes(a=(200, "ok"))
    assert not doctor(k0s.host, *k0s.kubeconfig())[1]


def test_a_kubelet_that_the_api_cannot_reach_is_named_also_in_a_large_cluster(controller):
    large = controller("kubeadm")
    large.has_nodes(a=(200, "ok"), b=(503, {"message": "dial tcp 10.0.0.2:10250: connection refused"}),
                    **{f"n{number}": (200, "ok") for number in range(48)})
    failed = doctor(large.host, *large.kubeconfig())[1]
    assert re.match(r".* kubelet of b \(.*10250: connection refused.*\n.*just been restarted", failed["logs and exec"])
    large.has_nodes(**{f"n{number}": (200, "ok") for number in range(48)}, last=(503, "no route"))
    assert "kubelet of last (" in doctor(large.host, *large.kubeconfig())[1]["logs and exec"]
    large.has_nodes(a=(200, "ok"))
    large.pages[NODES][1]["metadata"] = {"continue": "more"}
    assert verdicts(doctor(large.host, *large.kubeconfig())[0])["logs"] == "not checked"
    large.has_nodes(a=(403, "Forbidden (user=kube-apiserver-kubelet-client)"))
    assert "403: Forbidden" in doctor(large.host, *large.kubeconfig())[1]["logs and exec"]
    large.has_nodes(a=(403, {"kind": "Status"}))
    report, failed = doctor(large.host, *large.kubeconfig())
    assert not failed and "RBAC denies the verb get on nodes/proxy" in detail(report, "logs and exec")


@pytest.mark.parametrize("names_relay", [True, False])
@pytest.mark.parametrize("with_ca", [True, False])
def test_an_8132_that_leads_to_another_cluster_fails(controller, names_relay, with_ca):
    k0s = controller("k0s")
    k0s.has_agents(k0s.host)
    k0s.serve(8132, k0s.stranger(k0s.host if names_relay else "kubernetes"))
    failed = doctor(k0s.host, *(k0s.kubeconfig() if with_ca else []))[1]
    assert list(failed) == ["port 8132"] and "from another CA than the API's" in failed["port 8132"]


def test_another_controller_of_the_same_cluster_may_answer_on_8132(controller):
    k0s = controller("k0s")
    k0s.has_agents(k0s.host)
    k0s.identity = k0s.ca.issue("first", "CN=kubernetes", k0s.host, key_id=True)
    k0s.api.close()
    k0s.serve(6443, pages=k0s.pages)
    k0s.serve(8132, k0s.ca.issue("second", "CN=kubernetes", k0s.host, key_id=True))
    assert not doctor(k0s.host)[1] and not doctor(k0s.host, *k0s.kubeconfig())[1]


def test_a_kubelet_is_not_blamed_when_the_api_server_goes_away(controller):
    cluster = controller("kubeadm")
    cluster.has_nodes(a=(200, "ok"))
    nodes = cluster.pages[NODES]
    cluster.pages[NODES] = lambda _: cluster.api.close() or nodes
    assert doctor(cluster.host, *cluster.kubeconfig())[1]["logs and exec"].startswith("not checked: ")


def test_with_one_node_the_pod_network_waits_for_a_second(controller):
    cluster = controller("kubeadm")
    cluster.has_nodes(a=(200, "ok"))
    assert doctor(cluster.host, *cluster.kubeconfig(), "--for=pods")[1]["--for pods"].strip() == \
        "not checked: that needs two nodes"


def test_nodes_with_one_address_fail_though_a_kubelet_answers_for_each(controller):
    cluster = controller("kubeadm")
    cluster.has_nodes(a=(200, "ok"), b=(200, "ok"))
    for item in cluster.pages[NODES][1]["items"]:
        item["status"]["addresses"] = [{"type": "InternalIP", "address": "127.0.2.15"}]
    failed = doctor(cluster.host, *cluster.kubeconfig(), "--for=logs")[1]
    assert re.match("a, b all have the address 127.0.2.15\n.*--node-ip", failed["logs and exec"])


def flannel(address, backend="vxlan"):
    return {"flannel.alpha.coreos.com/public-ip": address, "flannel.alpha.coreos.com/backend-type": backend}


def test_the_pod_network_is_judged_by_the_address_that_each_node_announces(own_network, controller):
    """In this network, only loopback can be reached."""
    cluster, lan, hidden = controller("kubeadm"), "127.0.0.9", "172.29.77.2"

    def judge(*flags, **nodes):
        cluster.has_nodes(**{name: (200, "ok") for name in nodes})
        for item, (address, annotations) in zip(cluster.pages[NODES][1]["items"], nodes.values()):
            item["metadata"]["annotations"] = annotations
            item["status"]["addresses"] = [{"type": "InternalIP", "address": address}]
        report = doctor(cluster.host, *cluster.kubeconfig(), *flags)[0]
        return next((f"{check['status']}: {check['detail']}\n{check['fix']}" for check in report["checks"]
                     if check["name"] in ("pod network", "--for pods")), None)

    worker, relayed = (lan, flannel(lan)), (hidden, flannel(cluster.host))
    assert re.match(rf"failed: flannel's vxlan .* to wsl \({hidden}\), which the other nodes cannot reach.*\n"
                    rf".*vxlan.*\n  kubectl annotate node wsl .*overwrite={cluster.host}\n",
                    judge(a=worker, wsl=(hidden, flannel(hidden))))
    assert "annotate node NODE " in judge(**{"a": worker, "$(reboot)": (hidden, flannel(hidden))})
    for selector in ("k8s-app=flannel", "k8s-app=canal", "app=flannel"):
        cluster.pages["/api/v1/pods"] = lambda request: (
            200, {"items": [{}] * unquote(request.path).endswith(f"labelSelector={selector}")})
        assert f"--selector {selector} " in judge(a=worker, wsl=(hidden, flannel(hidden)))
    assert judge(a=worker, wsl=relayed).startswith("note: not checked: run doctor on a Linux node")
    assert "wireguard add" in judge(a=worker, wsl=relayed, vm=("10.0.0.2", flannel("10.0.0.2")))
    assert re.match("failed: .* announce one address.*\nOne address", judge(a=worker, wsl=relayed, vm=relayed))
    assert "The relay's host is a node" in judge(host=(cluster.host, flannel(cluster.host)), wsl=relayed)
    calico = {name: (address, {"projectcalico.org/IPv4Address": f"{address}/24",
                               "projectcalico.org/IPv4VXLANTunnelAddr": "10.244.0.1"})
              for name, address in (("a", lan), ("wsl", hidden))}
    assert re.match("failed: Calico's VXLAN .*DNS.*\nWireGuard can", judge(**calico))
    assert judge(a=("10.1.0.2", flannel("10.1.0.2")), wsl=(hidden, flannel(hidden))).startswith("note: not checked")
    assert judge("--for=kubectl", a=worker, wsl=(hidden, flannel(hidden))).startswith("note: flannel")
    assert judge(a=(lan, {}), wsl=(hidden, {})).startswith("note: not checked")
    assert "two nodes" in judge("--for=pods", a=worker)
    cluster.pages["/apis/apps/v1/namespaces/kube-system/daemonsets/kube-router"] = (200, {})
    assert re.match("failed: kube-router .*\nWireGuard can", judge(a=(lan, {}), wsl=(hidden, {})))


@pytest.mark.parametrize("rest", ["none", "another cluster", "this cluster"])
def test_it_says_that_a_name_cannot_help_pods(own_network, controller, managed, https, tmp_path, rest):
    cluster, relay, names = controller("kubeadm", "controller", "kubernetes"), managed(), Resolver(tmp_path)
    others = {"none": [], "another cluster": [https(cluster.stranger("kubernetes"))],
              "this cluster": [cluster.api]}[rest]
    relay.write(relay.route(cluster.api, sni="controller"), *map(relay.route, others)).start()
    names.point(relay.host)
    cluster.pages.update(advertising("controller", relay.address[1]))
    cluster.pages[ENDPOINTS] = advertising(*relay.address)[ENDPOINTS]
    address = f"controller:{relay.address[1]}"
    report, failed = doctor(address, *cluster.kubeconfig(f"https://{address}"), "--preset=vxlan", prefix=names.prefix)
    assert report["uses"]["kubectl"]["verdict"] == "works"
    assert "4789/vxlan, 8472/vxlan, since" in report["not_checked"][-1]
    if rest == "this cluster":
        assert not failed and "routing by name" not in str(report)
    else:
        assert list(failed) == ["Endpoints"] and re.search("routed by name.*\n.*without `sni`", failed["Endpoints"])
        assert "pods dial the API by address" in detail(report, "routing by name")
