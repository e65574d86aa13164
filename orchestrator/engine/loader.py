"""Reading and checking a flow, and resolving its settings, its database and its identity."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from orchestrator.compilers.factory import compile_canvas
from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.readers import (
    YAML_SUFFIXES,
    FlowSource,
    get_source_path,
    is_yaml_flow,
    is_yaml_path,
    read_canvas,
)
from orchestrator.compilers.readers import find_converted_flow as find_converted_flow
from orchestrator.compilers.readers import resolve_flow_path as resolve_flow_path
from orchestrator.core.config.settings import ENVIRONMENT_PREFIX, Settings
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.node_spec import FlowKind
from orchestrator.core.types.requirements import Need
from orchestrator.engine.bound_source import BoundSource, SupportsBinding, bind_source
from orchestrator.nodes.base.agent_node import AgentNode
from orchestrator.nodes.base.graph_node import GraphNode
from orchestrator.nodes.base.node import Node

if TYPE_CHECKING:
    from langchain_core.runnables import Runnable

type SettingsSource = Settings | str | os.PathLike[str] | None
type ModelSource = str | Runnable[Any, Any] | None
SETTINGS_FILE = Path("orchestrator.toml")
DEFAULT_DATABASE = "orchestrator.db"


def read_settings(source: SettingsSource = None) -> Settings:
    """Read `source`, or else `./orchestrator.toml`. Settings grant permissions, so no other directory is searched."""
    if isinstance(source, Settings):
        return source
    path = Path(source) if source else SETTINGS_FILE if SETTINGS_FILE.exists() else None
    if path is None and not any(name.startswith(ENVIRONMENT_PREFIX) for name in os.environ):
        return Settings()
    from pydantic_settings import SettingsError

    from orchestrator.core.config.sources import load_layered_settings

    try:
        settings = load_layered_settings(path)
        for name in settings.flow:
            settings.resolve_for_flow(name)
    except OSError as error:
        raise FlowError(f"{path} cannot be read: {error.strerror}.", "Check the path.", code="settings") from None
    except ValidationError as error:
        raise FlowError.from_problems(
            describe_validation_errors(error, f"In {path or 'the environment'}, the setting", "settings")
        ) from None
    except SettingsError as error:
        raise FlowError(f"An {ENVIRONMENT_PREFIX} variable is invalid: {error}.", "Write its value as JSON.") from None
    except (ValueError, RecursionError) as error:
        raise FlowError(
            f"{path} is not TOML in UTF-8: {error}.", "Correct the syntax of the file.", code="settings"
        ) from None
    return settings


def describe_validation_errors(error: ValidationError, subject: str, code: str) -> Iterator[Problem]:
    """Yield a problem for each invalid field. Its cause starts with `subject`."""
    for detail in error.errors():
        reason = "is not known" if detail["type"] == "extra_forbidden" else f"is invalid: {detail['msg']}"
        yield Problem(code, f"{subject} {'.'.join(map(str, detail['loc']))} {reason}.", "Correct or remove it.")


def resolve_database_location(db: str | os.PathLike[str] | None, settings: Settings) -> str:
    """Return an absolute path, a URL or `:memory:`."""
    location = os.fspath(db or settings.db or DEFAULT_DATABASE)
    if location == ":memory:" or "://" in location:
        return location
    return str((settings.resolve_path(location) if settings.db and not db else Path(location).expanduser()).resolve())


def list_export_files(directory: Path) -> list[Path]:
    return [*sorted(directory.glob("*.json")), *sorted(directory.glob("*/flow.json"))]


def list_flow_files(path: Path) -> list[Path]:
    """Return the candidate flow files in the directory `path`, or `path` itself if it is a file.

    A YAML flow replaces the export of the same name, because both have one identity.
    """
    if not path.is_dir():
        return [resolve_flow_path(path)]
    files = {file: file for file in list_export_files(path)}
    for pattern in (f"{stem}{suffix}" for stem in ("*", "*/flow") for suffix in reversed(YAML_SUFFIXES)):
        for file in path.glob(pattern):
            if (export_path := _to_export_path(file)) not in files or is_yaml_flow(file):
                files[export_path] = file
    return sorted(files.values(), key=lambda file: (len(file.parts), file))


def _to_export_path(path: Path) -> Path:
    """Return `NAME.json` for `NAME.yaml`, and any other `path` unchanged."""
    return path.with_suffix(".json") if is_yaml_path(path) else path


def create_no_flows_problem(directory: Path) -> Problem:
    return Problem(
        "no-file",
        f"The directory {directory} holds no flows.",
        "Put flows there, as NAME.yaml, NAME.json or NAME/flow.json.",
    )


def get_flow_name(path: Path) -> str:
    """Return NAME for both `NAME.json` and `NAME/flow.json`."""
    return path.resolve().parent.name if path.stem == "flow" else path.stem


def compute_flow_id(source: FlowSource, database: str, selected_name: str | None) -> str:
    """Return the identity that the sessions of `source` are stored under.

    A file keeps its identity when it is edited, when it is moved along with `database`, and when a symlink in its path
    is retargeted. `NAME.yaml` has the identity of `NAME.json`, so converting a flow keeps its sessions.
    Only for a path through a symlink is an existing `database` opened.
    """
    return create_identity_resolver(source, database, selected_name)()


def create_identity_resolver(source: FlowSource, database: str, selected_name: str | None) -> Callable[[], str]:
    """Resolve the paths now, and return a function that finishes `compute_flow_id`, which may open `database`."""
    return partial(_resolve_identity, database, *_derive_identities(source, database, selected_name))


def _derive_identities(source: FlowSource, database: str, selected_name: str | None) -> tuple[str, str]:
    """Return the identity of `source` with its symlinks kept, and with them resolved."""
    suffix = f"#{selected_name}" if selected_name else ""
    if not (path := get_source_path(source)):
        document: Any = source
        with suppress(ValueError):  # YAML text is identified by the text itself.
            document = source if isinstance(source, Mapping) else json.loads(str(source).encode())
        digest = hashlib.sha256(json.dumps(document, sort_keys=True, default=str).encode()).hexdigest()[:24]
        return digest + suffix, digest + suffix
    base_directory = _get_base_directory(database)
    alias, resolved_identity = (
        Path(os.path.relpath(_to_export_path(variant), base_directory)).as_posix() + suffix
        for variant in (_resolve_common_ancestor(path.absolute(), base_directory), path.resolve())
    )
    return alias, resolved_identity


def _resolve_identity(database: str, alias: str, resolved_identity: str) -> str:
    if alias == resolved_identity or not ("://" in database or Path(database).is_file()):
        return alias
    from orchestrator.storage.database import open_database
    from orchestrator.storage.identities import resolve_alias

    return open_database(database).write_blocking(
        partial(resolve_alias, alias=alias, resolved_identity=resolved_identity)
    )


def _resolve_common_ancestor(path: Path, base_directory: Path) -> Path:
    """Resolve only the symlinks of `path` that lead towards `base_directory` or precede a `..`."""
    for ancestor in path.parents:
        if ancestor.name == ".." or base_directory.is_relative_to(ancestor.resolve()):
            return ancestor.resolve() / path.relative_to(ancestor)
    return path


def find_flow_source(flow_id: str, database: str) -> tuple[Path, str | None] | None:
    """Reverse `compute_flow_id`: return the file and the selected flow name, or None if there is no such file."""
    path_ends = [len(flow_id), *(index for index, character in enumerate(flow_id) if character == "#")]
    for end in path_ends:
        path, selected_name = _get_base_directory(database) / flow_id[:end], flow_id[end + 1 :] or None
        if not selected_name and (converted_path := find_converted_flow(path)):
            return converted_path, None
        if os.path.isfile(path):  # noqa: PTH113 - It accepts a name of any length.
            return path, selected_name
    return None


def translate_flow_id(database: str, flow_id: str, former_database: str) -> str:
    """Return the identity in `database` of `flow_id` from `former_database`. Only a file path changes."""
    source = find_flow_source(flow_id, former_database)
    return compute_flow_id(source[0], database, source[1]) if source else flow_id


def _get_base_directory(database: str) -> Path:
    return Path(database).parent if Path(database).is_absolute() else Path.cwd()


def read_flow(source: FlowSource, settings: Settings, selected_name: str | None) -> tuple[Canvas, str, Settings]:
    return read_bound_flow(bind_source(source, selected_name), settings)


def read_bound_flow(source: BoundSource, settings: Settings) -> tuple[Canvas, str, Settings]:
    """Return the canvas, the flow's name, and its settings merged with the tools and variables in the export."""
    canvas, path = read_canvas(source.content, settings.limits, source.selected_name), get_source_path(source.origin)
    name = get_flow_name(path) if path and not source.selected_name else canvas.name
    flow_settings = settings.resolve_for_flow(name)
    tools, variables = {**canvas.tools, **flow_settings.tools}, {**canvas.variables, **flow_settings.variables}
    code = {**flow_settings.code, **source.functions}
    return canvas, name, flow_settings.model_copy(update={"tools": tools, "variables": variables, "code": code})


def restore_inline_secrets(canvas: Canvas, env: Environment) -> Canvas:
    if not env.settings.inline_secrets:
        return canvas
    nodes = {
        key: replace(spec, inputs=env.credentials.restore_secrets(spec.inputs)) for key, spec in canvas.nodes.items()
    }
    return replace(canvas, nodes=nodes)


def select_model(model: ModelSource) -> dict[str, Any]:
    """Return the `Environment` field for the `model` argument of `load` and `check`."""
    if isinstance(model, str | None):
        return {"model": model}
    if isinstance(model, type) or not hasattr(model, "ainvoke"):
        raise FlowError(
            f"`model` must be a string of the form PROVIDER:NAME or a chat model, but it is a {type(model).__name__}.",
            "Pass an instance of a LangChain chat model.",
        )
    return {"chat_model": model}


def compile_flow(canvas: Canvas, env: Environment) -> tuple[CompiledFlow, list[Need]]:
    canvas = restore_inline_secrets(canvas, env)
    compiled_flow = compile_canvas(canvas, env)
    node_names = {name for spec in canvas.nodes.values() for name in spec.names}
    if titles := env.replace.keys() - node_names:
        # An agent's name is known only after compiling, and replacing the agent changes which nodes are compiled.
        agents = [node for node in compiled_flow.nodes.values() if isinstance(node, AgentNode) and node.title in titles]
        if agents:
            env.replace = {node.spec.id: env.replace[node.title] for node in agents} | dict(env.replace)
            node_names.update(node.title for node in agents)
            compiled_flow = compile_canvas(canvas, env)
    for node in compiled_flow.nodes.values():
        if isinstance(node, GraphNode) and node.is_replaced:
            cause = "Among the steps, only a worker or a sequential agent can be replaced."
            compiled_flow.report_problem(node.spec.id, "bad-replacement", cause, "Replace its model or tools instead.")
    for name in env.replace:
        if name not in node_names and name.rpartition("/")[0] not in node_names:
            fix = f"Use an id or a label, such as: {', '.join(list(canvas.nodes)[:20])}."
            compiled_flow.problems.append(Problem("unknown-replacement", f"There is no node {name} to replace.", fix))
    try:
        needs = compiled_flow.needs()
    except FlowError as error:
        compiled_flow.problems += error.problems
        needs = []
    compiled_flow.problems = canvas.locate_problems(compiled_flow.problems)
    return compiled_flow, needs


def require_extra(extra: str, module: str) -> None:
    """Raise `FlowError` with installation instructions unless `module`, which `extra` provides, is installed."""
    if not (need := Node.get_extra_requirement(extra, module)).met:
        raise FlowError.from_problems([need.to_problem()])


@dataclass(frozen=True)
class Report:
    """The result of `check`.

    Attributes:
        kind: The kind of flow, or None if the export could not be read.
        problems: The fatal and non-fatal problems.
        needs: The credentials, extras and settings that a real run requires, met or not.
    """

    kind: FlowKind | None
    problems: list[Problem]
    needs: list[Need] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether the flow has no fatal problem. A real run also requires every item of `needs` to be met."""
        return not any(problem.fatal for problem in self.problems)


def check(
    source: FlowSource | SupportsBinding,
    *,
    settings: SettingsSource = None,
    name: str | None = None,
    model: ModelSource = None,
) -> Report:
    """Report every problem and requirement of an export, without running a node.

    Args:
        source: A path, JSON or YAML text, a dict or a `FlowSpec`.
        settings: A `Settings` or the path of a settings file. The default is `./orchestrator.toml`, if it exists.
        name: The name or id of the flow to check in a file that contains several.
        model: `PROVIDER:NAME` or a LangChain chat model that replaces every model of the flow.

    Returns:
        The report. An invalid export or settings file is one of its problems, and raises no exception.
    """
    try:
        bound = bind_source(source, name)
        canvas, _, flow_settings = read_bound_flow(bound, read_settings(settings))
    except FlowError as error:
        return Report(None, error.problems)
    env = Environment(flow_settings, replace=bound.replacements, **select_model(model))
    compiled_flow, needs = compile_flow(canvas, env)
    return Report(canvas.kind, compiled_flow.problems, needs)
