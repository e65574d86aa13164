import pytest

from tests.support.vendor import serve_vendor


@pytest.fixture
def vendor():
    with serve_vendor() as server:
        yield server
