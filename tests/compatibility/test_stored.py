"""What each release stored still opens. Each stored-VERSION/ was written by that release, and stays as it is."""

import json
import shutil
import time
from pathlib import Path

import pytest
from support.sockets import assert_round_trip, connect
from support.towline import run

pytestmark = pytest.mark.linux
HERE = Path(__file__).parent
GATEWAY = "127.9.9.1"  # as in the recorded tokens


@pytest.fixture
def stored(own_network, start, tmp_path, version):
    """A copy of the recording, whose gateway runs."""
    home = shutil.copytree(HERE / f"stored-{version}", tmp_path / "stored")
    registry = json.loads((home / "gateway/gateway.json").read_text())
    for agent in registry["agents"]:
        agent["expires"] = agent["expires"] and int(time.time()) + 3600  # no token lasts longer than a year
    (home / "gateway/gateway.json").write_text(json.dumps(registry))
    start("gateway", "--listen", f"{GATEWAY}:7443", "--bind", GATEWAY, "-p6443", "--state-dir", home / "gateway")
    return home


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("name", ["office", "later"], ids=["an enrolled agent", "an unused token"])
def test_it_still_serves(stored, start, server, name):
    target, token = server().listen(), ["--token-file", stored / "later.token"] * (name == "later")
    start("agent", target.label, "-p6443", "--state-dir", stored / name, *token).wait_log(f"connected as {name}")
    target.accept().close()
    with connect((GATEWAY, 6443)) as client:
        assert_round_trip(client, target.accept())


@pytest.mark.parametrize("version", ["0.2.0"])
def test_a_revoked_key_stays_revoked_and_a_sighting_is_still_shown(stored, start, server):
    start("agent", server().label, "-p6443", "--state-dir", stored / "revoked", wait=False).wait_log("been revoked")
    assert "0.2.0" in run("agents", "--json", "--state-dir", stored / "gateway").stdout


@pytest.mark.parametrize("name, route", [
    ("gateway", ":9443 -> agent:office port 9443"), ("k0s", ":8132 -> 172.29.77.2:8132"),
    ("three-controllers", "192.168.1.20:6443 -> 10.0.0.4:6443, 10.0.0.5:6443, 10.0.0.6:6443")])
def test_the_example_files_of_0_1_0_have_the_same_routes(own_network, tmp_path, name, route):
    result = run("check", HERE / "stored-0.1.0" / f"{name}.toml", "--state-dir", tmp_path)
    assert result.returncode == 0 and route in result.stdout
