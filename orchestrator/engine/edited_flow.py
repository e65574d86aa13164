"""Compilation of the variant of a flow that a run with `Request.edits` executes."""

from orchestrator.compilers.factory import compile_canvas
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.model.edits import Edits, apply_edits
from orchestrator.core.types.errors import FlowError


def compile_edited_flow(compiled_flow: CompiledFlow, edits: Edits) -> CompiledFlow:
    """Return `compiled_flow` with `edits` applied, or raise a `FlowError` that lists the fatal problems."""
    if not edits:
        return compiled_flow
    edited_flow = compile_canvas(apply_edits(compiled_flow.canvas, edits), compiled_flow.env)
    if fatal_problems := [problem for problem in edited_flow.problems if problem.fatal]:
        raise FlowError.from_problems(fatal_problems)
    return edited_flow
