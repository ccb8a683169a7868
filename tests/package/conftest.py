import tarfile

import pytest
from support.towline import ROOT


@pytest.fixture
def unpacked(tmp_path):
    with tarfile.open(*(ROOT / "dist").glob("*.tar.gz")) as tar:
        tar.extractall(tmp_path)
    return next(tmp_path.glob("towline-*"))
