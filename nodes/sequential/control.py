"""The State, Start, End and Loop nodes of a sequential flow."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import AliasChoices, Field

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.fields import InputModel, Json, Model, Wired, WiredList
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.graph_node import GraphNode, StepInput, StepOutput
from orchestrator.nodes.base.node import Component
from orchestrator.nodes.base.scripts import get_code_requirements, run_code
from orchestrator.nodes.components.memory import Memory
from orchestrator.nodes.components.moderation import Moderation, enforce_moderation

# The author's object expression comes first, so that an error's line number is the author's own.
_REDUCER_SCRIPT = """const channels = (%s
);
const state = {};
for (const [key, channel] of Object.entries(channels)) {
    if (key === "messages") continue;
    const reduce = channel?.value ?? channel?.reducer;
    state[key] = key in $current ? $current[key] : channel?.default?.();
    for (const update of $updates.filter((update) => key in update)) {
        state[key] = reduce && state[key] !== undefined ? reduce(state[key], update[key]) : update[key];
    }
}
return state;"""


class StateRow(InputModel):
    key: str = Field("", validation_alias=AliasChoices("key", "Key"))
    """The name of the state key."""
    type: str = Field("Replace", validation_alias=AliasChoices("type", "Operation"), examples=["Replace", "Append"])
    """Whether an update replaces the value or is appended to it."""
    default_value: Any = Field("", validation_alias=AliasChoices("defaultValue", "Default Value"))
    """The initial value, which for `Append` is a list."""

    def get_initial_value(self) -> Any:
        return try_parse_json_container(self.default_value or []) if self.type == "Append" else self.default_value

    def reduce_value(self, old: Any, new: Any) -> Any:
        if self.type == "Append":
            return [*_to_list(old), *_to_list(new)]
        return old if new is None else new


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class SequentialState(Component, export="seqState"):
    """Declares the state of a sequential flow and how updates are merged."""

    selected_state_tab: str = Field("stateMemoryUI", examples=["stateMemoryUI", "stateMemoryCode"])
    """The input that declares the state."""
    table: Json[list[StateRow]] = Field([], alias="stateMemoryUI")
    """The keys of the state."""
    state_memory_code: str = ""
    """A JavaScript object with `value` and `default` functions by key, if `selectedStateTab` selects it."""
    state_memory: Any = None
    """Legacy: the name of the default tab, or in the oldest exports and in overrides more rows."""

    @property
    def code(self) -> str:
        return self.state_memory_code.strip().rstrip(";") if self.selected_state_tab == "stateMemoryCode" else ""

    def get_rows(self) -> dict[str, StateRow]:
        extra_rows = try_parse_json_container(self.state_memory)
        rows = [*self.table, *map(StateRow.model_validate, extra_rows if isinstance(extra_rows, list) else [])]
        return {row.key: row for row in rows if row.key and row.key != "messages"}

    def problems(self) -> Iterable[Problem]:
        for key, row in self.get_rows().items():
            if not self.code and row.type == "Append" and not isinstance(row.get_initial_value(), list):
                yield Problem(
                    "bad-input",
                    f"The default value of state key {key!r} is not a list.",
                    'Write it as JSON, such as ["first"].',
                )

    def needs(self) -> Iterable[Need]:
        return get_code_requirements(self, self.code)

    async def reduce_updates(
        self, ctx: Context, state: dict[str, Any], updates: Sequence[dict[str, Any]]
    ) -> dict[str, Any]:
        """Return `state` with `updates` applied and defaults for missing keys. Undeclared keys are dropped."""
        if self.code:
            return dict(await run_code(ctx, self, _REDUCER_SCRIPT % self.code, {"current": state, "updates": updates}))
        reduced = {}
        for key, row in self.get_rows().items():
            reduced[key] = state[key] if key in state else row.get_initial_value()
            for update in updates:
                if key in update:
                    reduced[key] = row.reduce_value(reduced[key], update[key])
        return reduced


class SequentialStart(GraphNode, export="seqStart"):
    """Starts a sequential flow, and provides its model, memory and state."""

    optional_references = frozenset({"state"})

    model: Model
    """The default chat model of the steps."""
    agent_memory: Wired[Memory | None] = None
    """The memory node, which gives the steps the session's earlier turns."""
    state: Wired[SequentialState | None] = None
    """The node that declares the state."""
    input_moderation: WiredList[Moderation] = []
    """The moderation nodes that check the question first."""

    async def run_step(self, ctx: Context, step_input: StepInput) -> StepOutput:
        ctx.step.listed = False
        await enforce_moderation(ctx, self.input_moderation)
        return StepOutput()


class SequentialEnd(Component, export="seqEnd"):
    """Ends a branch."""


class SequentialLoop(Component, export="seqLoop"):
    """Goes back to an earlier step."""

    loop_to_name: str
    """The name of the step that runs again."""
