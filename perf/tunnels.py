"""The tunnels that are compared, and their settings."""

import os
import pwd
import subprocess
from pathlib import Path

from contenders import Commands, Site, haproxy_command

DOOR = 25300
SSH = "ssh-R"
# A system's own OpenSSL settings can choose a slow key exchange, which towline never uses.
STOCK_OPENSSL = ["env", "OPENSSL_CONF=/dev/null"]


def towline(site: Site, *flags: str) -> Commands:
    common = [*(f"--port={port}" for port in site.ports), f"--state-dir={site.directory / site.host}"]
    door = site.near_door
    token = subprocess.run([site.towline, "invite", "bench", f"--address={door.reached_as}:{DOOR}", common[-1]],
                           check=True, capture_output=True, text=True).stdout
    return [[site.towline, "gateway", f"--listen={door.at}:{DOOR}", f"--bind={site.host}", *common, *flags],
            (door.at, DOOR), [*site.at_backend, site.towline, "agent", site.backend, f"--token={token}", *common]]


def made_once(path: Path, *command: str) -> Path:
    if not path.exists():
        subprocess.run(command, cwd=path.parent, check=True, capture_output=True)
    return path


def certificate(site: Site) -> Path:
    return made_once(site.directory / "pair.pem", "openssl", "req", "-x509", "-newkey", "ed25519", "-nodes",
                     "-subj", "/CN=pair", "-keyout", "pair.pem", "-out", "pair.pem")


def ssh(site: Site) -> Commands:
    key = made_once(site.directory / "ssh", "ssh-keygen", "-t", "ed25519", "-N", "", "-f", "ssh")
    door, user = site.near_door, pwd.getpwuid(os.getuid()).pw_name
    server = site.file(f"ListenAddress {door.at}:{DOOR}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nPidFile none\n"
                       "StrictModes no\nGatewayPorts clientspecified\nAuthenticationMethods publickey\n")
    known = site.file(f"[{door.reached_as}]:{DOOR} {Path(f'{key}.pub').read_text()}")
    forwards = [f"-R{site.host}:{port}:{site.backend}:{port}" for port in site.ports]
    return [["/usr/sbin/sshd", "-Def", server], (door.at, DOOR),
            [*site.at_backend, "ssh", "-N", "-F/dev/null", "-caes128-gcm@openssh.com", f"-i{key}", "-oBatchMode=yes",
             f"-oUserKnownHostsFile={known}", f"-p{DOOR}", *forwards, f"{user}@{door.reached_as}"]]


def stunnel(site: Site) -> Commands:
    def side(role: str, hops: list[tuple[str, str]]) -> list[str]:
        pem = certificate(site)
        return [*STOCK_OPENSSL, "stunnel", site.file(
            f"foreground = quiet\npid =\nsyslog = no\nsocket = l:TCP_NODELAY=1\nsocket = r:TCP_NODELAY=1\n{role}\n"
            f"cert = {pem}\nCAfile = {pem}\nverifyPeer = yes\nciphersuites = TLS_AES_128_GCM_SHA256\n"
            + "".join(f"[{at}]\naccept = {at}\nconnect = {to}\n" for at, to in hops))]

    door = site.far_door
    far = side("", [(f"{door.at}:{port + 100}", f"{site.backend}:{port}") for port in site.ports])
    return [[*site.at_backend, *far], (door.at, site.ports[-1] + 100),
            side("client = yes", [(f"{site.host}:{port}", f"{door.reached_as}:{port + 100}") for port in site.ports])]


def haproxy(site: Site) -> Commands:
    def side(hops: list[tuple[str, str]]) -> list[str]:
        suite = "ciphersuites TLS_AES_128_GCM_SHA256"
        tuning = f"ssl-default-bind-{suite}\n ssl-default-server-{suite}"
        return [*STOCK_OPENSSL, *haproxy_command(site, tuning, "", hops)]

    door, tls = site.far_door, f"ssl crt {certificate(site)} ca-file {certificate(site)} verify required"
    far = side([(f"{door.at}:{port + 100} {tls}", f"{site.backend}:{port}") for port in site.ports])
    return [[*site.at_backend, *far], (door.at, site.ports[-1] + 100),
            side([(f"{site.host}:{port}", f"{door.reached_as}:{port + 100} {tls}") for port in site.ports])]


PEERS = {SSH: ssh, "stunnel": stunnel, "haproxy-tls": haproxy}
