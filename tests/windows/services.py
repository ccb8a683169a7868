"""An installed service under Wine, and what it leaves behind."""

import contextlib
import os
import subprocess
import tempfile
import uuid
from pathlib import Path

from stand_ins import STAND_IN
from support import towline
from support.sockets import PATIENCE, wait_for

RUN_KEY = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Run"


def wine(*args, **options):
    """Through files: under Wine, a detached child keeps its parent's pipes open."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        result = subprocess.run(["wine", *map(str, args)], stdin=subprocess.DEVNULL, stdout=out, stderr=err,
                                timeout=3 * PATIENCE, **options)
        out.seek(0)
        err.seek(0)
        result.stdout, result.stderr = out.read(), err.read()
    return result


class Service:
    def __init__(self, windows):
        self.windows = windows
        self.name = f"towline-{uuid.uuid4().hex[:8]}"

    def command(self, *args, program=towline.BINARY, elevated=True):
        launcher = [] if elevated else [STAND_IN, "--unelevated"]
        return wine(*launcher, program, "service", args[0], "--name", self.name, *args[1:],
                    env=self.windows.environment)

    def ok(self, *args, **options):
        result = self.command(*args, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    def homes(self):
        drive = Path(os.environ["WINEPREFIX"]) / "drive_c"
        return [*drive.glob(f"Program Files/towline/{self.name}"),
                *drive.glob(f"users/*/AppData/Local/towline/{self.name}")]

    def log(self):
        return "".join(path.read_text() for home in self.homes() for path in home.glob("logs/towline.log"))

    def wait_log(self, text, count=1):
        wait_for(lambda: self.log().count(text) >= count, f"{text!r} in the service's log")

    def registered(self):
        return {kind for kind, key in [("system", [rf"HKLM\System\CurrentControlSet\Services\{self.name}"]),
                                       ("logon", [RUN_KEY, "/v", self.name])]
                if wine("reg", "query", *key).returncode == 0}

    def processes(self):
        found = {}
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                words = path.read_bytes().rstrip(b"\0 ").split(b"\0")
                if b"run" in words and self.name.encode() in words:
                    found[int(path.parent.name)] = words
        return found

    def lone_worker(self):
        """Wine starts a program by forking, so for a moment a child has the worker's command line."""
        workers = [pid for pid, words in self.processes().items() if b"--worker" in words]
        return workers[0] if len(workers) == 1 else None

    def rules(self):
        """What the recorded netsh calls leave in the firewall."""
        rules = []
        for call in self.windows.calls["netsh"]:
            settings = dict(word.split("=", 1) for word in call[4:])
            assert (call[:2], call[3]) == (["advfirewall", "firewall"], "rule")
            if settings["name"] == "all":
                assert call[2] == "delete" and settings["program"].endswith(rf"\{self.name}\towline.exe")
            else:
                assert settings.pop("name") == self.name
                rules = {"add": [*rules, settings], "delete": []}[call[2]]
        return rules

    def assert_gone(self):
        assert self.homes() == [] and self.rules() == []
        wait_for(lambda: not self.registered() and not self.processes(), "all traces to go")
