"""Rewrite an import plan so that it writes flows as YAML."""

import json
from pathlib import Path

from orchestrator.core.config.limits import Limits
from orchestrator.core.types.errors import FlowError
from orchestrator.engine.conversion import convert_to_yaml
from orchestrator.importing.plan import ImportPlan


def convert_planned_flows(plan: ImportPlan, output_directory: Path, *, as_yaml: bool) -> dict[str, str]:
    """Convert the flows of `plan`, and return each flow's file name by flow id.

    A flow that is already in `output_directory` keeps its format, because a YAML file would hide edits of the export.
    """
    file_names = {}
    for flow in plan.flows:
        json_name, yaml_name = f"{flow.name}.json", f"{flow.name}.yaml"
        file_names[flow.id] = json_name
        if (output_directory / json_name).exists():
            if as_yaml:
                flow.notes.append(f"{json_name} exists, so it stays JSON. Run `orchestrator convert` on it.")
        elif (as_yaml or (output_directory / yaml_name).exists()) and isinstance(
            content := plan.files[json_name], bytes
        ):
            try:
                plan.files[yaml_name] = convert_to_yaml(json.loads(content), Limits(), with_positions=True).encode()
            except FlowError as error:
                flow.notes.append(f"It was written as JSON, because it cannot be converted: {error}")
                continue
            del plan.files[json_name]
            file_names[flow.id] = yaml_name
    plan.settings |= {key: file_names[key[-1]] for key in plan.settings if key[-2:-1] == ("subflows",)}
    return file_names
