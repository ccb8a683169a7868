"""What a new user runs first."""

import subprocess
import sys

import pytest
from support.hardening import missing_protections
from support.needs import need_programs
from support.towline import BINARY, ROOT, SANITIZED

pytestmark = pytest.mark.linux


def test_the_demonstration_shows_a_request_through_each_port():
    need_programs("openssl")
    output = subprocess.check_output([sys.executable, ROOT / "scripts/demo.py", BINARY], text=True)
    for service in ("Kubernetes API", "konnectivity", "Juju API"):
        assert f"-> 200 stand-in {service}" in output


def test_cmake_installs_a_working_binary(tmp_path):
    subprocess.run(["cmake", "--install", BINARY.parent, "--prefix", tmp_path], check=True)
    example = tmp_path / "share/doc/towline/examples/k0s.toml"
    assert "route k0s:" in subprocess.check_output([tmp_path / "bin/towline", "check", example], text=True)
    need_programs("openssl")
    demonstration = [sys.executable, ROOT / "scripts/demo.py", tmp_path / "bin/towline"]
    assert "-> 200" in subprocess.check_output(demonstration, cwd=tmp_path, text=True)


def test_the_program_is_hardened():
    assert missing_protections(BINARY) <= ({"fortified"} if SANITIZED else set())
