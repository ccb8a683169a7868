import platform
import tarfile

import pytest
from support.towline import ROOT


@pytest.fixture
def architecture():
    return platform.machine()


@pytest.fixture
def unpacked(tmp_path, architecture):
    with tarfile.open(*(ROOT / "dist").glob(f"*-{architecture}.tar.gz")) as tar:
        tar.extractall(tmp_path)
    return next(tmp_path.glob("towline-*"))
