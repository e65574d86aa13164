"""The server gives the results that were recorded from Flowise, in plain and in streamed responses."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.server import serve_flows

CASE_NAMES = sorted(path.parent.name for path in (Path(__file__).parents[3] / "shared/parity").glob("*/case.json"))


@pytest.fixture(scope="module")
def parity_runner(shared):
    """Return the namespace of the parity runner, which is a script outside the project."""
    return SimpleNamespace(**runpy.run_path(str(shared / "tools/parity.py")))


@pytest.fixture(scope="module")
def server(shared, tmp_path_factory, _model_server):
    """Serve the flows of all cases. The runner gives each case unique session names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", _model_server.url)
        patch.setenv("OPENAI_API_KEY", "sk-scripted-0123456789")
        patch.chdir(directory := tmp_path_factory.mktemp("parity"))
        with serve_flows(shared / "parity", db=directory / "server.db", allow_overrides=True) as client:
            yield client


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("case_name", CASE_NAMES)
def test_server_gives_the_results_recorded_from_flowise(shared, parity_runner, server, model, case_name, streamed):
    case = parity_runner.load(shared / "parity" / case_name / "case.json")
    url = f"{server.url}/api/v1/prediction/{case_name}"
    assert parity_runner.run_case(case, lambda body: parity_runner.ask_http(url, body, streamed), model.url) == []
