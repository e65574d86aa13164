"""The Start node, which reads the question, the form or the webhook request and sets the initial state."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from pydantic import Field, ValidationError, ValidationInfo, field_validator

from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.fields import InputModel, Json
from orchestrator.core.types.javascript_values import to_text, try_parse_json_container
from orchestrator.core.types.pause import FormField, Pending
from orchestrator.core.types.webhook import WebhookTrigger
from orchestrator.nodes.agentflow.base import AgentflowNode, AgentflowOutput, KeyValueRow
from orchestrator.nodes.agentflow.execution_history import UpstreamState
from orchestrator.nodes.agentflow.rich_text import to_markdown
from orchestrator.nodes.agentflow.variables import VariableResolver

_FIELD_TYPES = {"string": "text", "options": "select"}


class _OptionRow(InputModel):
    option: str = ""
    """A value that can be selected."""


class _FieldRow(InputModel):
    name: str = ""
    """The key of the value, which `{{ $form.NAME }}` reads."""
    label: str = ""
    """The label that is shown for the field."""
    type: str = Field("string", examples=["string", "number", "boolean", "options"])
    """The type of the field."""
    add_options: Json[list[_OptionRow]] = []
    """The values of a field whose type is `options`."""

    def to_form_field(self) -> FormField:
        options = [row.option for row in self.add_options] if self.type == "options" else []
        default = False if self.type == "boolean" else ""
        return FormField(
            self.name, self.label, _FIELD_TYPES.get(self.type, self.type), default=default, options=options
        )


class AgentflowStart(AgentflowNode, export="startAgentflow"):
    """Begins the flow from a question, a form or a webhook, and sets its first state."""

    runs_inline: ClassVar = True

    start_input_type: str = Field("chatInput", examples=["chatInput", "formInput", "webhookTrigger"])
    """What starts a run: a question, a form or a webhook request."""
    form_title: str = ""
    """The title of the form."""
    form_description: str = ""
    """The text that is shown below the form's title."""
    form_input_types: Json[list[_FieldRow]] = []
    """The fields of the form."""
    start_state: Json[list[KeyValueRow]] = []
    """The keys of the flow's state and their initial values."""
    start_ephemeral_memory: bool = False
    """Whether each run starts without the session's earlier messages."""
    start_persist_state: bool = False
    """Whether the session's next run starts from this run's final state."""

    @field_validator("start_state", mode="before")
    @classmethod
    def _parse_state_rows(cls, state: Any, info: ValidationInfo) -> Any:
        """Convert an override that is an object to rows, and append them to the export's rows."""
        if not isinstance(state, dict):
            return state
        saved = try_parse_json_container(info.data["spec"].inputs.get("startState"))
        return [
            *(saved if isinstance(saved, list) else ()),
            *({"key": key, "value": value} for key, value in state.items()),
        ]

    @cached_property
    def form(self) -> Pending | None:
        """The form that the caller must submit, or None for chat input."""
        if self.start_input_type != "formInput":
            return None
        prompt = "\n\n".join(filter(None, [self.form_title, self.form_description])) or "Fill in the form."
        return Pending("form", prompt, fields=[row.to_form_field() for row in self.form_input_types if row.name])

    @cached_property
    def webhook(self) -> WebhookTrigger | None:
        """The trigger's configuration, or None if the flow starts from a chat message or a form."""
        if self.start_input_type != "webhookTrigger":
            return None
        template = to_markdown(to_text(self.spec.inputs.get("webhookDefaultInput") or ""))
        return WebhookTrigger.model_validate(
            {**self.spec.inputs, "nodeId": self.spec.id, "webhookDefaultInput": template}
        )

    def problems(self) -> Iterable[Problem]:
        try:
            is_supported = self.webhook or self.start_input_type in ("chatInput", "formInput")
        except ValidationError as error:
            detail = error.errors()[0]
            yield Problem("bad-input", f"{detail['loc'][0]} is invalid: {detail['msg']}.", "Correct it on the canvas.")
            return
        if not is_supported:
            cause = f"Input Type {self.start_input_type!r} is a trigger that only a Flowise server can fire."
            yield Problem("bad-input", cause, "Set Input Type to chat, form or webhook, and call the flow yourself.")

    async def run_step(self, ctx: Context, upstream: UpstreamState) -> AgentflowOutput:
        run = ctx.run
        output: dict[str, Any] = {"question": run.request.question}
        if run.request.form or self.form:
            output |= self._read_form(ctx)
        if self.webhook:  # Outside the server, a question that is JSON stands for the body.
            body = try_parse_json_container(run.request.question)
            output["webhook"] = run.request.webhook or {"body": body, "headers": {}, "query": {}}
        ctx.step.input = dict(output)
        state, overridden_keys = self._initial_state, set(self._get_overridden_keys(run))
        if "startState" in self.spec.templated:  # A value from the request is a caller's text, not a template.
            variables = VariableResolver(upstream, start_output=output)
            state = {
                key: value if key in overridden_keys else variables.resolve_value(value) for key, value in state.items()
            }
        if not self.start_persist_state:
            return AgentflowOutput(output, state)
        overrides = {key: value for key, value in state.items() if key in overridden_keys}
        return AgentflowOutput(output, state | run.session_state.get("state", {}) | overrides)

    @cached_property
    def _initial_state(self) -> dict[str, Any]:
        return {row.key: row.value for row in self.start_state if row.key}

    def _get_overridden_keys(self, run: Run) -> Iterable[str]:
        """Return the state keys that the request overrides, which take precedence over the persisted state."""
        override = run.request.overrides.get("startState")
        override = override.get(self.spec.id, override) if isinstance(override, dict) else override
        override = try_parse_json_container(override)
        return [to_text(row.get("key")) for row in override] if isinstance(override, list) else override or ()

    def persist_session_state(self, run: Run, upstream: UpstreamState) -> None:
        """Store the state and the form values that the session's next run starts from."""
        if self.start_persist_state:
            run.session_state["state"] = upstream.state
        if self.form and (run.request.form or len(self.form.fields) > 1):
            run.session_state["form"] = upstream.start_output["form"]

    def _read_form(self, ctx: Context) -> dict[str, Any]:
        run, form = ctx.run, self.form or Pending("form", "")
        question, submitted = run.request.question, run.request.form
        if (
            not submitted
            and isinstance(parsed := try_parse_json_container(question), dict)
            and parsed.keys() & {field.key for field in form.fields}
        ):
            submitted = parsed
        if not submitted and (stored_form := run.session_state.get("form")):
            return {"form": stored_form}
        values = form.parse_answer(submitted) | submitted if submitted else self._request_form_values(ctx, form)
        return {"form": values, "question": "\n".join(f"{key}: {to_text(value)}" for key, value in values.items())}

    def _request_form_values(self, ctx: Context, form: Pending) -> dict[str, Any]:
        """Put the question in the first text field of `form`, and pause for any other fields."""
        question = ctx.run.request.question
        question_field = next((field for field in form.fields if field.type == "text" and question), None)
        fields = [replace(field, default=question) if field is question_field else field for field in form.fields]
        missing = [field for field in form.fields if field is not question_field]
        defaults = {field.key: field.default for field in fields}
        return self.env.policy.call_service(
            lambda: dict(ctx.request_human_input(replace(form, fields=fields)).value) if missing else defaults,
            stub=lambda: defaults | {field.key: _generate_sample(ctx, field, self.title) for field in missing},
        )


def _generate_sample(ctx: Context, field: FormField, node_title: str) -> Any:
    ctx.run.add_notice(f'Stand-in for the field {field.key} in "{node_title}"')
    if field.options:
        return field.options[0]
    return {"number": 1, "boolean": True}.get(field.type, f"[Dry run: a stand-in for {field.key}.]")
