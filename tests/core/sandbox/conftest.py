import pytest

from orchestrator.core.config.limits import Limits
from orchestrator.core.http.client import HttpClient
from orchestrator.core.sandbox.javascript import run_javascript
from orchestrator.core.sandbox.python import run_python
from tests.core.http.servers import serve_site


@pytest.fixture
async def site():
    async with serve_site() as site:
        yield site


def _create_runner(run_code):
    def run_with_limits(code, variables=None, allow=("127.0.0.1",), **limits):
        return run_code(code, variables or {}, http=HttpClient(Limits(), allow), limits=Limits(**limits))

    return run_with_limits


@pytest.fixture(scope="session")
def run_js():
    return _create_runner(run_javascript)


@pytest.fixture(scope="session")
def run_py():
    return _create_runner(run_python)
