"""A slow path inside the test's own network."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import threading

import pytest
from support.sockets import PATIENCE, background

NEAR, FAR = "198.18.0.1", "198.18.0.2"
TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


@contextlib.contextmanager
def delayed_address(seconds):
    """Two addresses. Each packet for the second is held back, and then reaches the first."""
    if not os.path.exists("/dev/net/tun"):
        pytest.skip("needs a kernel with TUN devices")
    done = threading.Event()
    with open("/dev/net/tun", "r+b", buffering=0) as device:
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"slow", TUN_WITHOUT_HEADER))
        subprocess.run(["ip", "-batch", "-"], input=f"addr add {NEAR}/24 dev slow\nlink set slow mtu 60000 up",
                       text=True, check=True)

        def mirror():
            while not done.is_set():
                if select.select([device], [], [], 0.05)[0] and (packet := device.read(65536))[0] >> 4 == 4:
                    done.wait(seconds)
                    device.write(packet[:12] + packet[16:20] + packet[12:16] + packet[20:])

        mirroring = background(mirror)
        try:
            yield NEAR, FAR
        finally:
            done.set()
            mirroring.result(PATIENCE)
