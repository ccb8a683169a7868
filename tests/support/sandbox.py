"""System calls that fail as they do on other machines. Each function gives a preexec_fn."""

import errno
import importlib.util
import socket

from support.needs import need


def _failing(call, code, first_argument=None):
    need(importlib.util.find_spec("seccomp"), "needs python3-seccomp")
    import seccomp
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    conditions = [] if first_argument is None else [seccomp.Arg(0, seccomp.EQ, first_argument)]
    rules.add_rule(seccomp.ERRNO(code), call, *conditions)
    return rules.load


def without_ipv6():
    """As on a kernel booted with ipv6.disable=1."""
    return _failing("socket", errno.EAFNOSUPPORT, socket.AF_INET6)


def without_splice():
    return _failing("splice", errno.EPERM)
