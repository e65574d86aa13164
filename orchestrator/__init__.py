"""Run Flowise and FastGPT exports, unchanged, on LangGraph."""

from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.core.config.limits import Limits
from orchestrator.core.config.settings import Settings
from orchestrator.core.types.errors import FlowError, LimitError, OrchestratorError, Problem, RunError, StorageError
from orchestrator.core.types.events import (
    Custom,
    Done,
    EdgeResolved,
    Event,
    Failed,
    ModelCallEnded,
    Paused,
    Routed,
    SourcesRetrieved,
    StateChanged,
    StepEnded,
    StepStarted,
    Thought,
    Token,
    ToolCalled,
    ToolReturned,
)
from orchestrator.core.types.messages import ToolCall
from orchestrator.core.types.pause import FormField, Pending
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import ModelCall, Result, Source, Step, ToolUse, Usage
from orchestrator.engine.flow import Flow, load
from orchestrator.engine.loader import Report, check
from orchestrator.engine.options import CallOptions, ResumeOptions, RunOptions

if TYPE_CHECKING:
    from orchestrator.engine.authoring.builders import AgentSpec, BranchSpec, create_pipeline, create_team
    from orchestrator.engine.authoring.flow_spec import FlowSpec
    from orchestrator.engine.authoring.spec_node import SpecConnection, SpecNode
    from orchestrator.engine.sessions import Sessions, SessionSummary, StoredSession
    from orchestrator.storage.sessions import StoredTurn
else:
    _LAZY_EXPORTS = {
        "authoring.builders": ("AgentSpec", "BranchSpec", "create_pipeline", "create_team"),
        "authoring.flow_spec": ("FlowSpec",),
        "authoring.spec_node": ("SpecConnection", "SpecNode"),
        "sessions": ("Sessions", "SessionSummary", "StoredSession", "StoredTurn"),
    }

    def __getattr__(name: str) -> object:
        """Import `name` on first use, because `check` must not load the storage layer or the YAML editor."""
        for module, names in _LAZY_EXPORTS.items():
            if name in names:
                return getattr(import_module(f"orchestrator.engine.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "AgentSpec",
    "BranchSpec",
    "CallOptions",
    "Custom",
    "Done",
    "EdgeResolved",
    "Event",
    "Failed",
    "Flow",
    "FlowError",
    "FlowSpec",
    "FormField",
    "LimitError",
    "Limits",
    "ModelCall",
    "ModelCallEnded",
    "Need",
    "OrchestratorError",
    "Paused",
    "Pending",
    "Problem",
    "Report",
    "Result",
    "ResumeOptions",
    "Routed",
    "RunError",
    "RunOptions",
    "SessionSummary",
    "Sessions",
    "Settings",
    "Source",
    "SourcesRetrieved",
    "SpecConnection",
    "SpecNode",
    "StateChanged",
    "Step",
    "StepEnded",
    "StepStarted",
    "StorageError",
    "StoredSession",
    "StoredTurn",
    "Thought",
    "Token",
    "ToolCall",
    "ToolCalled",
    "ToolReturned",
    "ToolUse",
    "Usage",
    "check",
    "create_pipeline",
    "create_team",
    "load",
]
