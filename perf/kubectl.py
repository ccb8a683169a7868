"""kubectl against a real API server, which it can reach only through the contender."""

import contextlib
import json
import secrets
import subprocess
import time
from collections.abc import Iterator
from statistics import median

from contenders import RelaySpec
from loads import Figures, Trial, output_of
from processes import running, wait_for
from results import Metric

API = 26443
TOKEN = secrets.token_hex()
CONFIG_MAPS, CONFIG_MAP_SIZE = 20, 200_000
CALLS = 5


def kubectl(spec: RelaySpec, *arguments: str) -> list[str]:
    return ["kubectl", "--kubeconfig=/dev/null", f"--server=https://{spec.host}:{API}", f"--token={TOKEN}",
            f"--certificate-authority={spec.directory}/apiserver.crt", "--tls-server-name=kubernetes",
            f"--cache-dir={spec.directory}/kubectl", *arguments]


@contextlib.contextmanager
def cluster(spec: RelaySpec) -> Iterator[None]:
    def succeeds(*arguments: str, given: str = "") -> bool:
        command = [*spec.at_backend, *kubectl(spec, *arguments)]
        return subprocess.run(command, input=given, text=True, capture_output=True).returncode == 0

    key = spec.file(subprocess.check_output(["openssl", "genrsa"], text=True))
    users = spec.file(f"{TOKEN},admin,admin,system:masters\n")
    etcd = ["etcd", f"--data-dir={spec.directory}/etcd", "--unsafe-no-fsync"]
    api = ["kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", f"--bind-address={spec.host}",
           f"--advertise-address={spec.host}", f"--secure-port={API}", f"--cert-dir={spec.directory}",
           f"--token-auth-file={users}", "--service-account-issuer=https://kubernetes",
           f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"]
    with running([[*spec.at_backend, *etcd], [*spec.at_backend, *api], (spec.host, API)]):
        wait_for(lambda: succeeds("get", "--raw=/readyz") and succeeds("get", "namespace/default"), "the API server")
        maps = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"map-{number}"},
                 "data": {"text": secrets.token_hex(CONFIG_MAP_SIZE // 2)}} for number in range(CONFIG_MAPS)]
        if not succeeds("create", "-f", "-", given="\n".join(map(json.dumps, maps))):
            raise RuntimeError("kubectl could not create the ConfigMaps")
        yield


def get(trial: Trial) -> Figures:
    def milliseconds(expected: str, *arguments: str) -> float:
        began = time.monotonic()
        if expected not in output_of(trial, *kubectl(trial.spec, "get", *arguments)):
            raise RuntimeError(f"kubectl's answer lacks {expected}")
        return 1000 * (time.monotonic() - began)

    cases = {"kubectl get namespaces (ms)": ("kube-system", "namespaces"),
             "kubectl get --raw, 4 MB (ms)": ("map-0", "--raw=/api/v1/configmaps", "--disable-compression")}
    return {Metric(title, False): median(milliseconds(*case) for _ in range(CALLS)) for title, case in cases.items()}
