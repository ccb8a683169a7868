"""The other end of stand_in_windows.cpp: what wsl.exe and netsh.exe answer, and what they were asked."""

import collections
import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

from support.needs import need
from support.network import Network
from support.towline import BINARY
from support.sockets import Server, background, wait_for

STAND_IN = BINARY.with_name("stand-in.exe")
# Guests share the link that scripts/with-wine makes, so no two may have one address, in any of pytest's workers.
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
ADDRESSES = (f"172.20.{1 + WORKER}.{host}" for host in itertools.count(2))
LAN = "192.168.77.20"  # the host's other address there
SOUND_FILES = {"proc/1/comm": "systemd", "proc/swaps": "Filename Type Size", "proc/mounts": "/dev/sdc / ext4 rw 0 0",
               "proc/self/mountinfo": "80 65 8:32 / / rw shared:5 - ext4 /dev/sdc rw", "sys/class/net/eth0/mtu": "1500",
               "proc/sys/kernel/osrelease": "6.6.87.2-microsoft-standard-WSL2"}


class Guest:
    """A network joined to Wine's, as a WSL guest's is. Scripts run in it under the real /bin/sh, and `cd /` takes
    them to files of the test's."""

    def __init__(self, cleanup):
        need(os.environ.get("TOWLINE_PRIVATE_NETWORK"), "needs root, for a network of Wine's own")
        self._cleanup = cleanup
        self.network = cleanup.enter_context(contextlib.closing(Network()))
        self.gateway, self.address = "172.20.0.1", None
        self.mode, self.has_ip = "nat", True
        self.absent = set()  # kernel modules, and perl
        self._root = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        for path, text in SOUND_FILES.items():
            self.write(path, text)
        subprocess.run(f"ip link add eth0 link guests netns {self.network.path} type macvlan mode private".split(),
                       check=True)
        self.network.ip("link set eth0 up")
        self.boot()

    def boot(self):
        """With a new address, as WSL does."""
        self.address = next(ADDRESSES)
        self.network.ip("addr flush dev eth0", f"addr add {self.address}/16 dev eth0",
                        f"route add default via {self.gateway}")

    def write(self, path, text):
        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
        (self._root / path).write_text(text + "\n")

    def serve(self, port=6443):
        with self.network.entered():
            return self._cleanup.enter_context(contextlib.closing(Server("0.0.0.0", port))).listen()

    def run(self, command):
        wslinfo = f"echo {self.mode}" if self.mode else "return 127"
        stand_ins = f"wslinfo() {{ {wslinfo}; }}; hostname() {{ return 1; }}; "
        stand_ins += f"cd() {{ command cd {self._root}; }}; "
        stand_ins += f"modprobe() {{ case $2 in {'|'.join(['none', *self.absent])}) return 1;; esac; }}; "
        if "perl" in self.absent:
            stand_ins += "perl() { return 127; }; "
        if not self.has_ip:
            stand_ins += "ip() { return 127; }; "
        result = self.network.run(*command[:-1], stand_ins + command[-1], capture_output=True, text=False, check=False)
        return result.returncode, result.stdout


class StandIns:
    def __init__(self, directory, cleanup):
        self.guest = None
        self.distros = {"docker-desktop": 2, "Ubuntu-24.04": 2}
        self.default, self.running = "Ubuntu-24.04", {"Ubuntu-24.04"}
        self.idle_timeout = 15  # after its last wsl.exe, WSL stops a distro
        self.boots = 0
        self._users, self._idle_timers, self._lock = collections.Counter(), {}, threading.Lock()
        self.encoding = "utf-16-le"
        self.error = None  # text that wsl.exe fails with
        self.hang = False
        self.gate = threading.Event()  # while it is clear, wsl.exe is slow
        self.gate.set()
        self.netsh_code = 0
        self.calls = {"wsl": [], "netsh": []}
        self._open = {"hung": [], "keep-alive": []}
        self._listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        cleanup.callback(self._listener.shutdown, socket.SHUT_RDWR)
        cleanup.callback(self.shut_down)
        self.wsl_exe = directory / "wsl.exe"
        shutil.copy(STAND_IN, self.wsl_exe)
        self.environment = {**os.environ, "STAND_IN_PORT": str(self._listener.getsockname()[1]),
                            "WINEPATH": f"Z:{directory}".replace("/", "\\")}
        background(self._serve)

    def alive(self, kind):
        """How many such wsl.exe processes there are."""
        return len(self._open[kind])

    def wait_keep_alive(self, count):
        """Until so many have started, and one runs."""
        wait_for(lambda: sum(call[-1].startswith("read") for call in self.calls["wsl"]) >= count
                 and self.alive("keep-alive") == 1, "a keep-alive")

    def shut_down(self):
        """`wsl --shutdown`: every wsl.exe ends."""
        for link in [*self._open["keep-alive"], *self._open["hung"]]:
            with contextlib.suppress(OSError):
                link.sendall(b"\x01")
                link.shutdown(socket.SHUT_WR)

    def _serve(self):
        while True:
            threading.Thread(target=self._answer, args=[self._listener.accept()[0]], daemon=True).start()

    def _answer(self, link):
        with link, contextlib.suppress(ConnectionError), link.makefile(encoding="utf-8") as request:
            program, wsl_utf8, *arguments = request.readline()[:-1].split("\0")
            self.calls[program].append(arguments)
            if program == "netsh":
                reply = self.netsh_code, b"said netsh"
            else:
                reply = self._wsl(link, arguments) if wsl_utf8 == "1" else (1, b"WSL_UTF8 is not set")
            if reply:
                link.sendall(bytes([reply[0]]) + reply[1])

    def _stay(self, kind, link):
        self._open[kind].append(link)
        try:
            link.recv(1)
        finally:
            self._open[kind].remove(link)

    def _say(self, code, *lines):
        return code, "".join(f"{line}\r\n" for line in lines).encode(self.encoding)

    def _wsl(self, link, arguments):
        self.gate.wait(60)
        if self.hang:
            link.sendall(b"\x01" + self._say(1, self.error)[1] if self.error else b"")
            return self._stay("hung", link)
        if self.error:
            return self._say(255, self.error)
        if arguments == ["--list", "--verbose"]:
            return self._say(0, f"  {'NAME':30}{'STATE':16}VERSION", *(
                f"{'*' if name == self.default else ' '} {name:30}"
                f"{'Running' if name in self.running else 'Stopped':16}{version}"
                for name, version in self.distros.items()))
        if arguments == ["--shutdown"]:
            self.guest.boot()
            self.shut_down()
            return self._say(0)
        if arguments == ["--list", "--running", "--quiet"]:
            return self._say(0, *self.running)
        name, rest = (arguments[1], arguments[2:]) if arguments[0] == "--distribution" else (self.default, arguments)
        known = [each for each in self.distros if each.lower() == name.lower()]
        if not known or rest[:3] != ["--exec", "/bin/sh", "-c"] or len(rest) != 4:
            return self._say(255, f"Invalid command line: {arguments}")
        with self._using(known[0]):
            return self._stay("keep-alive", link) if rest[3].startswith("read") else self.guest.run(rest[1:])

    @contextlib.contextmanager
    def _using(self, distro):
        with self._lock:
            self._users[distro] += 1
            self.boots += distro not in self.running
            self.running.add(distro)
            if timer := self._idle_timers.pop(distro, None):
                timer.cancel()
        try:
            yield
        finally:
            with self._lock:
                self._users[distro] -= 1
                if not self._users[distro]:
                    timer = threading.Timer(self.idle_timeout, self.running.discard, [distro])
                    self._idle_timers[distro] = timer
                    timer.daemon = True
                    timer.start()
