"""Interactive prompts for the pauses of a run."""

import sys
from typing import Any

from orchestrator.cli import output
from orchestrator.cli.progress import truncate_value
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.pause import FormField, Pending
from orchestrator.core.types.request import ResumeRequest
from orchestrator.engine.flow_info import FlowInfo


def read_input_line(prompt: str) -> str:
    """Read one line from stdin. Raise `EOFError` at the end of input."""
    prompt = output.strip_control_codes(prompt)
    if sys.stdin.isatty() and sys.stdout.isatty():
        return input(prompt)
    if sys.stdin.isatty():
        print(prompt, end="", file=sys.stderr, flush=True)
    return input()


def print_pause_details(pending: Pending, flow_info: FlowInfo) -> None:
    """Print the tool calls, options or step details that the user needs to answer `pending`."""
    for call in pending.tool_calls:  # Arguments are not truncated, because the user is approving them.
        output.print_text((f"  ▸ {call['name']} ", "bold"), to_text(call["args"]), stderr=True)
    if pending.kind == "choice":
        for number, option in enumerate(pending.options, 1):
            output.print_text((f"  {number}. ", "bold"), option, stderr=True)
    if pending.kind == "step":
        _print_step_details(pending.details, flow_info)


def _print_step_details(details: dict[str, Any], flow_info: FlowInfo) -> None:
    def get_label(node_id: str) -> str:
        return flow_info.nodes[node_id].spec.label if node_id in flow_info.nodes else node_id

    sections = {
        "Edges": [
            (f"{get_label(edge['source'])} → {get_label(edge['target'])}", edge["state"]) for edge in details["edges"]
        ],
        "Outputs": [(get_label(node_id), value) for node_id, value in details["outputs"].items()],
        "Variables": list(details.get("variables", {}).items()),
    }
    for heading, rows in sections.items():
        if rows:
            segments = (
                segment for name, value in rows for segment in (f"\n    {name}  ", (truncate_value(value, 80), "dim"))
            )
            output.print_text((f"  {heading}", "bold"), *segments, stderr=True)


def list_example_answers(pending: Pending) -> list[str]:
    """Return valid answers to `pending`, for use in a suggested command."""
    if pending.kind == "form":
        return [to_text({field.key: field.default or "..." for field in pending.fields})]
    return {"approval": ["approve", "reject"], "choice": pending.options[:1], "interrupt": ["..."]}.get(
        pending.kind, [""]
    )


def prompt_for_answer(pending: Pending) -> ResumeRequest:
    answer: Any
    feedback = ""
    match pending.kind:
        case "form":
            answer = {field.key: value for field in pending.fields if (value := _prompt_for_field(field))}
        case "choice":
            answer = _resolve_option(read_input_line("Choose: "), pending.options)
        case "approval":
            answer = read_input_line(f"{' or '.join(pending.options)}? ")
            if answer not in pending.options:
                answer, _, feedback = answer.partition(":")
        case "interrupt":
            answer = read_input_line("Answer: ")
        case "step":
            answer = read_input_line("Press Enter to continue or Ctrl-C to exit. ")
    return ResumeRequest(answer=answer, feedback=feedback.strip(), to=pending.id)


def _resolve_option(text: str, options: list[str]) -> str:
    """Return the option that `text` names by value or by number, or `text` itself if there is none."""
    options_by_number = {str(number): option for number, option in enumerate(options, 1)}
    return text if text in options else options_by_number.get(text.strip(), text)


def _prompt_for_field(field: FormField) -> str:
    hints = [f"{number} {option}" for number, option in enumerate(field.options, 1)]
    if field.default not in (None, "", []):
        hints.append(f"default {truncate_value(field.default)}")
    elif not field.required:
        hints.append("optional")
    hint = f" ({', '.join(hints)})" if hints else ""
    return _resolve_option(read_input_line(f"{field.label or field.key}{hint}: "), field.options)
