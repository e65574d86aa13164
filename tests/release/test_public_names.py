"""Every name that the first release's user documentation shows can still be imported and called the same way."""

import inspect
from importlib import import_module

import pytest

EXPORTS = {
    "orchestrator": """Event Flow FlowError LimitError Limits OrchestratorError Pending Problem Report Result RunError
        Settings Step StorageError Usage check load""",
    "orchestrator.plugin": """Answerer ChatModel Compatible Component Context FlowError Json Message Model Need Offer
        Problem RunError Service ToolNode Toolkit Wired WiredList ask object_of refusal""",
    "orchestrator.recording": "Changed record replay update",
}
MEMBERS = {
    "orchestrator:Flow": "run arun stream astream resume aresume graph",
    "orchestrator.plugin:ToolNode": "offer call needs problems unhonoured stand_in repeatable http",
    "orchestrator.plugin:Toolkit": "offers call selected",
    "orchestrator.plugin:ChatModel": "connect",
    "orchestrator.plugin:Answerer": "respond",
    "orchestrator.plugin:Component": "build",
}
PARAMETERS = {
    "orchestrator:load": "source db id settings replace model dry_run name",
    "orchestrator:check": "source",
    "orchestrator.upsert:upsert": "source",
    "orchestrator.upsert:aupsert": "source",
    "orchestrator.server.app:create_app": "path db settings model dry_run allow_overrides",
}


def import_object(reference):
    module_name, name = reference.split(":")
    return getattr(import_module(module_name), name)


@pytest.mark.parametrize("module_name", EXPORTS)
def test_a_module_exports_its_documented_names(module_name):
    module = import_module(module_name)

    assert set(module.__all__) >= set(EXPORTS[module_name].split())
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


@pytest.mark.parametrize("reference", MEMBERS)
def test_a_class_has_its_documented_members(reference):
    assert set(MEMBERS[reference].split()) <= set(dir(import_object(reference)))


@pytest.mark.parametrize("reference", PARAMETERS)
def test_a_function_takes_its_documented_parameters(reference):
    assert set(PARAMETERS[reference].split()) <= inspect.signature(import_object(reference)).parameters.keys()
