"""Control groups that end with the test."""

import os
import secrets
import shlex
import subprocess
from pathlib import Path

from support.sockets import wait_for

CGROUPS = Path("/sys/fs/cgroup")
IS_V1 = (CGROUPS / "memory").is_dir()


def _remove(path):
    command = ["find", path, "-depth", "-type", "d", "-delete"]
    wait_for(lambda: subprocess.run(command, capture_output=True).returncode == 0, f"{path} to empty")


def make_cgroups(cleanup):
    """Under the test's own, whose limits so still hold. By the name of their hierarchy."""
    made, own_name = {}, f"towline-lab-{os.getpid()}-{secrets.token_hex(4)}"
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, name, own = line.split(":", 2)
        path = CGROUPS / (name.removeprefix("name=") or "unified" * IS_V1) / own.lstrip("/") / own_name
        path.mkdir()
        cleanup.callback(_remove, path)
        for setting in ("cpuset.cpus", "cpuset.mems") if name == "cpuset" else ():
            (path / setting).write_text((path.parent / setting).read_text())
        made[name] = path
    return made


def entering(cgroups):
    """Lines with which a shell moves itself into them."""
    return [f"echo $$ >{shlex.quote(str(path))}/cgroup.procs" for path in cgroups.values()]
