import json
from contextlib import closing
from pathlib import Path

import pytest

from orchestrator.cli import main
from tests.importing.installation import FlowiseInstallation
from tests.support.server import serve_flows


@pytest.fixture
def flowise(_isolated):
    installation = FlowiseInstallation("flowise")
    with closing(installation.db):
        yield installation


@pytest.fixture
def run_import(capsys):
    """Return a function that imports into the directory `imported` and returns the JSON report."""

    def import_sources(*arguments, status=0):
        capsys.readouterr()
        assert main(["import", *map(str, arguments or ["flowise"]), "--to", "imported", "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return import_sources


@pytest.fixture
def serve_imported():
    return lambda: serve_flows(Path("imported"), settings=Path("imported/orchestrator.toml"), db=None)
