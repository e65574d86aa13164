"""Resolution of Agentflow `{{name}}` placeholders in text, URLs and JSON."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from orchestrator.core.templating.placeholders import (
    UNKNOWN,
    build_flow_variables,
    collect_texts,
    fill_placeholders,
    iter_placeholder_names,
    resolve_placeholders,
)
from orchestrator.core.templating.quoting import fill_json, fill_trusted, fill_url, is_url_template
from orchestrator.core.types.javascript_values import get_by_path, to_text, try_parse_json_container
from orchestrator.core.types.messages import format_transcript
from orchestrator.nodes.agentflow.execution_history import UpstreamState, get_output_content
from orchestrator.nodes.agentflow.rich_text import to_markdown

_JSON_START = re.compile(r"\s*(?:\[|\{(?!\{))")
_OUTPUT_PLACEHOLDER = re.compile(r"\{\{\s*(?P<node>[\w\\-]+\.)?output(?:[.\[][^{}]*)?\s*\}\}")


@dataclass(frozen=True, slots=True)
class VariableResolver:
    upstream: UpstreamState
    output: Any = UNKNOWN
    """The value of `{{output}}`, which is available only in the node's state update."""
    start_output: Mapping[str, Any] | None = None
    """The Start node's output, while that node is running."""

    def resolve_text(self, template: str) -> str:
        template = to_markdown(template)
        if "{{" not in template:
            return template
        text, attachment = fill_placeholders(template, self), self.upstream.history.run.request.attachment
        return f"{attachment}\n\n{text}" if attachment and "question" in iter_placeholder_names(template) else text

    def resolve_value(self, template: Any) -> Any:
        """Resolve `template` as text, but preserve the type if it is exactly `{{output}}` or `{{id.output.path}}`."""
        if not isinstance(template, str):
            return template
        if not (placeholder := _OUTPUT_PLACEHOLDER.fullmatch(to_markdown(template))):
            return self.resolve_text(template)
        resolved = resolve_placeholders(placeholder[0], self)
        # Scripts call `JSON.parse` on another node's object, so it must be serialized.
        return to_text(resolved) if placeholder["node"] and isinstance(resolved, dict | list) else resolved

    def resolve_url(self, template: str) -> str:
        return fill_url(self._fill_trusted(to_markdown(template)), self)

    def _fill_trusted(self, template: str) -> str:
        """Insert the values that the flow's author or the operator wrote, which may contain the syntax of a URL."""
        if "{{" not in template:
            return template
        history = self.upstream.history
        return fill_trusted(
            template, self, {*history.authored_texts, *collect_texts(history.run.env.resolve_variables())}
        )

    def resolve_json(self, template: Any) -> Any:
        """Resolve `template` as JSON, and raise `ValueError` if the template is not valid JSON."""
        return (
            fill_json(to_markdown(template), self)
            if isinstance(template, str)
            else resolve_placeholders(template, self)
        )

    def resolve_json_or_text(self, template: Any) -> Any:
        """Return the object or array that `template` resolves to, or else its text."""
        if isinstance(template, str) and not _JSON_START.match(to_markdown(template)):
            return try_parse_json_container(self.resolve_text(template))
        try:
            return self.resolve_json(template)
        except ValueError:
            return self.resolve_text(template)

    def resolve_setting(self, template: Any) -> Any:
        """Resolve a model's or tool's input as a URL, JSON or text, depending on how `template` starts."""
        if not isinstance(template, str):
            return resolve_placeholders(template, self)
        text = to_markdown(template)
        if "{{" in text and is_url_template(self._fill_trusted(text)):
            return self.resolve_url(text)
        return (
            to_text(self.resolve_json_or_text(template))
            if "{{" in text and _JSON_START.match(text)
            else self.resolve_text(template)
        )

    def __call__(self, name: str) -> Any:
        # Older editors escaped the underscores in a node's id.
        name = name.strip().replace("\\", "")
        root = name.partition(".")[0].partition("[")[0]
        if name.startswith("$flow.chatHistory"):  # It is as long as the session, so `$flow` does not include it.
            messages = self.upstream.history.run.history + self.upstream.messages
            history = [{"role": message.role, "content": message.content} for message in messages]
            return get_by_path(history, name.removeprefix("$flow.chatHistory"))
        if name == "$flow.runtimeChatHistoryLength":
            return self._resolve_builtin("runtime_messages_length")
        value, path = self._resolve_builtin(root), name[len(root) :]
        if value is UNKNOWN:
            value, path = self._resolve_node_output(root, path)
        if path and value is not UNKNOWN:
            fallback = value if root == "$iteration" and isinstance(value, str) else UNKNOWN
            if (resolved := get_by_path(value, path)) is not None:
                return resolved
            parent_path, _, key = path.rpartition(".")
            is_null = isinstance(parent := get_by_path(value, parent_path), dict) and key in parent
            return "null" if is_null and root not in ("$vars", "$flow", "$form", "$webhook") else fallback
        return UNKNOWN if root in ("$vars", "$flow") else value

    def _resolve_builtin(self, name: str) -> Any:
        upstream = self.upstream
        run = upstream.history.run
        match name:
            case "$flow":
                return build_flow_variables(run) | {"state": upstream.state}
            case "output":
                return self.output
            case "$vars":
                return run.variables
            case "$form" | "$webhook":
                return (self.start_output or upstream.start_output).get(name[1:], UNKNOWN)
            case "$iteration" if upstream.history.outer:
                return upstream.history.item[1]
            case "question":
                return run.request.question
            case "file_attachment":
                return run.request.attachment
            case "chat_history":
                return format_transcript(run.history + upstream.messages)
            case "runtime_messages_length":
                return max(len(upstream.messages) - 1, 0)
            case "loop_count":
                outputs = (entry.output for entry in reversed(upstream.history.entries) if upstream.is_visible(entry))
                return next((output["loopCount"] for output in outputs if "loopCount" in output), 0)
            case "current_date_time":
                return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return UNKNOWN

    def _resolve_node_output(self, node: str, path: str) -> tuple[Any, str]:
        output = self.upstream.get_latest_output(node)
        if output and path.startswith(".output."):
            return output, path.removeprefix(".output")
        content = get_output_content(output) if output and not path else None
        return UNKNOWN if content is None else content, ""
