"""The base class of FastGPT nodes, which resolves inputs, appends to the answer and handles errors."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

from orchestrator.core.types.errors import RunError
from orchestrator.core.types.fields import Wired
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.core.types.result import Step
from orchestrator.nodes.base.answer_buffer import AnswerSegment
from orchestrator.nodes.base.workflow_node import CATCH_HANDLE, WorkflowContext, WorkflowNode
from orchestrator.nodes.base.workflow_state import NodeResult, Values
from orchestrator.nodes.fastgpt.conversion import UNDEFINED, coerce_value
from orchestrator.nodes.fastgpt.definition import FastGPTNodeSpec, InputPort
from orchestrator.nodes.fastgpt.flow_inputs import FlowInputs
from orchestrator.nodes.fastgpt.references import ReferenceResolver

DEFAULT_HANDLE = ""
"""The handle that a node follows when it succeeds."""
ALL_OUTPUTS = ""
_CHILD_ANSWER_PREFIX = "told:"


class FastGPTNode(WorkflowNode):
    origin = "fastgpt"
    raw_inputs: ClassVar[frozenset[str]] = frozenset()
    """The input keys that `resolve_inputs` omits because the node resolves them itself."""
    tool_output_key: ClassVar[str] = ""
    """The key of the output that the model receives when the node runs in a tool chain."""
    persisted_output_key: ClassVar[str] = ""
    """The key of the output that the session stores for the node's next turn."""
    response_fields: ClassVar[Mapping[str, str]] = {}
    """The node's fields in `responseData`, each mapped to an output key or to `ALL_OUTPUTS`."""

    spec: Wired[FastGPTNodeSpec]

    @cached_property
    def _partitioned_inputs(self) -> tuple[Values, list[InputPort]]:
        """The values of the constant inputs, and the ports that must be resolved on each execution."""
        constants, dynamic_ports = {}, []
        for port in (port for port in self.spec.ports.values() if port.key not in self.raw_inputs):
            is_template = isinstance(port.value, str) and "{{" in port.value
            if is_template or port.tool_description is not None or (port.is_reference and isinstance(port.value, list)):
                dynamic_ports.append(port)
            elif port.value is not UNDEFINED:
                constants[port.key] = coerce_value(port.value, port.value_type)
        return constants, dynamic_ports

    def create_resolver(self, visit: WorkflowContext) -> ReferenceResolver:
        return ReferenceResolver(self.spec.definition, visit.scope, visit.get_inputs(FlowInputs))

    def resolve_inputs(self, visit: WorkflowContext, resolver: ReferenceResolver | None = None) -> Values:
        """Return the resolved and coerced inputs, omitting those that are undefined."""
        constants, dynamic_ports = self._partitioned_inputs
        values = dict(constants)
        if dynamic_ports:
            resolver = resolver or self.create_resolver(visit)
            for port in dynamic_ports:
                if (value := resolver.resolve_port(self.spec.id, port)) is not UNDEFINED:
                    values[port.key] = value
        return values

    @cached_property
    def custom_input_keys(self) -> list[str]:
        """The keys of the inputs that the flow's author added."""
        return [key for key, port in self.spec.ports.items() if port.is_custom and not key.startswith("system_")]

    def select_custom_inputs(self, inputs: Values) -> Values:
        return {key: inputs[key] for key in self.custom_input_keys if key in inputs}

    def can_receive_passwords(self) -> bool:
        return any(port.mode == "password" for port in self.spec.ports.values())

    def uses_files(self) -> bool:
        """Return whether the node reads files, in which case the session must store its uploads."""
        return bool(self.spec.inputs.get("fileUrlList"))

    def get_history_turn_limit(self) -> int | None:
        """Return the number of earlier turns that the node reads, or None if it may read all of them."""
        port = self.spec.ports.get("history")
        if port is None or port.is_custom:
            return 0
        limit = None if port.is_reference else port.value
        return int(limit) if isinstance(limit, int | float) and limit >= 0 else None

    def get_tool_output(self, outputs: Values) -> Any:
        return outputs.get(self.tool_output_key, UNDEFINED)

    @classmethod
    def build_response_fields(cls, step: Step) -> Values:
        """Return the `responseData` fields of `step`, which may be stored or belong to a child flow."""
        outputs = step.output or {}
        return {
            name: outputs.get(key, outputs)
            for name, key in cls.response_fields.items()
            if key == ALL_OUTPUTS or key in outputs
        }

    def get_authored_inputs(self) -> Any:
        return self.spec.definition.origins

    def handle_error(self, visit: WorkflowContext, cause: str) -> NodeResult | None:
        return (
            NodeResult({"system_error_text": cause, "error": cause}, [CATCH_HANDLE])
            if self.spec.catches_errors
            else None
        )

    def recover_from_error(self, visit: WorkflowContext, error: RunError, **outputs: Any) -> NodeResult:
        """Handle the `error` of a failed request or script.

        In an export that predates the catch handle, the flow continues and can read the `error` output.
        """
        if self.spec.catches_errors is False:
            raise error
        cause = visit.step.error = visit.wrap_error(error).problems[0].cause
        if not self.spec.catches_errors:
            visit.run.add_notice(f'"{self.title}" ({self.spec.id}) failed, and the flow continued: {cause}')
        return NodeResult(
            {"system_error_text": cause, "error": cause, **outputs},
            [CATCH_HANDLE if self.spec.catches_errors else DEFAULT_HANDLE],
        )

    @contextmanager
    def open_answer_segment(
        self, visit: WorkflowContext, index: int = 0, separator: str = ""
    ) -> Iterator[AnswerSegment]:
        """Open an answer segment. In a child flow with streaming disabled, only the caller receives its text."""
        silenced_by, key = visit.get_inputs(FlowInputs).silenced_by, f"{visit.key}/{index}"
        with visit.runtime.answer_buffer.open_segment(
            visit.event_source, key, separator, is_streamed=not silenced_by
        ) as segment:
            yield segment
        if silenced_by is not None and segment.pieces and _CHILD_ANSWER_PREFIX + key not in visit.run.journal.entries:
            visit.run.journal.set_entry(
                _CHILD_ANSWER_PREFIX + key, [time.time(), silenced_by, separator, "".join(segment.pieces)]
            )


def collect_child_answer(visit: WorkflowContext, silenced_by: str) -> str:
    """Return the answer text of the child flow that `visit` ran."""
    prefix = f"{_CHILD_ANSWER_PREFIX}{visit.key}["
    entries = sorted(entry for key, entry in visit.run.journal.entries.items() if key.startswith(prefix))
    segments = [(separator, text) for _, caller_key, separator, text in entries if caller_key == silenced_by]
    return "".join(separator + text if index else text for index, (separator, text) in enumerate(segments))


def to_indented_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is UNDEFINED else to_json_text(value, 2)
