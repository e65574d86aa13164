"""Find the placeholders of a Flowise canvas that name nothing, and therefore stay in the text."""

import re
from collections.abc import Iterator
from functools import cached_property

from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.core.templating.classic_inputs import is_code_input, is_prompt_input
from orchestrator.core.templating.placeholders import is_node_reference, iter_placeholder_names
from orchestrator.core.types.javascript_values import to_text, try_parse_json_container
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.nodes.base.node import Component

_NAME = re.compile(r"(?P<root>[$\w-]+)(?:\.(?P<key>[\w -]+))?(?:\.(?P<subkey>[\w -]+))?(?:[.\[].*)?")
_REQUEST_NAMES = frozenset({"question", "chat_history", "file_attachment"})
_AGENTFLOW_NAMES = _REQUEST_NAMES | {"runtime_messages_length", "loop_count", "current_date_time"}
_FLOW_KEYS = frozenset({"input", "sessionId", "chatId", "chatflowId", "chatflowid", "apiMessageId", "chatHistory"})
_CHECK_SPELLING = "Correct the name, or remove the braces."


def report_unknown_placeholders(flow: CompiledFlow) -> None:
    """Add a warning to `flow` for each distinct placeholder of a node that no run can fill."""
    checker = _AgentflowChecker(flow) if flow.canvas.kind == "agentflow" else _ClassicChecker(flow)
    for spec in (node.spec for node in flow.nodes.values()):
        for input_name, value in spec.inputs.items():
            for name in dict.fromkeys(iter_placeholder_names(value)):
                match = _NAME.fullmatch(name.replace("\\", ""))
                if match and (fix := checker.find_fix(spec, input_name, match)):
                    cause = f"The placeholder {{{{{name}}}}} in its input {input_name} has no value."
                    flow.report_problem(spec.id, "unknown-variable", cause, fix, fatal=False)


class _Checker:
    def __init__(self, flow: CompiledFlow) -> None:
        self._flow = flow

    def _find_global_fix(self, name: re.Match[str], *, has_state: bool) -> str | None:
        key = name["key"]
        if name["root"] == "$vars":
            is_defined = key in self._flow.env.settings.variables
            return None if is_defined else f"Define {key} under [variables] in the settings file, or send it in `vars`."
        return None if key in _FLOW_KEYS or (has_state and key == "state") else _CHECK_SPELLING


class _ClassicChecker(_Checker):
    def find_fix(self, spec: NodeSpec, input_name: str, name: re.Match[str]) -> str | None:
        """Return how to correct the placeholder `name`, or None if it has a value or is literal text."""
        node, root = self._flow.nodes[spec.id], name["root"]
        is_deferred = isinstance(node, Component) and input_name in node.deferred_inputs
        if root in ("$vars", "$flow"):
            return self._find_global_fix(name, has_state=is_deferred)
        is_known = name[0] in _REQUEST_NAMES or is_node_reference(f"{{{{{name[0]}}}}}")
        if is_deferred or input_name in spec.templated:
            return None if is_known or root in self._flow.canvas.nodes else _CHECK_SPELLING
        # Any other name in double braces is an escaped literal.
        if is_known and is_prompt_input(input_name) and not is_node_reference(spec.inputs[input_name]):
            return "Write {name} in the prompt, and give this placeholder as its value under Format Prompt Values."
        return None


class _AgentflowChecker(_Checker):
    def find_fix(self, spec: NodeSpec, input_name: str, name: re.Match[str]) -> str | None:
        """Return how to correct the placeholder `name`, or None if it has a value or is literal text."""
        if is_code_input(input_name):
            return "Read it as $vars.name, or pass it as an input variable." if name["root"] == "$vars" else None
        match name["root"], name["key"]:
            case "$flow", "state":
                is_declared = not name["subkey"] or name["subkey"] in self._state_keys
                return None if is_declared else "Add the key to the Start node's Flow State."
            case "$flow", "runtimeChatHistoryLength":
                return None
            case "$vars" | "$flow", _:
                return self._find_global_fix(name, has_state=True)
            case "$form", key:
                return None if not key or key in self._form_keys else "Add the field to the Start node's form."
            case "$webhook", _:
                specs = self._flow.canvas.nodes.values()
                has_trigger = any(other.inputs.get("startInputType") == "webhookTrigger" for other in specs)
                return None if has_trigger else "Set the Start node's Input Type to webhook."
            case "$iteration", _:
                return None if spec.parent else "Use it only in a node inside an Iteration."
            case "output", _:
                return None if input_name.endswith("UpdateState") else "Use it only in Update Flow State."
            case root, key if source := self._flow.canvas.nodes.get(root):
                if spec.parent and not source.parent:
                    return "A node inside an Iteration cannot read an outer node. Pass the value through the state."
                return None if key in (None, "output") else f"Write {root}.output.{key}."
        return None if name[0] in _AGENTFLOW_NAMES else _CHECK_SPELLING

    def _iter_row_values(self, input_suffix: str, column: str) -> Iterator[str]:
        for spec in self._flow.canvas.nodes.values():
            for input_name, value in spec.inputs.items():
                if input_name.endswith(input_suffix) and isinstance(rows := try_parse_json_container(value), list):
                    yield from (to_text(row.get(column)) for row in rows if isinstance(row, dict))

    @cached_property
    def _form_keys(self) -> set[str]:
        return set(self._iter_row_values("formInputTypes", "name"))

    @cached_property
    def _state_keys(self) -> set[str]:
        """The keys of the state tables, and the words in code, which can assign any key."""
        inputs = (item for spec in self._flow.canvas.nodes.values() for item in spec.inputs.items())
        code = to_text([[value for name, value in inputs if is_code_input(name)], self._flow.env.settings.tools])
        return {*self._iter_row_values("State", "key"), *re.findall(r"\w+", code)}
