import pytest


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request, tmp_path):
    """Return the location of an empty database, once for each backend."""
    return str(tmp_path / "memory.db") if request.param == "sqlite" else request.getfixturevalue("postgres")
