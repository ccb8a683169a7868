"""kubectl on a worker reaches a real API server behind a NAT."""

import pytest
from cluster import CONTROLLER, HOST, Cluster
from support.managed_relay import toml
from support.resolver import Resolver
from support.sockets import random_bytes, wait_for

pytestmark = pytest.mark.linux
RELAYED = [f"--server=https://{HOST}:6443", "--tls-server-name=kubernetes"]


@pytest.fixture
def lab(tmp_path, cleanup):
    return Cluster(tmp_path, cleanup)


def forward_on_host(lab, start):
    with lab.host.entered():
        return start("forward", CONTROLLER, "--log-level", "debug", "--drain", "0s")


def test_kubectl_lists_creates_and_watches_only_through_the_relay(lab, start):
    def on_worker(*args):
        return lab.kubectl(lab.worker, *args)

    lab.start_api()
    lab.wait_ready()
    direct = on_worker("get", "--raw=/readyz", "--request-timeout=2s")
    assert direct.returncode != 0 and "Unable to connect" in direct.stderr
    assert "refused" in on_worker(*RELAYED, "get", "namespaces").stderr

    relay = forward_on_host(lab, start)
    assert f"reachable at {HOST}" in relay.log
    relay.wait_log(f"target {CONTROLLER}:6443 answers")
    wait_for(lambda: "namespace/default" in on_worker(*RELAYED, "get", "namespaces", "-o=name").stdout, "the list")
    # The certificate really is the API server's own, and really is checked.
    assert f"not {HOST}" in on_worker(RELAYED[0], "get", "namespaces").stderr

    assert on_worker(*RELAYED, "create", "configmap", "first").returncode == 0
    watch, events = lab.spawn(lab.worker, "kubectl", *RELAYED, "get", "configmaps", "--watch", "-o=name")
    wait_for(lambda: "configmap/first" in events.read_text(), "the watch to start")
    large = random_bytes(400_000).hex()
    (lab.directory / "large").write_text(large)
    assert on_worker(*RELAYED, "create", "configmap", "second", "--from-file=large").returncode == 0
    wait_for(lambda: "configmap/second" in events.read_text(), "the watch's event")
    assert watch.poll() is None
    stored = on_worker(*RELAYED, "get", "configmap", "second", "-o=jsonpath={.data.large}").stdout
    assert hash(stored) == hash(large)


def test_a_kubectl_that_starts_before_the_api_server_succeeds(lab, start):
    relay = forward_on_host(lab, start)
    relay.wait_log(f"target {CONTROLLER}:6443 does not answer")
    early, output = lab.spawn(lab.worker, "kubectl", *RELAYED, "get", "namespaces")
    wait_for(lambda: lab.host.run("ss", "-Htn", "sport", "6443", capture_output=True).stdout, "kubectl to connect")
    lab.start_api()
    assert early.wait(100) == 0, output.read_text()
    assert "gave up" not in relay.log  # kubectl retries by itself, which could hide a client that was not held


def test_two_api_servers_share_one_port_by_name(tmp_path, cleanup, start):
    """Each cluster has its own CA, so kubectl would refuse the other's server."""
    for name in "ab":
        (tmp_path / name).mkdir()
    labs = {name: Cluster(tmp_path / name, cleanup) for name in "ab"}
    first, second = labs.values()
    first.host.ip(f"link add second type veth peer name eth1 netns {second.controller.path}",
                  "addr add 172.29.78.1/24 dev second", "link set second up")
    second.controller.ip("addr add 172.29.78.2/24 dev eth1", "link set eth1 up")
    for name, lab in labs.items():
        lab.ca.issue("apiserver", "CN=kube-apiserver", "kubernetes", CONTROLLER, f"{name}.lab.example")
        lab.start_api()
    (tmp_path / "t.toml").write_text("".join(
        "[[route]]\n" + toml({"ports": "443:6443", "sni": f"{name}.lab.example", "to": target})
        for name, target in (("a", CONTROLLER), ("b", "172.29.78.2"))))
    with first.host.entered():
        relay = start("run", tmp_path / "t.toml")
    names = Resolver(tmp_path)
    (tmp_path / "hosts").write_text(f"{HOST} a.lab.example b.lab.example\n")

    def on_worker(lab, server, *args):
        return lab.run(first.worker, *names.prefix, "kubectl", f"--server=https://{server}", *args)

    for name, lab in labs.items():
        lab.wait_ready()
        lab.must("kubectl", "create", "namespace", f"only-in-{name}")
    for name, lab in labs.items():
        listed = on_worker(lab, f"{name}.lab.example", "get", "namespaces", "-o=name").stdout
        assert [each for each in listed.split() if "only-in" in each] == [f"namespace/only-in-{name}"]
    assert "unknown authority" in on_worker(first, "b.lab.example", "get", "--raw=/readyz").stderr
    assert on_worker(first, HOST, "get", "--raw=/readyz", "--request-timeout=1s").returncode != 0
    relay.wait_log("it asks for no name")
