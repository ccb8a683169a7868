"""Each shell's own machinery offers towline's words."""

import os
import subprocess

import pytest
from support.needs import need_programs, want_programs
from support.towline import BINARY, ROOT

pytestmark = pytest.mark.linux
# Each takes the line to complete in LINE, and its completion file in FILE.
SHELLS = {
    "bash": ["bash", "-c", 'source "$FILE"; read -ra COMP_WORDS <<<"$LINE"; [[ $LINE != *" " ]] || COMP_WORDS+=(""); '
                           'COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _towline; echo "${COMPREPLY[*]}"'],
    "fish": ["fish", "--no-config", "-c", 'source $FILE; complete --do-complete "$LINE"'],
    # Its real compadd works only in a terminal's line editor.
    "zsh": ["zsh", "-fc", 'words=("${(@s: :)LINE}"); CURRENT=$#words; PREFIX=$words[-1]; _files() { : }; '
                          'compadd() { print -- ${(P)2} }; () { source $FILE }'],
    "ps1": ["pwsh", "-NoProfile", "-Command",
            ". $env:FILE; (TabExpansion2 $env:LINE $env:LINE.Length).CompletionMatches.CompletionText"],
}
OFFERS = {
    "re": "rewrite revoke reload", "forward --hea": "--health --health-interval", "service un": "uninstall",
    "forward --preset k": "k0s kubeadm k3s", "service install -- forward --hol": "--hold", "bootstrap j": "juju",
    "log-level d": "debug", "help up": "upgrade", "wireguard ": "add join list remove", "doctor --for a": "add-k8s",
    "bootstrap k0s -- k0s --hol": "", "comp": ""}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_offers_commands_flags_and_their_values(shell, tmp_path):
    (want_programs if shell == "ps1" else need_programs)(SHELLS[shell][0])
    environment = {**os.environ, "PATH": f"{BINARY.parent}:{os.environ['PATH']}", "HOME": str(tmp_path / "home"),
                   "FILE": str(ROOT / f"scripts/deploy/completion.{shell}"), "POWERSHELL_TELEMETRY_OPTOUT": "1",
                   "POWERSHELL_UPDATECHECK": "Off"}
    for line, offered in OFFERS.items():
        result = subprocess.run(SHELLS[shell], env={**environment, "LINE": f"towline {line}"}, cwd=tmp_path, text=True,
                                capture_output=True)
        assert (sorted(result.stdout.split()), result.stderr) == (sorted(offered.split()), ""), line
