"""`towline doctor` takes the way of the real client: through its proxy, and with what it has stored."""

import contextlib
import json
import os
import re
import shlex

import pytest
from support.doctor import READY, advertising, detail, doctor, verdicts
from support.middlebox import Middlebox
from support.pki import Identity, kubeconfig
from support.resolver import Resolver
from support.towline import native, run

RELAY = "192.0.2.10"
GRANTED, FORBIDDEN = "HTTP/1.1 200 OK\r\n\r\n", "HTTP/1.1 403 Forbidden\r\n\r\n"


@pytest.fixture
def relay_address(own_network):
    """Clients use no proxy for loopback."""
    own_network.ip(f"addr add {RELAY}/32 dev lo")
    return RELAY


@pytest.fixture
def proxy(cleanup):
    return lambda server, answer=GRANTED: "http://%s:%d" % cleanup.enter_context(
        contextlib.closing(Middlebox((server.host, server.port), lambda _: answer))).address


@pytest.fixture
def api(https, tmp_path):
    ca = Identity(tmp_path / "ca", "CN=kubernetes")
    return lambda host, *names: https(ca.issue("api", "CN=kube-apiserver", "kubernetes", *names),
                                      {**READY, **advertising(RELAY, 6443)}, host, 6443)


@pytest.fixture
def config(tmp_path):
    def config(host, **cluster):
        (tmp_path / "config").write_text(json.dumps(kubeconfig(f"https://{host}:6443", **cluster)))
        return "--kubeconfig", native(tmp_path / "config")

    return config


@pytest.fixture
def juju(https, tmp_path, monkeypatch):
    """Starts a controller. `juju.knows()` writes controllers.yaml."""
    def juju(name, host=None, port=17070):
        identity = Identity(tmp_path / name, "CN=Juju CA").issue(f"{name}-api", "CN=*", "juju-apiserver")
        return https(identity, {"/health": (200, "running")}, host, port)

    def knows(**controllers):
        current = next(iter(controllers))
        (tmp_path / "controllers.yaml").write_text(json.dumps({"current-controller": current, "controllers": {
            name: {"ca-cert": (tmp_path / f"{name}.crt").read_text(), "api-endpoints": [endpoint]}
            for name, endpoint in reversed(controllers.items())}}))

    monkeypatch.setenv("JUJU_DATA", native(tmp_path))
    juju.knows = knows
    return juju


def last_command(text):
    return shlex.split(text.splitlines()[-1].replace("\\", "/"))[1:]


def test_juju_works_only_with_the_controller_that_the_client_expects(juju):
    lab, other = juju("lab"), juju("other")
    assert verdicts(doctor(lab.host)[0]) == {"juju": "not checked"}
    juju.knows(lab=lab.label, other=other.label)
    for server in (lab, other):
        assert verdicts(doctor(server.host, "--for=juju")[0]) == {"juju": "works"}
    assert 'leads to "lab", and not to the controller "other"' in doctor(lab.host, "--controller=other")[1]["client"]
    juju.knows(lab=other.label)
    assert 'leads to another server, and not to the controller "lab"' in doctor(other.host)[1]["client"]
    juju.knows(lab=lab.label)
    assert "the CA of no controller" in doctor(other.host)[1]["client"]
    result = run("doctor", lab.host, "--controller=lap")
    assert result.returncode == 2 and 'Did you mean "lab"' in result.stderr


def test_a_named_controller_is_checked_at_the_port_that_juju_dials(juju):
    first = juju("first")
    juju.knows(first=first.label, second=juju("second", first.host, 17071).label)
    result = run("doctor", first.host, "--controller=second")
    assert result.returncode == 0 and re.findall(r"(?m)^\S+ +port (\d+):", result.stdout) == ["17071"]
    assert result.stdout.endswith("Not checked: a login to Juju.\n")


def test_a_controller_that_juju_dials_elsewhere_is_left_open(juju, tmp_path):
    lab = juju("lab", port=17071)
    juju("first", lab.host)
    juju.knows(lab="10.152.183.7:17071")
    report, failed = doctor(lab.label, "--preset=juju")
    assert not failed and verdicts(report) == {"juju": "not checked"}
    assert run(*last_command(report["checks"][-1]["fix"])).returncode == 0
    assert verdicts(doctor(lab.label, "--preset=juju")[0]) == {"juju": "works"}
    path = tmp_path / "controllers.yaml"
    path.write_text(path.read_text().replace('"ca-cert"', '"proxy-config": {"type": "port-forward"}, "ca-cert"'))
    assert "has a proxy-config" in detail(doctor(lab.label)[0], "client")


def test_a_server_with_a_health_page_is_not_juju(https, tmp_path):
    other = https(Identity(tmp_path / "web", "CN=web"), {"/health": (200, "ok")}, port=17070)
    assert "does not name juju-apiserver" in doctor(other.host, "--preset=juju")[1]["port 17070"]


@pytest.mark.linux
def test_a_cluster_ip_is_named_as_the_cause(own_network, juju):
    juju("lab")
    juju.knows(lab="10.152.183.7:17070")
    text = doctor("10.152.183.7", "--preset=juju")[1]["port 17070"]
    assert re.search("(?s)ClusterIP.*forward kube:controller-lab/", text) and "firewall" not in text
    assert "ClusterIP" not in doctor(RELAY, "--preset=juju")[1]["port 17070"]


@pytest.mark.linux
def test_a_proxy_that_refuses_fails_the_clients_and_not_the_nodes(relay_address, api, juju, proxy, config):
    served = api(RELAY, RELAY)
    juju.knows(lab=juju("lab", RELAY).label)
    environment = {**os.environ, "HTTPS_PROXY": proxy(served, FORBIDDEN)}
    for listed in ("", "localhost", f"localhost;{RELAY}", f"localhost {RELAY}"):
        report, failed = doctor(RELAY, *config(RELAY), env={**environment, "NO_PROXY": listed})
        assert verdicts(report) == {"kubectl": "fails", "join": "works", "logs": "fails", "juju": "fails"}
        assert list(failed) == ["proxy"] and "403 Forbidden" in failed["proxy"]
        mended = failed["proxy"].split("NO_PROXY=")[-1]
        assert mended == ("localhost," if listed else "") + RELAY
    for listed in (mended, "192.0.2.0/24"):
        assert not doctor(RELAY, *config(RELAY), env={**environment, "NO_PROXY": listed})[1]
    report, failed = doctor(RELAY, *config(RELAY), env={**environment, "HTTPS_PROXY": "https://127.0.0.1:1"})
    assert not failed and verdicts(report)["kubectl"] == "not checked"


@pytest.mark.linux
def test_a_proxy_that_opens_tls_is_named_by_its_ca(relay_address, api, https, proxy, config, tmp_path):
    api(RELAY, RELAY)
    opener = https(Identity(tmp_path / "office", "CN=Office CA").issue("forged", "CN=x", RELAY), READY)
    failed = doctor(RELAY, *config(RELAY), env={**os.environ, "https_proxy": proxy(opener)})[1]
    assert list(failed) == ["proxy"] and 'opens TLS: the certificate is from "Office CA"' in failed["proxy"]
    assert not any(request.headers["Authorization"] for request in opener.requests)


@pytest.mark.linux
@pytest.mark.parametrize("host", [RELAY, "only-the-proxy-knows.invalid"])
def test_a_relay_that_only_the_proxy_url_reaches_works_for_kubectl_alone(own_network, api, proxy, config, host):
    served = api(None, host)
    report, _ = doctor(host, *config(host, **{"proxy-url": proxy(served)}))
    assert (verdicts(report)["kubectl"], verdicts(report)["join"]) == ("works", "fails")
    assert not doctor(host, *config(host, **{"proxy-url": proxy(served)}), "--for=kubectl")[1]
    failed = doctor(host, *config(host, **{"proxy-url": "socks5://127.0.0.1:1"}), "--for=kubectl")[1]
    assert "Remove proxy-url" in failed["proxy"]


@pytest.mark.linux
def test_juju_cannot_add_a_cloud_by_a_tls_server_name(own_network, api, juju, config, tmp_path):
    served, names = api(None), Resolver(tmp_path)
    given = config(served.host, **{"tls-server-name": "kubernetes"})
    report, failed = doctor(served.host, *given)
    assert (verdicts(report)["kubectl"], verdicts(report)["add-k8s"]) == ("works", "fails")
    assert f'"{served.host} kubernetes"' in failed["juju add-k8s"]
    names.point(served.host, name="kubernetes")
    assert run(*last_command(failed["juju add-k8s"])).returncode == 0
    for address in (served.host, "kubernetes"):
        assert not doctor(address, *given, "--for=add-k8s", prefix=names.prefix)[1]
