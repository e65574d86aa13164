"""Select the compiler for a canvas. Each compiler is imported only when a flow needs it."""

from pkgutil import resolve_name

from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.model.connection_check import report_missing_connections
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.types.node_spec import FlowKind

_COMPILERS: dict[FlowKind, str] = {
    "chain": "classic.chain:ChainFlow",
    "team": "classic.team:TeamFlow",
    "sequential": "classic.sequential:SequentialFlow",
    "agentflow": "workflow.agentflow:AgentflowWorkflow",
    "workflow": "workflow.fastgpt:FastGPTWorkflow",
}


def compile_canvas(canvas: Canvas, env: Environment) -> CompiledFlow:
    compiler: type[CompiledFlow] = resolve_name(f"{__package__}.{_COMPILERS[canvas.kind]}")
    flow = compiler(canvas, env)
    report_missing_connections(flow)
    return flow
