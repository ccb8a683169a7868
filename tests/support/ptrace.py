"""Stops one thread of a process, which no signal can do."""

import contextlib
import ctypes
import os
import platform
from pathlib import Path

from support.needs import need
from support.sockets import wait_for

DETACH, SEIZE, INTERRUPT = 17, 0x4206, 0x4207
ANY_THREAD = 0x40000000  # __WALL
EPOLL_WAIT = {"x86_64": "232", "aarch64": "22"}


def ptrace(request, thread):
    return ctypes.CDLL(None).ptrace(ctypes.c_long(request), ctypes.c_long(thread), None, None) == 0


@contextlib.contextmanager
def stopped(thread, condition):
    """Stops it at a moment when `condition` holds. It is then in epoll_wait, and so holds no lock of the C library."""
    def stop():
        need(ptrace(SEIZE, thread), "needs permission to trace")
        ptrace(INTERRUPT, thread)
        os.waitpid(thread, ANY_THREAD)
        if Path(f"/proc/{thread}/syscall").read_text().split()[0] == EPOLL_WAIT[platform.machine()] and condition():
            return True
        ptrace(DETACH, thread)
        return False

    wait_for(stop, "a moment to stop the thread")
    try:
        yield
    finally:
        ptrace(DETACH, thread)
