import inspect
import json
import shutil
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pytest

from orchestrator import check, plugin
from scripts import generate_node_docs, generate_node_table
from tests.support.flowise import build_chat
from tests.support.vendor import build_tool_agent, serve_vendor

ROOT = Path(__file__).parents[3]


def run_python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_check_imports_only_the_types_that_a_flow_uses():
    code = "import sys, orchestrator; assert orchestrator.check(sys.argv[1]).ok; print(*sys.modules)"
    modules = run_python(code, json.dumps(build_chat().to_export())).split()
    assert "orchestrator.nodes.models.openai" in modules
    assert not {"orchestrator.nodes.models.anthropic", "orchestrator.nodes.tools.mcp"} & set(modules)


@pytest.mark.slow
def test_node_modules_import_no_heavy_library():
    code = "import sys, orchestrator.plugin; from orchestrator.nodes.base.node import registry\n"
    code += "types = registry.load_all_types\n"
    modules = run_python(code + "types('flowise'), types('fastgpt'); print(*sys.modules)").split()
    heavy = ("langchain", "langgraph", "aiohttp", "openai", "anthropic", "mcp", "numpy", "bs4", "yaml", "httpx")
    assert [module for module in modules if module.startswith(heavy)] == []


@pytest.mark.parametrize("type_", ["queryEngineToolLlamaIndex", "chatOpenAI_LlamaIndex", "queryEngine"])
def test_llamaindex_node_is_reported_as_unsupported(type_):
    [problem] = check(build_tool_agent(type_)).problems
    assert "LlamaIndex nodes, which are not supported" in problem.cause and problem.node == f"{type_}_0"


@pytest.mark.slow
def test_the_example_plugin_is_found_by_its_entry_point(model, tmp_path, monkeypatch):
    source = shutil.copytree(ROOT / "examples" / "plugin", tmp_path / "plugin")
    export = json.dumps(build_tool_agent("wolframAlpha", maxChars="50"))
    assert not check(export).ok
    # The metadata that an installer would write, from the plugin's own pyproject.toml.
    run_python("import os, sys; os.chdir(sys.argv.pop()); from setuptools import setup; setup()", "egg_info", source)
    monkeypatch.setenv("PYTHONPATH", str(source))
    monkeypatch.setenv("WOLFRAM_ALPHA_APPID", "app")
    model.set_rules({"times": 1, "calls": [{"name": "wolfram_alpha", "args": {"input": "6*7"}}]}, {"text": "Done."})
    with serve_vendor() as vendor:
        vendor.set_responses("42")
        (tmp_path / "orchestrator.toml").write_text(f'[hosts]\n"www.wolframalpha.com" = "{vendor.url}"')
        code = "import sys, orchestrator; print(orchestrator.load(sys.argv[1]).run('Go').tools[0].output)"
        assert run_python(code, export) == "42\n"
    assert vendor.requests[0].query == {"input": "6*7", "maxchars": "50", "appid": "app"}


def test_plugin_load_error_names_the_plugin(tmp_path, monkeypatch):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1")
    (info / "entry_points.txt").write_text("[orchestrator.nodes]\nbroken = no_such_module")
    monkeypatch.syspath_prepend(tmp_path)
    assert check(build_tool_agent("calculator")).ok
    assert "The plugin broken cannot be loaded" in check(build_tool_agent("itsTool")).problems[0].cause


@pytest.mark.parametrize("name", ["Component.build", "Answerer.respond", "Service.needs"])
def test_plugin_method_signature_can_be_inspected(name):
    assert "self" in inspect.signature(attrgetter(name)(plugin)).parameters


@pytest.mark.slow
def test_the_node_reference_is_current():
    assert (ROOT / "docs" / "nodes.md").read_text("utf-8") == generate_node_docs.render_reference_page(), (
        "Run: make docs"
    )


@pytest.mark.slow
def test_generated_node_table_is_current():
    table = (ROOT / "nodes" / "base" / "builtin_modules.py").read_text("utf-8")
    assert table == generate_node_table.render_node_table(), "Run: make docs"
