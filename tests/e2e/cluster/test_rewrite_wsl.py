"""`towline rewrite` in a WSL guest, whose address changes. The lab runs k0s itself with such files."""

import os

import pytest
import yaml
from support.rewrite import ADDR, K0S, K0SCTL
from support.towline import run

pytestmark = pytest.mark.linux
GUEST = "172.29.77.2"
ANYWHERE = {"listen-peer-urls": "https://0.0.0.0:2380"}
RELAYED = {"externalAddress": ADDR, "sans": [ADDR]}


@pytest.fixture
def rewrite(own_network):
    own_network.ip(f"addr add {GUEST}/32 dev lo")

    def rewrite(text, in_wsl=True):
        environment = {**os.environ, **({"WSL_DISTRO_NAME": "Ubuntu"} if in_wsl else {})}
        first = run("rewrite", "-", "--address", ADDR, env=environment, input=text)
        assert first.returncode == 0, first.stderr
        assert run("rewrite", "-", "--address", ADDR, env=environment, input=first.stdout).stdout == first.stdout
        return [each["spec"] for each in yaml.safe_load_all(first.stdout)], first.stderr

    return rewrite


@pytest.mark.parametrize("api", [f"{{address: {GUEST}}}", f"{{address: '{GUEST}', sans: []}}",
                                 f"\n    address: {GUEST}  # eth0", f"\r\n    sans:\r\n    address: {GUEST}\r"])
@pytest.mark.parametrize("storage", [f"{{etcd: {{peerAddress: {GUEST}}}}}", "{type: etcd}"])
def test_etcd_keeps_its_peer_address_and_nothing_needs_the_guest_to_have_it(rewrite, api, storage):
    (spec,), warnings = rewrite(f"{K0S}spec:\n  api: {api}\n  storage: {storage}")
    assert (spec["api"], spec["storage"]["etcd"]) == (RELAYED, {"peerAddress": GUEST, "extraArgs": ANYWHERE})
    assert warnings == ""


def test_a_line_is_removed_from_a_file_with_mixed_line_ends(own_network, tmp_path):
    own_network.ip(f"addr add {GUEST}/32 dev lo")
    (file := tmp_path / "k0s.yaml").write_bytes(f"#\r\n{K0S}spec:\n  api:\n    address: {GUEST}\n    sans:\n".encode())
    result = run("rewrite", file, "--address", ADDR, env={**os.environ, "WSL_DISTRO_NAME": "Ubuntu"})
    assert result.returncode == 0 and yaml.safe_load(result.stdout)["spec"]["api"] == RELAYED


@pytest.mark.parametrize("storage, warning", [
    (None, "which storage"), ({"type": "kine"}, ""), ({"etcd": {"peerAddress": "127.0.0.1"}}, ""),
    ({"etcd": {"externalCluster": {"etcdPrefix": "k0s"}}}, "")])
def test_other_storage_stays(rewrite, storage, warning):
    (spec,), warnings = rewrite(K0S + yaml.safe_dump({"spec": {"api": {"address": GUEST}, "storage": storage}}))
    assert spec == {"api": RELAYED, "storage": storage} and (warning in warnings if warning else not warnings)


@pytest.mark.parametrize("address, in_wsl, warned", [("10.0.0.4", True, False), (GUEST, False, True)])
def test_the_addresses_of_another_machine_stay(rewrite, address, in_wsl, warned):
    storage = {"etcd": {"peerAddress": address}}
    text = K0S + yaml.safe_dump({"spec": {"api": {"address": address}, "storage": storage}})
    (spec,), warnings = rewrite(text, in_wsl)
    assert spec == {"api": {"address": address, **RELAYED}, "storage": storage}
    assert ("k0s is tied" in warnings) == warned


def test_an_address_that_k0s_needs_stays(rewrite):
    start = f"{K0S}spec:\n  storage: {{etcd: {{peerAddress: {GUEST}}}}}\n  api:\n    address: {GUEST}\n"
    (spec,), _ = rewrite(start + "  network: {nodeLocalLoadBalancing: {enabled: true}}")
    assert (spec["api"]["address"], spec["storage"]["etcd"]["extraArgs"]) == (ADDR, ANYWHERE)
    (spec,), warnings = rewrite(start + "    onlyBindToAddress: true")
    assert spec["api"]["address"] == GUEST and "Remove onlyBindToAddress" in warnings


@pytest.mark.parametrize("role, private, etcd", [
    ("controller", GUEST, {"extraArgs": ANYWHERE}),
    ("controller+worker", None, {"extraArgs": ANYWHERE, "peerAddress": GUEST}), ("single", None, None)])
@pytest.mark.parametrize("apart", [False, True])
def test_k0sctl_keeps_the_peer_address_at_the_next_apply(rewrite, role, private, etcd, apart):
    hosts = f"{K0SCTL}spec:\n  hosts:\n  - role: worker\n  - role: {role}\n    ssh: {{address: {GUEST}}}\n"
    config = f"spec: {{api: {{address: {GUEST}}}}}"
    specs, _ = rewrite(hosts + (f"---\n{K0S}{config}" if apart else f"  k0s: {{config: {{{config}}}}}"))
    spec = specs[1] if apart else specs[0]["k0s"]["config"]["spec"]
    assert [host.get("privateAddress") for host in specs[0]["hosts"]] == [None, private]
    assert (spec["api"], spec.get("storage", {}).get("etcd")) == (RELAYED, etcd)
