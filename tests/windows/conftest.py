import pytest
from services import Service
from stand_ins import Guest, StandIns


@pytest.fixture
def windows(tmp_path, cleanup):
    (tmp_path / "bin").mkdir()
    return StandIns(tmp_path / "bin", cleanup)


@pytest.fixture
def guest(windows, cleanup):
    windows.guest = Guest(cleanup)
    return windows.guest


@pytest.fixture
def service(windows):
    service = Service(windows)
    yield service
    print(service.log())
    service.ok("uninstall")
