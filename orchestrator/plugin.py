"""The public API for packages that add node types. It imports no heavy library, so `check` stays fast."""

from orchestrator.core.llm.json_schema import object_of
from orchestrator.core.llm.model_call import ask
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import FlowError, Problem, RunError
from orchestrator.core.types.fields import Json, Model, Wired, WiredList
from orchestrator.core.types.messages import Message
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.node import Component
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.chatflow.chains import Answerer
from orchestrator.nodes.models.base import ChatModel
from orchestrator.nodes.models.openai_compatible import Compatible
from orchestrator.nodes.tools.base import Toolkit, ToolNode, refusal

__all__ = [
    "Answerer",
    "ChatModel",
    "Compatible",
    "Component",
    "Context",
    "FlowError",
    "Json",
    "Message",
    "Model",
    "Need",
    "Offer",
    "Problem",
    "RunError",
    "Service",
    "ToolNode",
    "Toolkit",
    "Wired",
    "WiredList",
    "ask",
    "object_of",
    "refusal",
]
