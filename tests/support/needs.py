"""What a test needs of the machine. A user's run skips without it; CI must have it."""

import os
import shutil

import pytest

# Whether the running test has the marker `extended`. conftest.py sets it.
extended = False


def need(met, reason):
    if met:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def need_root():
    assert extended, "a test that needs root must have the fixture `root`, which keeps it out of the quick run"
    need(os.geteuid() == 0, "needs root")


def need_programs(*names):
    for name in names:
        need(shutil.which(name), f"needs {name}")


def want_programs(*names):
    """For those that the scripts do not install, so that CI too does without."""
    if missing := [name for name in names if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)} on PATH")
