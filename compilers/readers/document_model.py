"""The structure of a flow document, which is the content of a YAML flow."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.javascript_values import to_text

if TYPE_CHECKING:
    from orchestrator.compilers.readers.yaml_parser import KeyPath, SourceMap

FORMAT_VERSION = 1
ALWAYS = ""
"""The key of the unconditional connections in `next`."""


def _to_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


def _to_mapping(value: Any) -> Any:
    """Return `value` with text keys, which a document from Python may lack. A key without a value is empty."""
    if isinstance(value, Mapping):
        return {to_text(key): item for key, item in value.items()}
    return {} if value is None else value


def _to_routes(value: Any) -> Any:
    return _to_mapping(value) if isinstance(value, Mapping) else {ALWAYS: value}


def _to_output(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


type NodeIds = Annotated[list[str], BeforeValidator(_to_list, json_schema_input_type=str | list[str])]
type Entries[T] = Annotated[dict[str, T], BeforeValidator(_to_mapping)]


class _Entry(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", coerce_numbers_to_str=True, frozen=True, defer_build=True
    )


class PortEntry(_Entry):
    """The declaration of an input of a FastGPT node."""

    type: str | None = Field(None, description="The type that the value is converted to, such as string or number.")
    mode: str | None = Field(None, description="`password` for a secret, or `reference` for [node, output] pairs.")
    custom: bool | None = Field(None, description="Whether the flow's author added the input.")
    required: bool = Field(False, description="Whether a caller or a model must supply the input.")
    default: Any = Field(None, description="The value of a plugin input that the caller omits.")
    description: str | None = Field(None, description="Makes the input a tool argument with this description.")
    choices: tuple[str, ...] = Field((), description="The values that a model may supply.")
    tool_output: bool = Field(True, description="Whether a model that calls the plugin receives this output.")


class OutputEntry(_Entry):
    """The declaration of an output of a FastGPT node."""

    type: str = Field("", description="The type that the value is converted to.")
    key: str | None = Field(None, description="The name or JSONPath of the value. The default is the output's id.")
    custom: bool = Field(True, description="Whether the flow's author added the output.")
    default: Any = Field(None, description="The value if the node produces none.")


class NodeEntry(_Entry):
    """A node. Its key is its id."""

    type: str = Field(description="The node type, as an export names it.")
    label: str = Field("", description="The display name. The default is the id.")
    credential: str = Field("", description="The id of the credential in the installation that exported the node.")
    output: str = Field("", description="The selected output of a node that has several.")
    inputs: Entries[Any] = Field(default_factory=dict, description="The inputs. `{ref: ID}` connects a node.")
    next: Annotated[
        dict[str, NodeIds], BeforeValidator(_to_routes, json_schema_input_type=str | list[str] | dict[str, NodeIds])
    ] = Field(default_factory=dict, description="The nodes that run next, or those nodes for each output.")
    nodes: Entries[NodeEntry] = Field(default_factory=dict, description="The body of an iteration or a loop.")
    position: tuple[float, ...] = Field((), max_length=4, description="Left and top, and optionally width and height.")
    templated: tuple[str, ...] | None = Field(None, description="The inputs in which placeholders are filled.")
    on_error: NodeIds = Field(default_factory=list, description="FastGPT: the nodes that run if this one fails.")
    catch_error: bool | None = Field(None, description="FastGPT: whether an error is caught. `onError` implies it.")
    tools: NodeIds = Field(default_factory=list, description="FastGPT: the nodes that the model may call.")
    ports: Entries[PortEntry] = Field(default_factory=dict, description="FastGPT: the declarations of inputs.")
    outputs: Entries[Annotated[OutputEntry, BeforeValidator(_to_output, json_schema_input_type=str | OutputEntry)]] = (
        Field(default_factory=dict, description="FastGPT: the type or the declaration of each added output.")
    )
    target: str = Field("", description="FastGPT: the id of the plugin, app or tool that the node calls.")
    tool_config: Entries[Any] = Field(default_factory=dict, description="FastGPT: the tools of an MCP server.")
    intro: str = Field("", description="FastGPT: the description that a model sees if the node is a tool.")
    version: str = Field("", description="FastGPT: the version of the node type.")


class FlowDocument(_Entry):
    """A flow."""

    flow: Literal[1] = Field(description="The version of the format.")
    name: str = Field("", description="The title of the flow.")
    id: str = Field("", description="The id that the flow had in Flowise, under which it is also served.")
    config: Entries[Any] = Field(default_factory=dict, description="The chat configuration, as in the export.")
    variables: Entries[Any] = Field(default_factory=dict, description="The default values of `$vars`.")
    tools: Entries[dict[str, Any]] = Field(default_factory=dict, description="Custom tools, by id.")
    nodes: Entries[NodeEntry] = Field(description="The nodes, by id.")


def suggest_name(name: str, choices: Mapping[str, object] | list[str]) -> str:
    """Return the sentence that names the nearest of `choices` to `name`, or else lists them."""
    if nearest := find_nearest_name(name, choices, cutoff=0.6):
        return f"Did you mean {nearest}?"
    return f"Use one of: {', '.join(list(choices)[:20])}."


def find_nearest_name(name: str, choices: Mapping[str, object] | list[str], *, cutoff: float) -> str | None:
    by_lowercase = {choice.lower(): choice for choice in choices}
    return next((by_lowercase[match] for match in get_close_matches(name.lower(), by_lowercase, 1, cutoff)), None)


def validate_document(document: Mapping[str, Any], source_map: SourceMap) -> FlowDocument:
    try:
        return FlowDocument.model_validate(document)
    except ValidationError as error:
        raise FlowError.from_problems(_iter_problems(error, source_map)) from None


def _find_owning_model(path: KeyPath) -> type[_Entry]:
    """Return the model of the mapping that has the key at `path`."""
    if len(path) == 1:
        return FlowDocument
    return PortEntry if path[-3] == "ports" else OutputEntry if path[-3] == "outputs" else NodeEntry


def _iter_problems(error: ValidationError, source_map: SourceMap) -> Iterator[Problem]:
    for detail in error.errors()[:50]:
        path: KeyPath = tuple(part for part in detail["loc"] if part != ALWAYS)
        key, location = str(path[-1]), ".".join(map(str, path))
        if path == ("flow",):
            cause = "The format version is missing or is not supported."
            fix = f"Start the file with `flow: {FORMAT_VERSION}`."
        elif detail["type"] == "extra_forbidden":
            model = _find_owning_model(path)
            cause, fix = f"The key {location} is not known.", suggest_name(key, list(map(to_camel, model.model_fields)))
            fix += " An input belongs under `inputs`." if model is NodeEntry else ""
        elif detail["type"] == "missing":
            cause, fix = f"The key {location} is missing.", f"Add `{key}:` with its value."
        elif detail["type"] in ("model_type", "dict_type"):
            cause, fix = f"The value of {location} is not a mapping.", "Write it as indented `key: value` lines."
        else:
            cause, fix = f"The value of {location} is invalid: {detail['msg']}.", "Correct it, or put text in quotes."
        yield Problem(
            "bad-key", cause, fix, line=source_map.find_line(path) or min(source_map.lines.values(), default=0)
        )
