import pytest

from tests.core.http.servers import serve_site


@pytest.fixture
async def site():
    async with serve_site() as server:
        yield server
