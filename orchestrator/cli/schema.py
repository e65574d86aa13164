"""The `schema` command, which prints the JSON Schema of the YAML format."""

from orchestrator.cli import output


def print_schema() -> None:
    """Print the JSON Schema of the YAML format, with which an editor completes and validates a flow."""
    from orchestrator.engine.authoring.schema import build_flow_schema

    output.print_json(build_flow_schema())
