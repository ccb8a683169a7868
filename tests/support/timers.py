"""For the few steps that must be over before one of towline's timers fires.

A busy machine can delay any step. A test that fails after such a delay has shown nothing, so it is run again, with a
warning. A failure without one stands, and so does the last. conftest.py imports the hook that does so.
"""

import contextlib
import time
import warnings

from _pytest.runner import runtestprotocol

TRIES = 3
_overruns = []


@contextlib.contextmanager
def before_timer(seconds):
    began = time.monotonic()
    try:
        yield
    finally:
        if (took := time.monotonic() - began) > seconds:
            _overruns.append(f"steps that had {seconds} s took {took:.1f} s")


def pytest_runtest_protocol(item, nextitem):
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for tries_left in reversed(range(TRIES)):
        _overruns.clear()
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        if not (tries_left and _overruns and any(report.failed for report in reports)):
            break
        warnings.warn(f"{item.nodeid} is run again, since it failed after {_overruns[0]}")
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
