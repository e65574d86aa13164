"""Guards against private names of other packages, which any release of those packages may rename."""

import ast
import importlib
import tomllib
from functools import cache
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PRIVATE_NAME_COUNTS = {"orchestrator.core.runtime.private_api": 3, "orchestrator.core.llm.graph_internals": 7}
DOCUMENTED_NAMES = {
    *("_asdict", "_fields", "_make", "_replace", "_exit"),  # Named tuples and `os`
    # LangChain's documentation tells a subclass of its models, tools and retrievers to implement these.
    *("_generate", "_agenerate", "_stream", "_astream", "_llm_type", "_identifying_params", "_run", "_arun"),
    *("_get_relevant_documents", "_aget_relevant_documents"),
}
UNDOCUMENTED_NAMES = {"var_child_runnable_config"}

pytestmark = pytest.mark.slow


@cache
def parse_modules():
    paths = [path for name in ("orchestrator", "compilers", "nodes") for path in (ROOT / name).rglob("*.py")]
    return {get_module_name(path): ast.parse(path.read_text(encoding="utf-8")) for path in paths}


def get_module_name(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    return name if name.startswith("orchestrator") else f"orchestrator.{name}"


def is_private(name):
    is_underscored = name.startswith("_") and not name.endswith("_")
    return (is_underscored and name not in DOCUMENTED_NAMES) or name in UNDOCUMENTED_NAMES


def list_defined_names(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def list_foreign_names(tree, defined_names):
    """Yield the private names that `tree` imports from other packages, or accesses and that are not defined by us."""
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module=str(module), level=0) if not module.startswith("orchestrator"):
                is_private_module = any(map(is_private, module.split(".")))
                yield from (alias.name for alias in node.names if is_private_module or is_private(alias.name))
            case ast.Import(names=aliases):
                yield from filter(is_private, (part for alias in aliases for part in alias.name.split(".")))
            case ast.Attribute(attr=name) | ast.Call(ast.Name("getattr" | "setattr"), [_, ast.Constant(name), *_]):
                if is_private(name) and name not in defined_names:
                    yield name


def list_overridden_names(module_name, tree):
    """Yield the private members of other packages' classes that a class in `tree` overrides."""
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.bases:
            names = set(filter(is_private, list_defined_names(node)))
            bases = getattr(importlib.import_module(module_name), node.name).__mro__ if names else ()
            for base in bases:
                if not base.__module__.startswith("orchestrator"):
                    yield from names & {*vars(base), *vars(base).get("__private_attributes__", ())}


def test_scanner_finds_private_imports_and_attributes():
    source = "from a._b import b\nfrom a import _c\nimport d._e\nx._f, x._own, x._replace, x.__doc__, getattr(x, '_g')"
    assert sorted(list_foreign_names(ast.parse(source), {"_own"})) == ["_c", "_e", "_f", "_g", "b"]


def test_private_names_of_other_packages_are_confined_to_two_modules():
    modules = parse_modules()
    defined_names = {name for tree in modules.values() for name in list_defined_names(tree)}
    names_by_module = {
        name: {*list_foreign_names(tree, defined_names), *list_overridden_names(name, tree)}
        for name, tree in modules.items()
    }

    assert {module: len(names) for module, names in names_by_module.items() if names} == PRIVATE_NAME_COUNTS


def test_no_object_has_its_class_reassigned():
    assert [
        (name, node.lineno)
        for name, tree in parse_modules().items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr == "__class__" and isinstance(node.ctx, ast.Store)
    ] == []


@pytest.mark.parametrize("name", ["core", "openai", "anthropic", "google-genai", "ollama"])
def test_subclassed_langchain_package_is_bounded_to_one_minor_version(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = [*project["dependencies"], *(line for extra in project["optional-dependencies"].values() for line in extra)]
    requirement = next(item for item in map(Requirement, lines) if item.name == f"langchain-{name}")
    bounds = {specifier.operator: specifier.version.split(".") for specifier in requirement.specifier}

    assert bounds["<"] == [bounds[">="][0], str(int(bounds[">="][1]) + 1)]
