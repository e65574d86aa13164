import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.browser import browser  # noqa: F401
from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.scripted_model import ScriptedModel

SLOW_FIXTURES = {"browser", "postgres_server", "shared"}

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("quick")


def pytest_itemcollected(item):
    """Mark a test as slow if it uses one of `SLOW_FIXTURES`."""
    if SLOW_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared():
    """The directory of reference material beside the project, which a user's clone does not have."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("../shared does not exist")
    return directory


@pytest.fixture(scope="session", autouse=True)
def _isolate_home_directory(tmp_path_factory):
    """Keep keys and caches out of the home directory, also for session fixtures and their subprocesses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORCHESTRATOR_SECRET_KEY", "the key of the tests")
        patch.setenv("ORCHESTRATOR_VECTOR_CACHE", str(tmp_path_factory.mktemp("vectors")))
        yield


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    """Run each test in a temporary directory, with no real API key and no settings file."""
    for name in [name for name in os.environ if name.endswith(("_API_KEY", "_BASE_URL", "ORCHESTRATOR_DB"))]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATOR_VECTOR_CACHE", f"{tmp_path}-vectors")


@pytest.fixture(scope="session")
def _model_server():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def model(_model_server, _isolated, monkeypatch):
    """The scripted model server, to which `OPENAI_BASE_URL` points."""
    _model_server.set_rules()
    monkeypatch.setenv("OPENAI_BASE_URL", _model_server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-scripted-0123456789")
    return _model_server
