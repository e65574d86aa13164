"""The base classes of node types. One class defines a type's name in an export, its inputs and its behaviour."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import ValidationError

from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.environment import SECRET_PLACEHOLDER, Environment
from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.fields import InputModel, Wired
from orchestrator.core.types.node_spec import NodeSpec, Origin
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.registry import NodeRegistry
from orchestrator.nodes.base.stray_inputs import coerce_stray_inputs

if TYPE_CHECKING:
    from orchestrator.core.http.client import HttpClient

type TestLevel = Literal["real", "wire", "scripted"]

registry: NodeRegistry[Node] = NodeRegistry()


@dataclass(frozen=True, slots=True)
class SelectedOutput:
    """The result of a component that selects one output. Nodes connected to its other outputs are not built."""

    output: str
    value: Any


class Node(InputModel):
    """The base class of node types, whose fields are the node's inputs.

    Subclass with `export="typeName"` to register a type.
    """

    origin: ClassVar[Origin] = "flowise"
    unhonoured: ClassVar[Mapping[str, str]] = {}
    """The unsupported inputs that would change the result, each mapped to a description of the actual behaviour."""
    tested: ClassVar[TestLevel] = "scripted"
    """The test level: a real service, a fake server on loopback, or flows with the scripted model."""

    spec: Wired[NodeSpec]
    env: Wired[Environment]

    def __init_subclass__(cls, export: str | Iterable[str] = (), **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in [export] if isinstance(export, str) else export:
            registry.register_node_type(cls.origin, name, cls)

    @property
    def title(self) -> str:
        """The node's display name in events and errors."""
        return self.spec.label

    def problems(self) -> Iterable[Problem]:
        """Validate the inputs beyond their types. Connected inputs are not yet resolved when this method is called.

        Returns:
            The validation errors and warnings. A problem whose `fatal` is true prevents the flow from running.
        """
        return ()

    def get_embedded_components(self) -> Iterable[Component]:
        """Return the components that this node defines in its inputs. See `create_embedded_component`."""
        return ()

    def needs(self) -> Iterable[Need]:
        """List the node's requirements: credentials, extras, modules and settings.

        Returns:
            Every requirement, whether or not it is met. The default is those of the embedded components that the user
                has not replaced.
        """
        return [
            requirement
            for component in self.get_embedded_components()
            if not component.is_replaced
            for requirement in component.needs()
        ]

    @property
    def is_replaced(self) -> bool:
        """Whether a user-supplied object replaces this node."""
        return False

    def get_secret_requirement(self, default_variable: str) -> Need:
        variable = self.env.credentials.resolve_variable_name(default_variable, self.spec) or default_variable
        met = bool(self.env.credentials.read_secret(variable))  # Reading registers the secret for redaction.
        return Need("credential", variable, met, f"Set the environment variable {variable}.")

    @staticmethod
    def get_extra_requirement(extra: str, module: str) -> Need:
        fix = f'Install it from the project\'s folder: pip install ".[{extra}]"'
        return Need("extra", extra, find_spec(module) is not None, fix)

    @staticmethod
    def get_setting_requirement(table: str, key: str, example: str, *, met: bool) -> Need:
        line = " = ".join(json.dumps(text, ensure_ascii=False) for text in (key, example))  # Also valid in TOML.
        fix = f"Add to the settings file: [{table}] {line}"
        return Need("setting", f"{table}.{key}", met, fix, setting=(table, line))

    def require_secret(self, default_variable: str) -> str:
        """Return the API key for the vendor's endpoint.

        Args:
            default_variable: The environment variable to read unless the settings name another one for this node.

        Returns:
            The key, or a placeholder if the key is not set and a recording is being replayed.

        Raises:
            FlowError: The key is not set.
        """
        if value := self.env.credentials.get_secret(default_variable, self.spec):
            return value
        if self.env.replaying:
            return SECRET_PLACEHOLDER
        raise FlowError.from_problems([self.get_secret_requirement(default_variable).to_problem()]).attach_node(
            self.spec.id, self.title
        )

    def read_credential_field(self, default_variable: str) -> str | None:
        """Return a field of the node's credential that is not secret, such as a tenant, and do not mask it."""
        credentials = self.env.credentials
        return credentials.read_variable(
            credentials.resolve_variable_name(default_variable, self.spec) or default_variable
        )

    def get_authored_inputs(self) -> Any:
        """Return the inputs that the flow's author wrote. A URL in them was not chosen by a model or a caller."""
        return self.spec.inputs

    @cached_property
    def http(self) -> HttpClient:
        """The node's HTTP client, which enforces the host access policy."""
        from orchestrator.core.http.host_access import create_http_client

        return create_http_client(self.env, self.get_authored_inputs())

    def create_embedded_component(self, type_: str, inputs: Mapping[str, Any], role: str = "") -> Component:
        """Create a component of type `type_` that this node defines in its inputs instead of through an edge.

        A model has no `role` and shares this node's id and label. Any other component is identified as `id/role`.
        """
        credential = str(inputs.get("FLOWISE_CREDENTIAL_ID") or inputs.get("credential") or "")
        spec = replace(self.spec, type=type_, inputs=inputs, origin="flowise", credential=credential)
        node = create_node(
            replace(spec, id=f"{spec.id}/{role}", label=f"{spec.label}/{role}") if role else spec, self.env
        )
        if not isinstance(node, Component):
            raise FlowError(f"Node type {type_!r} cannot be embedded in another node.").attach_node(*self.spec.names)
        return node


class Component(Node):
    """A node that is built into an object, which the nodes downstream receive as an input."""

    deferred_inputs: ClassVar[frozenset[str]] = frozenset({"promptValues", "functionInputVariables"})
    """The inputs whose placeholders the node resolves on each use, so that its instance can be built once."""
    optional_references: ClassVar[frozenset[str]] = frozenset()
    """The inputs that may refer to a deleted node, because Flowise also runs such a flow."""

    @property
    def per_run(self) -> bool:
        """Whether `build` is executed and reported as a step of every run, instead of once with its result cached."""
        return False

    @property
    def stand_in(self) -> str | None:
        """A short description of the service that a dry run stubs, or None if the node uses no external service."""
        return None

    @property
    def is_replaced(self) -> bool:
        return self.get_replacement() is not None

    def get_replacement(self) -> Any | None:
        """Return the user's object that is this node's instance, if there is one."""
        return self.env.get_replacement(self.spec)

    def get_unused_inputs(self) -> Iterable[str]:
        """Return the connected inputs whose source nodes a run need not build, such as a vector store's loaders."""
        return ()

    def list_local_files(self) -> Iterable[Path]:
        """Return the local files whose content the instance caches. The instance is rebuilt when they change."""
        return ()

    async def build(self, ctx: Context) -> Any:
        """Build the instance that downstream nodes receive as an input.

        Args:
            ctx: The context of the run that requires the instance.

        Returns:
            The instance, which by default is the node itself.
        """
        return self

    async def build_stub(self, ctx: Context) -> Any:
        return await self.build(ctx)

    async def create_instance(self, ctx: Context) -> Any:
        """Return the user's replacement if there is one, the stub in a dry run, and otherwise the result of `build`."""
        if self.is_replaced:
            return self.get_replacement()
        return await self.env.policy.call_service(
            lambda: self.build(ctx), stub=lambda: self.build_stub(ctx) if self.stand_in else self.build(ctx)
        )


def get_node_type(origin: Origin, name: str) -> type[Node]:
    """Return the class of the node type `name`, or `Node`, which has no capabilities, if the type is unknown."""
    try:
        return registry.find_node_type(origin, name)
    except FlowError:
        return Node


def create_node(spec: NodeSpec, env: Environment, inputs: Mapping[str, Any] | None = None) -> Node:
    """Create the node that `spec` describes. If `inputs` is not None, it replaces `spec.inputs`."""
    try:
        node_type = registry.find_node_type(spec.origin, spec.type)
        fields = {**(spec.inputs if inputs is None else inputs), "spec": spec, "env": env}
        try:
            return node_type.model_validate(fields)
        except ValidationError as error:
            if spec.origin == "flowise" and (coerced := coerce_stray_inputs(error, spec.inputs)):
                with suppress(ValidationError):
                    return node_type.model_validate(fields | coerced | {"spec": replace(spec, coerced=coerced)})
            raise
    except ValidationError as error:
        raise FlowError.from_problems(_convert_validation_error(error)).attach_node(*spec.names) from None
    except FlowError as error:
        raise error.attach_node(*spec.names) from None


def validate_node(node: Node) -> Iterator[Problem]:
    """Yield every problem of `node`, with the node's id and title attached."""
    for problem in node.problems():
        yield problem.with_node(node.spec.id, node.title)
    for name, value in node.spec.coerced.items():
        outcome = "its default is used" if value is None else f"it is read as {value[:80]}"
        cause = f"The input {name} has a value of the wrong type, so {outcome}."
        yield Problem("bad-input", cause, "Correct it in the flow.", node.spec.id, node.title, False)
    for name, fallback in node.unhonoured.items():
        if node.spec.inputs.get(name):
            yield Problem("unhonoured", f"The input {name} has no effect.", fallback, node.spec.id, node.title, False)


def _convert_validation_error(error: ValidationError) -> Iterator[Problem]:
    for detail in error.errors():
        name = ".".join(map(str, detail["loc"]))
        if detail["type"] == "missing":
            yield Problem("missing-input", f"The input {name} is empty.", "Fill it in or connect it.")
        else:
            reason = detail["msg"].removeprefix("Value error, ")
            yield Problem("bad-input", f"The input {name} is invalid: {reason}.", "Correct it in the flow.")
