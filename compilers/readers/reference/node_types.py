"""Describe the node types in the registry. The JSON Schema and the node reference are both rendered from this."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from orchestrator.compilers.readers.fastgpt_ports import BUILTIN_INPUTS, EXTENSIBLE_TYPES
from orchestrator.compilers.readers.flowise import infer_category
from orchestrator.compilers.readers.reference.fastgpt_inputs import iter_port_inputs
from orchestrator.compilers.readers.reference.inputs import (
    NO_EFFECT_PREFIX,
    InputDescription,
    ValueType,
    describe_fields,
)
from orchestrator.core.llm.provider_tools import get_provider_tools
from orchestrator.core.types.node_spec import Origin
from orchestrator.core.types.webhook import WebhookTrigger
from orchestrator.nodes.base.node import Node, registry

_ORIGINS: tuple[Origin, ...] = ("flowise", "fastgpt")
_STEPS = (ValueType("list", items=(ValueType("reference", target="step"),)),)
_PREDECESSOR_INPUTS = (
    InputDescription(
        "sequentialNode", _STEPS, "The preceding steps, in the order of their messages, instead of `next`."
    ),
    InputDescription("llmNode", _STEPS, "Legacy: the step before a tool node. Use `next` on that step."),
)
_PROVIDER_MODEL_TYPES = {"OpenAI": "chatOpenAI", "Anthropic": "chatAnthropic", "Gemini": "chatGoogleGenerativeAI"}


@dataclass(frozen=True, slots=True)
class NodeTypeDescription:
    node_type: type[Node]
    names: tuple[str, ...]
    """The values of `type` that select this node type."""
    summary: str
    inputs: tuple[InputDescription, ...]
    accepts_any_input: bool

    @property
    def package(self) -> str:
        """The subpackage of `nodes` that defines a built-in type, or `plugins`."""
        module = self.node_type.__module__
        return module.split(".")[2] if module.startswith("orchestrator.nodes.") else "plugins"


def describe_node_types(*, include_plugins: bool = True) -> list[NodeTypeDescription]:
    """Import and describe every node type, in the order of their first names."""
    names: dict[type[Node], list[str]] = defaultdict(list)
    for origin in _ORIGINS:
        node_types = registry.load_all_types(origin) if include_plugins else registry.load_builtin_types(origin)
        for name, node_type in node_types.items():
            names[node_type].append(name)
    descriptions = (_describe_node_type(node_type, tuple(type_names)) for node_type, type_names in names.items())
    return sorted(descriptions, key=lambda description: description.names[0].casefold())


def _describe_node_type(node_type: type[Node], names: tuple[str, ...]) -> NodeTypeDescription:
    inputs: dict[str, InputDescription] = {}
    fields = (*describe_fields(node_type), *_iter_unhonoured_inputs(node_type.unhonoured))
    is_fastgpt = node_type.origin == "fastgpt"
    for item in (*fields, *(iter_port_inputs(names[0]) if is_fastgpt else _iter_undeclared_inputs(names[0]))):
        inputs.setdefault(item.name, item)
    is_extensible = is_fastgpt and (names[0] in EXTENSIBLE_TYPES or names[0] not in BUILTIN_INPUTS)
    return NodeTypeDescription(
        node_type,
        names,
        inspect.cleandoc(node_type.__doc__ or "").partition("\n")[0],
        tuple(inputs.values()),
        is_extensible or node_type.model_config.get("extra") == "allow",
    )


def _iter_unhonoured_inputs(behaviours: Mapping[str, str]) -> Iterator[InputDescription]:
    for name, behaviour in behaviours.items():
        yield InputDescription(name, (ValueType("any"),), NO_EFFECT_PREFIX + behaviour)


def _iter_undeclared_inputs(type_name: str) -> Iterator[InputDescription]:
    """Yield the inputs of the Flowise node type `type_name` that are read from its specification."""
    if infer_category(type_name) == "Sequential Agents" and type_name not in ("seqStart", "seqState"):
        yield from _PREDECESSOR_INPUTS
    elif type_name == "startAgentflow":
        yield from (item for item in describe_fields(WebhookTrigger) if item.name != "nodeId")
    elif type_name == "agentAgentflow":
        for provider, model_type in _PROVIDER_MODEL_TYPES.items():
            names = ", ".join(f"`{tool.name}`" for tool in get_provider_tools(model_type).values())
            meaning = f"The tools that the provider of a `{model_type}` model executes: {names}."
            yield InputDescription(f"agentToolsBuiltIn{provider}", (ValueType("list"),), meaning)
