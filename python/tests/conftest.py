import os
import signal

import gemmdb
import pytest


def pytest_configure():
    # A background job inherits an ignored SIGINT, and the tests of Ctrl-C would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    for variable in ("XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / variable))


@pytest.fixture
def db():
    with gemmdb.connect() as database:
        yield database


@pytest.fixture
def use_device():
    def use(database, device):
        try:
            database.sql(f"SET compute.device = '{device}'")
        except gemmdb.SqlError as cause:
            if os.environ.get("GEMMDB_REQUIRE_GPU") == "1":
                raise
            pytest.skip(str(cause))

    return use
