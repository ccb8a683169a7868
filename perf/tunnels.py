"""The tunnels that are compared, and their settings."""

import os
import pwd
import secrets
import subprocess
from pathlib import Path

from contenders import Commands, RelaySpec, haproxy_command, variants

PORT = 25300
SSH = "ssh-R"
FRP_POOL = 16  # connections made ahead of need
# A system's own OpenSSL settings can choose a slow key exchange, which towline never uses.
STOCK_OPENSSL = ["env", "OPENSSL_CONF=/dev/null"]


def towline(spec: RelaySpec, *flags: str, address: str = "", udp: str = "") -> Commands:
    """`udp` is one more port, as [LISTEN:]PORT/KIND."""
    near, far = ([f"--port={port}"] * bool(udp) for port in (udp, udp.split(":")[-1]))
    common = [*(f"--port={port}" for port in spec.ports), f"--state-dir={spec.directory / spec.host}"]
    endpoint = spec.near_endpoint
    address = address or f"{endpoint.reached_as}:{PORT}"
    token = subprocess.run([spec.towline, "invite", "bench", f"--address={address}", common[-1]],
                           check=True, capture_output=True, text=True).stdout
    return [[spec.towline, "gateway", f"--listen={endpoint.at}:{PORT}", f"--bind={spec.host}", *common, *near,
             *flags],
            (endpoint.at, PORT),
            [*spec.at_backend, spec.towline, "agent", spec.backend, f"--token={token}", *common, *far]]


def made_once(path: Path, *command: str) -> Path:
    if not path.exists():
        subprocess.run(command, cwd=path.parent, check=True, capture_output=True)
    return path


def certificate(spec: RelaySpec) -> Path:
    return made_once(spec.directory / "pair.pem", "openssl", "req", "-x509", "-newkey", "ed25519", "-nodes",
                     "-subj", "/CN=pair", "-keyout", "pair.pem", "-out", "pair.pem")


def ssh(spec: RelaySpec) -> Commands:
    key = made_once(spec.directory / "ssh", "ssh-keygen", "-t", "ed25519", "-N", "", "-f", "ssh")
    endpoint, user = spec.near_endpoint, pwd.getpwuid(os.getuid()).pw_name
    server = spec.file(f"ListenAddress {endpoint.at}:{PORT}\nHostKey {key}\n"
                       f"AuthorizedKeysFile {key}.pub\nPidFile none\n"
                       "StrictModes no\nGatewayPorts clientspecified\nAuthenticationMethods publickey\n")
    known = spec.file(f"[{endpoint.reached_as}]:{PORT} {Path(f'{key}.pub').read_text()}")
    forwards = [f"-R{spec.host}:{port}:{spec.backend}:{port}" for port in spec.ports]
    return [["/usr/sbin/sshd", "-Def", server], (endpoint.at, PORT),
            [*spec.at_backend, "ssh", "-N", "-F/dev/null", "-caes128-gcm@openssh.com", f"-i{key}", "-oBatchMode=yes",
             f"-oUserKnownHostsFile={known}", f"-p{PORT}", *forwards, f"{user}@{endpoint.reached_as}"]]


def stunnel(spec: RelaySpec) -> Commands:
    def side(role: str, hops: list[tuple[str, str]]) -> list[str]:
        pem = certificate(spec)
        return [*STOCK_OPENSSL, "stunnel", spec.file(
            f"foreground = quiet\npid =\nsyslog = no\nsocket = l:TCP_NODELAY=1\nsocket = r:TCP_NODELAY=1\n{role}\n"
            f"cert = {pem}\nCAfile = {pem}\nverifyPeer = yes\nciphersuites = TLS_AES_128_GCM_SHA256\n"
            + "".join(f"[{at}]\naccept = {at}\nconnect = {to}\n" for at, to in hops))]

    endpoint = spec.far_endpoint
    far = side("", [(f"{endpoint.at}:{port + 100}", f"{spec.backend}:{port}") for port in spec.ports])
    return [[*spec.at_backend, *far], (endpoint.at, spec.ports[-1] + 100),
            side("client = yes", [(f"{spec.host}:{port}", f"{endpoint.reached_as}:{port + 100}")
                                  for port in spec.ports])]


def haproxy(spec: RelaySpec) -> Commands:
    def side(hops: list[tuple[str, str]]) -> list[str]:
        suite = "ciphersuites TLS_AES_128_GCM_SHA256"
        tuning = f"ssl-default-bind-{suite}\n ssl-default-server-{suite}\n tune.bufsize 262144"
        return [*STOCK_OPENSSL, *haproxy_command(spec, tuning, "", hops)]

    endpoint, tls = spec.far_endpoint, f"ssl crt {certificate(spec)} ca-file {certificate(spec)} verify required"
    far = side([(f"{endpoint.at}:{port + 100} {tls}", f"{spec.backend}:{port}") for port in spec.ports])
    return [[*spec.at_backend, *far], (endpoint.at, spec.ports[-1] + 100),
            side([(f"{spec.host}:{port}", f"{endpoint.reached_as}:{port + 100} {tls}") for port in spec.ports])]


def frp(spec: RelaySpec, encrypted: bool, multiplexed: bool, dials: str = f"serverPort = {PORT}") -> Commands:
    endpoint = spec.near_endpoint
    common = f'auth.token = "{secrets.token_hex()}"\ntransport.tcpMux = {str(multiplexed).lower()}\n'
    server = (f'{common}bindAddr = "{endpoint.at}"\nbindPort = {PORT}\nproxyBindAddr = "{spec.host}"\n'
              f'transport.maxPoolCount = {FRP_POOL}\nlog.level = "error"\n')
    client = (f'{common}serverAddr = "{endpoint.reached_as}"\n{dials}\nlog.level = "error"\n'
              f'transport.poolCount = {FRP_POOL}\ntransport.tls.enable = {str(encrypted).lower()}\n'
              + "".join(f'[[proxies]]\nname = "p{port}"\ntype = "tcp"\nlocalIP = "{spec.backend}"\n'
                        f"localPort = {port}\nremotePort = {port}\n" for port in spec.ports))
    return [["frps", "-c", spec.file(server, ".toml")], (endpoint.at, PORT),
            [*spec.at_backend, "env", "-u", "http_proxy", "frpc", "-c", spec.file(client, ".toml")]]


def rathole(spec: RelaySpec, transport: str) -> Commands:
    pem = made_once(spec.directory / "rathole.pem", "openssl", "req", "-x509", "-newkey", "ed25519", "-nodes",
                    "-subj", "/CN=rathole", "-keyout", "rathole.pem", "-out", "rathole.pem")
    identity = made_once(spec.directory / "rathole.pfx", "openssl", "pkcs12", "-export", "-in", "rathole.pem",
                         "-out", "rathole.pfx", "-passout", "pass:bench")
    endpoint, token = spec.near_endpoint, secrets.token_hex()
    # Its TLS has no setting for the cipher, so it gets the others' through OpenSSL's.
    openssl = spec.file("openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n"
                        "[c]\nCiphersuites = TLS_AES_128_GCM_SHA256\nCipherString = ECDHE-ECDSA-AES128-GCM-SHA256\n")

    def side(role: str, tunnel: str, tls: str, service: str) -> list[str]:
        return ["env", f"OPENSSL_CONF={openssl}", "RUST_LOG=error", "rathole", spec.file(
            f'[{role}]\n{tunnel}:{PORT}"\ndefault_token = "{token}"\n[{role}.transport]\ntype = "{transport}"\n'
            f"[{role}.transport.tls]\n{tls}\n"
            + "".join(f'[{role}.services.p{port}]\n{service}:{port}"\nnodelay = true\n' for port in spec.ports))]

    return [side("server", f'bind_addr = "{endpoint.at}', f'pkcs12 = "{identity}"\npkcs12_password = "bench"',
                 f'bind_addr = "{spec.host}'), (endpoint.at, PORT),
            [*spec.at_backend, *side("client", f'remote_addr = "{endpoint.reached_as}',
                                     f'trusted_root = "{pem}"\nhostname = "rathole"', f'local_addr = "{spec.backend}')]]


PEERS = variants({SSH: ssh, "stunnel": stunnel, "haproxy-tls": haproxy,
                  "frp": lambda spec: frp(spec, encrypted=True, multiplexed=True),
                  "frp+links": lambda spec: frp(spec, encrypted=True, multiplexed=False),
                  "rathole-tls": lambda spec: rathole(spec, "tls")}, scalable=["haproxy-tls"])
PLAIN_PEERS = variants({"frp-plain": lambda spec: frp(spec, encrypted=False, multiplexed=True),
                        "frp-plain+links": lambda spec: frp(spec, encrypted=False, multiplexed=False),
                        "rathole": lambda spec: rathole(spec, "tcp")})
# The peers that no script installs, and what each needs on PATH.
OPTIONAL = {"frp": ["frps", "frpc"], "frp-plain": ["frps", "frpc"], "rathole": ["rathole"], "rathole-tls": ["rathole"]}
