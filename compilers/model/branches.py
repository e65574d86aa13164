"""The outputs that a branching node can select, as far as its inputs determine them."""

from collections.abc import Mapping
from typing import Any

from orchestrator.core.types.javascript_values import to_text, try_parse_json_container


def get_table_rows(inputs: Mapping[str, Any], name: str) -> list[Mapping[str, Any]]:
    rows = try_parse_json_container(inputs.get(name))
    return [row for row in rows if isinstance(row, Mapping)] if isinstance(rows, list) else []


def has_condition_table(type_name: str, inputs: Mapping[str, Any]) -> bool:
    return type_name.startswith("seqCondition") and inputs.get("selectedConditionFunctionTab") != "conditionFunction"


def map_branch_names(type_name: str, inputs: Mapping[str, Any]) -> dict[str, str]:
    """Return the name of each output by its handle. It is empty if the node does not branch, or branches by code."""

    def list_cells(table: str, column: str) -> list[str]:
        return [to_text(row.get(column)) for row in get_table_rows(inputs, table)]

    match type_name:
        case "humanInputAgentflow":
            names = ["Proceed", "Reject"]
        case "conditionAgentflow":
            names = [*map(str, range(len(get_table_rows(inputs, "conditions")))), "Else"]
        case "conditionAgentAgentflow":
            names = list_cells("conditionAgentScenarios", "scenario")
        case "ifElseNode":
            branch_ids = list_cells("ifElseList", "branchId")
            names = [f"ELSE IF {index}" if index else "IF" for index in range(len(branch_ids))]
            return {handle or name: name for handle, name in zip(branch_ids, names, strict=True)} | {"ELSE": "ELSE"}
        case "classifyQuestion" | "userSelect":
            table = "agents" if type_name == "classifyQuestion" else "userSelectOptions"
            return {key: key for key in list_cells(table, "key") if key}
        case _ if has_condition_table(type_name, inputs):
            return {name: name for name in (*list_cells("conditionUI", "output"), "End") if name}
        case _:
            return {}
    return {str(index): name for index, name in enumerate(names)}
