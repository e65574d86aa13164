"""The state keys of a flow's graph, and the functions that read them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NotRequired, TypedDict

from langchain_core.messages import AnyMessage, BaseMessage
from langgraph.channels import BinaryOperatorAggregate
from langgraph.graph import add_messages

from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.core.types.graph_messages import find_question, get_author_node

type Values = Mapping[str, Any]
SESSION_STATE_KEY = "session_state"
"""The key of `response_metadata` under which a graph without a thread of its own passes session state on."""


def merge_entries(current: dict[str, Any], update: dict[str, Any] | None) -> dict[str, Any]:
    """Return `current` with the entries of `update`. None removes all entries."""
    return {} if update is None else current | update


def _replace_value(current: Any, update: Any) -> Any:
    """Return `update`. Unlike a key without a reducer, this accepts writes from concurrent vertices."""
    return update


class FlowInput(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]
    state: NotRequired[Annotated[dict[str, Any], merge_entries]]


class TeamOutput(FlowInput):
    next: str | list[str]


class StepRecord(TypedDict):
    """The latest execution of one vertex."""

    step: int
    """The superstep, counted from 1 in each run. LangGraph's own counter also counts state updates and forks."""
    goto: list[str]
    update: dict[str, Any]


class PrivateValues(TypedDict):
    """The keys that checkpoints contain, but that no output shows. No vertex name starts with an underscore."""

    _steps: Annotated[dict[str, StepRecord], merge_entries]
    """By vertex name. Each input empties it."""
    _run: Annotated[dict[str, Any], merge_entries]
    """The id of the run's `question`, and the `state` before the latest update. Each input empties it."""
    _state: Annotated[dict[str, Any], merge_entries]
    """`state` as the vertices wrote it. An entry that differs in `state` was assigned by the caller."""
    _session: Annotated[dict[str, Any], _replace_value]
    """`Run.session_state`."""


def create_messages_channel(ranks: Mapping[str, int]) -> BinaryOperatorAggregate[Any]:
    """Return an `add_messages` channel that orders concurrent writes by the `ranks` of their nodes, not by name."""

    def get_rank(write: Any) -> int:
        messages = write if isinstance(write, list) else ()
        nodes = (get_author_node(message) for message in messages if isinstance(message, BaseMessage))
        return next((ranks[node] for node in nodes if node in ranks), len(ranks))

    class RankedMessages(BinaryOperatorAggregate[Any]):
        def update(self, values: Sequence[Any]) -> bool:
            return super().update(sorted(values, key=get_rank))

    channel = RankedMessages(list[AnyMessage], add_messages)
    channel.key = "messages"
    return channel


def find_changes(entries: Values, previous: Values) -> dict[str, Any]:
    """Return the `entries` that `previous` lacks or has with another value."""
    return {key: value for key, value in entries.items() if key not in previous or previous[key] != value}


def get_state_edits(values: Values) -> dict[str, Any]:
    """Return the entries of `state` that the caller has assigned since a vertex last ran."""
    return find_changes(values.get("state", {}), values.get("_state", {}))


def get_session_state(flow: CompiledFlow, values: Values) -> dict[str, Any]:
    """Return the session state with which a run starts from `values`."""
    session_state = values.get("_session")
    if not session_state:
        carried = (message.response_metadata.get(SESSION_STATE_KEY, {}) for message in reversed(values["messages"]))
        session_state = next((states[flow.version] for states in carried if flow.version in states), {})
    edits = get_state_edits(values)
    return flow.write_state(session_state, edits) if edits else dict(session_state)


def split_messages(values: Values, question_id: str | None = None) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """Return the messages before the current run's question, and the remaining ones."""
    messages = values.get("messages", [])
    index = find_question(messages, values.get("_run", {}).get("question", question_id)) or 0
    return messages[:index], messages[index:]
