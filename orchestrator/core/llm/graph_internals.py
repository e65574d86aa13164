"""The private names of LangGraph that the project uses. `pyproject.toml` bounds it to tested minor versions."""

from collections import deque
from collections.abc import Iterable
from itertools import count
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph._internal._constants import (
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
)
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.pregel._write import ChannelWrite, ChannelWriteEntry
from langgraph.runtime import Runtime


def add_task_entries(config: RunnableConfig, runtime: Runtime[Any], answers: Iterable[Any]) -> RunnableConfig:
    """Return `config` as that of a graph's task that has `runtime`, and whose interrupts return `answers` in order."""
    remaining = deque(answers)

    def get_answer(consume: bool = False) -> Any:
        return (remaining.popleft() if consume else remaining[0]) if remaining else None

    scratchpad = PregelScratchpad(
        step=0,
        stop=0,
        call_counter=count().__next__,
        interrupt_counter=count().__next__,
        subgraph_counter=count().__next__,
        get_null_resume=get_answer,
        resume=[],
    )
    entries = {CONFIG_KEY_RUNTIME: runtime, CONFIG_KEY_SCRATCHPAD: scratchpad, CONFIG_KEY_SEND: lambda writes: None}
    inherited = {"checkpoint_ns": "", **config["configurable"]}
    if CONFIG_KEY_CHECKPOINTER in inherited:  # A graph that the task calls must not write to the flow's thread.
        entries[CONFIG_KEY_CHECKPOINTER] = None
    return {**config, "configurable": inherited | entries}


def create_reset_writer(*keys: str) -> Runnable[Any, Any]:
    """Return a writer of a compiled vertex that writes None to each of the state `keys`."""
    return ChannelWrite(tuple(ChannelWriteEntry(key, None) for key in keys))


def merge_graph_configs(*configs: RunnableConfig | None) -> RunnableConfig:
    """Return the config with which a graph runs: that of the calling vertex, if any, overridden by `configs`."""
    return ensure_config(*configs)
