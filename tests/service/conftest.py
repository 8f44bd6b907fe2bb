import pytest

from tests.journal.conftest import database, journal  # noqa: F401


@pytest.fixture
def file(tmp_path):
    return tmp_path / "runs.db"
