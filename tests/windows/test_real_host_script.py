"""The script for a real Windows host, under PowerShell on Linux, with towline.exe under Wine and the stand-ins."""

import subprocess
from pathlib import Path

import pytest
from support.needs import want_programs
from support.sockets import free_port
from support.towline import BINARY

pytestmark = pytest.mark.windows


def test_it_takes_a_host_through_the_page(windows, guest, service, tmp_path):
    want_programs("pwsh")
    # Through a file: under Wine, a detached child keeps its parent's pipes open.
    for name, program in (("towline.exe", BINARY), ("wsl.exe", windows.wsl_exe)):
        (tmp_path / name).write_text(f'#!/bin/sh\nwine "{program}" "$@" >"$0.out" 2>"$0.err" </dev/null\n'
                                     'code=$?; cat "$0.out"; cat "$0.err" >&2; exit $code\n')
        (tmp_path / name).chmod(0o755)
    # The address is that of the guest's link, since Wine sends a UDP reply from no other.
    first = guest.address
    result = subprocess.run(
        ["pwsh", "-NoProfile", "-NonInteractive", "-File", Path(__file__).with_name("follow-wsl-page.ps1"), "-Towline",
         tmp_path / "towline.exe", "-Address", guest.gateway, "-Port", str(free_port("0.0.0.0")), "-Name",
         service.name.removeprefix("towline-")], capture_output=True, text=True, timeout=140,
        env={**windows.environment, "PATH": f"{tmp_path}:{windows.environment['PATH']}",
             "POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"})
    print(result.stdout)
    assert result.returncode == 0 and result.stdout.endswith("Every step has passed.\n"), result.stderr
    for way in ("TCP from the host", "UDP from the host", "TCP from the guest", "UDP from the guest", "doctor"):
        assert result.stdout.count(f"ok: {way}, ") == 3
    assert guest.address != first
    service.assert_gone()
