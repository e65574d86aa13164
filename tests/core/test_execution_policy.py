"""A dry run differs from a live run only through the injected execution policy."""

import re
from pathlib import Path

import pytest

import orchestrator


@pytest.mark.parametrize("package", ["compilers", "core", "nodes", "storage"])
def test_only_the_environment_and_the_policy_identify_a_dry_run(package):
    paths = (Path(orchestrator.__file__).parent / package).rglob("*.py")
    matches = {path.name for path in paths if re.search(r"\b(dry_run|StubPolicy)\b", path.read_text("utf-8"))}
    assert matches == ({"environment.py", "execution_policy.py"} if package == "core" else set())
