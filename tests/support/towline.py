"""Runs the real binary. TOWLINE names it."""

import contextlib
import os
import platform
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from support.sockets import PATIENCE, connect, wait_for

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TOWLINE", ROOT / "build/towline")).resolve()
WINDOWS = BINARY.suffix == ".exe"
SANITIZED = "sanitize" in BINARY.parent.name


def emulator_of(architecture):
    return [] if architecture == platform.machine() else [f"qemu-{architecture}"]


EMULATOR = emulator_of(BINARY.parent.name[6:]) if BINARY.parent.name in ("build-x86_64", "build-aarch64") else []
COMMAND = [*(["wine"] if WINDOWS else EMULATOR), str(BINARY)]


def native(path):
    """The path as towline's platform spells it."""
    return "Z:" + str(path).replace("/", "\\") if WINDOWS else str(path)


def run(*args, prefix=(), program=COMMAND, **options):
    """For a command that ends by itself."""
    options = {"text": True, **({} if "input" in options else {"stdin": subprocess.DEVNULL}), **options}
    command = [*prefix, *program, *map(str, args)]
    if not WINDOWS:
        return subprocess.run(command, capture_output=True, timeout=PATIENCE, **options)
    # A program that uses COM makes Wine start explorer.exe. That inherits stderr and outlives the program, so a pipe
    # would stay open.
    with tempfile.TemporaryFile("w+" if options["text"] else "w+b") as errors:
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, timeout=PATIENCE, **options)
        errors.seek(0)
        result.stderr = errors.read()
    return result


class Towline:
    """A running process, with its stderr in a file."""

    def __init__(self, log_path, args, prefix=(), program=COMMAND, **options):
        self.log_path = log_path
        self.address = None
        self._clients = []
        with open(log_path, "wb") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": log, **options}
            self.process = subprocess.Popen([*prefix, *program, *map(str, args)], **options)
        self.pid = self.process.pid

    @property
    def log(self):
        """The whole lines so far. A thread writes them, later than what they tell of: to expect one, use wait_log()."""
        text = self.log_path.read_text(errors="replace")
        return text[:text.rfind("\n") + 1]

    def wait_log(self, pattern, count=1):
        """The last of at least `count` matches."""
        def matches():
            ended = self.process.poll() is not None
            found = list(re.finditer(pattern, self.log))
            assert len(found) >= count or not ended, f"towline ended without logging {pattern!r}"
            return found[count - 1:]

        return wait_for(matches, f"{pattern!r} in the log")[-1]

    def stream_line(self, count=1):
        line = self.wait_log(r"stream peer=.*", count)[0]
        return {key: value.strip('"') for key, value in re.findall(r'(\w+)=("[^"]*"|\S+)', line)}

    def connect(self, **options):
        self._clients.append(connect(self.address, **options))
        return self._clients[-1]

    def descriptor_links(self, kind=""):
        links = []
        for entry in Path(f"/proc/{self.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                links.append(os.readlink(entry))
        return [link for link in links if link.startswith(kind)]

    def descriptors(self, kind=""):
        return len(self.descriptor_links(kind))

    def sockets(self):
        """By identity, to tell new ones from old: a count taken earlier may include a probe that has since closed."""
        return set(self.descriptor_links("socket"))

    def _stat(self):
        return Path(f"/proc/{self.pid}/stat").read_text().rsplit(")", 1)[1].split()

    def wait_asleep(self):
        """A loop that spins is always runnable, so it never gets here."""
        wait_for(lambda: all(self._stat()[0] == "S" for _ in range(200)), "the loop to sleep")

    @contextlib.contextmanager
    def frozen(self):
        """What happens inside reaches the relay all at once."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            wait_for(lambda: self._stat()[0] == "T", "the process to stop")
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait(self):
        return self.process.wait(PATIENCE)

    def close(self):
        """Stops it as a user would, so that a crash or a sanitizer's finding fails the test."""
        for client in self._clients:
            client.close()
        if self.process.returncode is not None:
            return
        try:
            self.interrupt()
            try:
                self.process.wait(0.5)
            except subprocess.TimeoutExpired:
                self.interrupt()
            assert self.wait() == 0
        finally:
            self.kill()
