"""Requests for human input, and the parsing of their answers."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.core.types.field_constraints import ConstraintError, FieldConstraints, is_blank
from orchestrator.core.types.messages import ToolCall

_APPROVALS = {
    **dict.fromkeys(("approve", "proceed", "yes", "y", "true"), True),
    **dict.fromkeys(("reject", "no", "n", "false"), False),
}


class RunPaused(Exception):
    """Unwinds a run that waits for human input. The open requests are in `Result.pauses`."""


class InvalidAnswerError(ValueError):
    """A reply is not a valid answer to a `Pending`. The message describes the valid answers."""


@dataclass(frozen=True, slots=True)
class FormField:
    """One field of a form.

    Attributes:
        key: The field's key in the answer.
        label: The display name, which an answer may use instead of `key`.
        type: The input type in the export.
        required: Whether an empty value, or one of only whitespace, is rejected.
        default: The value that is used if the answer omits the field.
        options: The choices of a selection field.
        description: The author's explanation of the field.
        constraints: The bounds on a number, a length, a time or files.
    """

    key: str
    label: str = ""
    type: str = "text"
    required: bool = False
    default: Any = None
    options: list[str] = field(default_factory=list)
    description: str = ""
    constraints: FieldConstraints = field(default_factory=FieldConstraints)


def list_violations(fields: Iterable[FormField], values: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each invalid entry of `values`, whose keys are the keys or labels of `fields`."""
    violations = []
    for form_field in fields:
        for name in (name for name in dict.fromkeys((form_field.key, form_field.label)) if name in values):
            try:
                if not is_blank(values[name]):
                    form_field.constraints.check_value(form_field.type, form_field.options, values[name])
                elif form_field.required:
                    raise ConstraintError("must not be empty")
            except ConstraintError as error:
                violations.append(f'"{form_field.label or form_field.key}" {error}.')
    return violations


@dataclass(frozen=True, slots=True)
class HumanAnswer:
    value: Any
    """A bool for an approval, the option for a choice, or the field values for a form."""
    feedback: str = ""
    pending: Pending | None = None
    """The pause as it was shown to the person. Answers that version 0.1 stored do not have it."""


@dataclass(frozen=True, slots=True)
class Pending:
    """A request for human input that has paused a run. Pass the answer to `Flow.resume`.

    Attributes:
        kind: The type of answer that is expected.
        prompt: The question to display.
        options: The choices. For an approval, the labels for approving and for rejecting.
        fields: The fields of a form.
        tool_calls: The tool calls that await approval.
        details: Additional data that is specific to the node type. For an `interrupt` in a tool, its `value`.
        id: The identifier that selects this pause when several are open.
        node: The id of the paused node.
        agent: That node's display name.
    """

    kind: Literal["approval", "choice", "form", "step", "interrupt"]
    prompt: str
    options: list[str] = field(default_factory=list)
    fields: list[FormField] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    id: str = ""
    node: str = ""
    agent: str = ""

    @property
    def subject(self) -> Any:
        """The data that an answer applies to. It excludes the prompt for tool calls, which a model may generate."""
        if self.tool_calls:
            return [(call["name"], call["args"]) for call in self.tool_calls]
        return self.kind, self.prompt, self.options, self.fields, self.details

    def parse_answer(self, reply: Any) -> Any:
        """Convert a reply to the value of an answer.

        Args:
            reply: A value, or the text of a chat message.

        Returns:
            A bool for an approval, the option for a choice, a dict for a form, or `reply` itself for any other kind.

        Raises:
            InvalidAnswerError: `reply` matches no option, or is not a complete and valid form.
        """
        if self.kind == "step":
            return reply
        if self.kind == "interrupt":
            if reply is None:
                raise InvalidAnswerError("Reply with any value other than None.")
            return reply
        if self.kind == "form":
            return self._parse_form(reply)
        if self.kind == "approval" and isinstance(reply, bool):
            return reply
        values_by_option: dict[str, Any] = {option: option for option in self.options}
        if self.kind == "approval":
            values_by_option = _APPROVALS | dict(zip(self.options, (True, False), strict=True))
        text = str(reply)
        values_by_folded_option = {option.strip().casefold(): value for option, value in values_by_option.items()}
        if (value := values_by_option.get(text, values_by_folded_option.get(text.strip().casefold()))) is None:
            raise InvalidAnswerError(f"Reply with one of: {', '.join(self.options)}.")
        return value

    def _parse_form(self, reply: Any) -> dict[str, Any]:
        try:
            submitted = json.loads(reply) if isinstance(reply, str) else reply
        except ValueError:
            submitted = None
        if not isinstance(submitted, dict):
            raise InvalidAnswerError(
                f"Reply with a JSON object with the fields: {', '.join(f.key for f in self.fields)}."
            )
        values = {f.key: submitted.get(f.key, submitted.get(f.label, f.default)) for f in self.fields}
        if missing := [f.key for f in self.fields if f.required and is_blank(values[f.key])]:
            raise InvalidAnswerError(f"The form also needs: {', '.join(missing)}.")
        changed_values = {f.key: values[f.key] for f in self.fields if values[f.key] != f.default}
        if violations := list_violations(self.fields, changed_values):
            raise InvalidAnswerError(" ".join(violations))
        return {key: value for key, value in values.items() if value is not None}
