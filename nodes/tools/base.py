"""Base classes and helpers for the nodes that build tools."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

from orchestrator.core.http.blocked_address import is_blocked_address
from orchestrator.core.llm.json_schema import object_of
from orchestrator.core.llm.toolset import create_tool, to_langchain_tool
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating.schema_dialects import normalize_schema
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.fields import flatten_list
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.node import Component

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool


type ToolHandler = Callable[[Context, dict[str, Any]], Awaitable[Any]]


class ToolSource(Component):
    repeatable: ClassVar[bool] = False
    """Whether a call has no side effects, so that it is safe to repeat after a crash."""

    return_direct: bool = False
    """Whether the tool's result is the agent's answer, without another model call."""

    @property
    def runs_in_replay(self) -> bool:
        """Whether a replay runs the tool instead of using its recorded result."""
        return self.stand_in is None

    def build_tool(self, offer: Offer, handler: ToolHandler) -> BaseTool:
        options = {"return_direct": self.return_direct, "repeatable": self.repeatable, "local": self.runs_in_replay}
        return create_tool(offer.name, offer.description, normalize_schema(offer.parameters), handler, **options)

    def adapt_tool(self, value: Any) -> BaseTool:
        """Convert the user's tool or callable `value` to a tool that honours this node's Return Direct input."""
        tool = to_langchain_tool(value)
        return tool.model_copy(update={"return_direct": True}) if self.return_direct else tool

    async def create_instance(self, ctx: Context) -> Any:
        value = await super().create_instance(ctx)
        if not self.is_replaced:
            return value
        return (
            list(map(self.adapt_tool, flatten_list(value)))
            if isinstance(value, list | tuple)
            else self.adapt_tool(value)
        )

    async def get_stub_output(self, *_: object) -> str:
        return f"[Dry run: a stand-in for {self.stand_in}.]"


class ToolNode(ToolSource):
    """A node that builds one tool."""

    @abstractmethod
    def offer(self) -> Offer:
        """Return the tool definition: the name, description and parameter schema that the model receives."""

    @abstractmethod
    async def call(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        """Run the tool.

        Args:
            ctx: The context of the current step.
            arguments: The arguments that the model supplied.

        Returns:
            Text, JSON-serializable data or a `ToolOutput`.

        Raises:
            Exception: The result of `refusal`, to let the model retry with other arguments.
        """

    async def build(self, ctx: Context) -> BaseTool:
        return self.build_tool(self.offer(), self.call)

    async def build_stub(self, ctx: Context) -> BaseTool:
        return self.build_tool(self.offer(), self.get_stub_output)


class Toolkit(ToolSource):
    """A node that builds several tools, whose definitions may come from a remote service."""

    @abstractmethod
    def selected(self) -> Sequence[str]:
        """Return the tool names that the flow specifies, without contacting a service."""

    @abstractmethod
    async def offers(self, ctx: Context) -> Iterable[Offer]:
        """Return the tool definitions, fetching them if necessary.

        Args:
            ctx: The context of the current step.
        """

    @abstractmethod
    async def call(self, name: str, ctx: Context, arguments: dict[str, Any]) -> Any:
        """Run one of the tools.

        Args:
            name: The name in the tool's definition.
            ctx: The context of the current step.
            arguments: The arguments that the model supplied.

        Returns:
            Text, JSON-serializable data or a `ToolOutput`.

        Raises:
            Exception: The result of `refusal`, to let the model retry with other arguments.
        """

    async def build(self, ctx: Context) -> list[BaseTool]:
        async def list_definitions() -> list[Offer]:
            return list(await self.offers(ctx))

        offers = await self.env.call_external(
            "tools", list_definitions, of=self.spec.id, selected=list(self.selected())
        )
        return [self.build_tool(offer, partial(self.call, offer.name)) for offer in offers]

    async def build_stub(self, ctx: Context) -> list[BaseTool]:
        offers = (Offer(name, "A stand-in.", object_of({})) for name in self.selected() or [self.spec.id])
        return [self.build_tool(offer, self.get_stub_output) for offer in offers]


def refusal(cause: str) -> Exception:
    """Create a tool error that the model receives regardless of `on_tool_error`.

    Args:
        cause: The message for the model, which may then retry with other arguments.

    Returns:
        The exception to raise from `call`.
    """
    from langchain_core.tools import ToolException

    return ToolException(cause)


@contextmanager
def report_errors_to_model() -> Iterator[None]:
    """Convert a `RunError` to a tool error, because the model's arguments may have caused it.

    A blocked private address still fails the run.
    """
    try:
        yield
    except RunError as error:
        if is_blocked_address(error.problems[0].code):
            raise
        raise refusal(error.problems[0].cause) from error


def encode_path_segment(value: Any) -> str:
    """Percent-encode `value` as a single URL path segment, rejecting values that would traverse the path."""
    if (text := to_text(value)) in ("", ".", ".."):
        raise refusal(f"{text!r} cannot be part of the path.")
    return quote(text, safe="")
