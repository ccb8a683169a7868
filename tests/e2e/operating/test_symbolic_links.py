"""Root follows no symbolic link that another user has planted, unless it leads to that user's own file."""

import json
import os

import pytest
from support.pki import kubeconfig
from support.rewrite import K0S
from support.towline import run

pytestmark = pytest.mark.linux
USER = 54321
INSTALL = ["service", "install", "--dry-run", "--"]
INVITE = ["invite", "a", "--address", "127.0.0.1"]


@pytest.fixture
def secret(tmp_path):
    """Root's directory, with a gateway's state."""
    assert run(*INVITE, "--state-dir", tmp_path / "secret").returncode == 0
    (tmp_path / "secret/k0s.yaml").write_text(K0S)
    (tmp_path / "secret/config").write_text(json.dumps(kubeconfig("https://127.0.0.1:1", "")))
    return tmp_path / "secret"


@pytest.fixture
def theirs(root, tmp_path):
    (tmp_path / "theirs").mkdir()
    os.chown(tmp_path / "theirs", USER, USER)
    return tmp_path / "theirs"


def plant(link, target):
    link.symlink_to(target)
    os.lchown(link, USER, USER)


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("link, target, command", [
    ("gateway.json", "gateway.json", [*INVITE, "--state-dir=."]),
    ("gateway.json", "gateway.json", ["revoke", "a", "--state-dir=."]),
    ("gateway.json", "gateway.json", ["gateway", "--state-dir=."]),
    ("agent-a-0.json", "gateway.json", ["agent", "127.0.0.2", "--state-dir=."]),
    ("state", ".", [*INVITE, "--state-dir=state"]),
    ("state", ".", [*INVITE, "--state-dir=state/new/"]),
    ("k0s.yaml", "k0s.yaml", ["rewrite", "k0s.yaml", "--address=192.0.2.10", "--in-place"]),
    ("etc", ".", ["rewrite", "etc/k0s.yaml", "--address=192.0.2.10", "--in-place"]),
    ("t.toml", "k0s.yaml", [*INSTALL, "run", "t.toml"]),
    ("token", "k0s.yaml", [*INSTALL, "agent", "127.0.0.2", "--token-file=token", "--state-dir=none"]),
    ("config", "config", [*INSTALL, "forward", "kube:a/b", "--kubeconfig=config"]),
    ("log", "k0s.yaml", ["forward", "127.0.0.2", "--log-file=log"]),
    ("log", "missing", ["forward", "127.0.0.2", "--log-file=log"])])
def test_a_planted_link_is_refused(secret, theirs, link, target, command):
    before = contents(secret)
    plant(theirs / link, secret / target)
    result = run(*command, cwd=theirs)
    assert result.returncode == 1 and f"{link} is a symbolic link of user {USER}" in result.stderr
    assert contents(secret) == before and [path.is_symlink() for path in theirs.iterdir()] == [True]


def test_a_link_to_a_link_of_roots_is_refused(secret, theirs):
    (secret / "alias").symlink_to("gateway.json")
    plant(theirs / "gateway.json", "../secret/alias")
    assert "is a symbolic link of user" in run(*INVITE, "--state-dir", theirs).stderr


def test_a_users_link_to_their_own_file_and_any_link_of_roots_are_followed(secret, theirs, tmp_path):
    (theirs / "real").write_text(K0S)
    os.chown(theirs / "real", USER, USER)
    plant(theirs / "link", "real")
    assert run("rewrite", theirs / "link", "--address=192.0.2.10", "--in-place").returncode == 0
    assert "192.0.2.10" in (theirs / "real").read_text()
    (tmp_path / "state").symlink_to(secret)
    assert run("revoke", "a", "--state-dir", tmp_path / "state").returncode == 0


def test_a_fifo_or_a_circle_of_links_does_not_hang_root(theirs):
    os.mkfifo(theirs / "gateway.json")
    assert "is not a regular file" in run(*INVITE, "--state-dir", theirs).stderr
    (theirs / "gateway.json").unlink()
    plant(theirs / "gateway.json", "gateway.json")
    assert "Too many levels" in run(*INVITE, "--state-dir", theirs).stderr
