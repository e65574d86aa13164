from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder


def test_failed_fastgpt_run_reports_nodes_and_partial_answer(cli, save_flow):
    builder = FastGPTBuilder()
    failing_node = builder.add_code("const main = () => missing", builder.start, node={"catchError": False})
    builder.add_answer("Never", failing_node)
    builder.add_answer("So far", builder.start)
    result = cli("run", save_flow(builder), "--request", "-", "--json", stdin='{"question": "Hi"}')
    assert (result.status, result.json["success"], result.json["text"]) == (1, False, "So far")
    errors = {entry["nodeId"]: "errorText" in entry for entry in result.json["responseData"]}
    assert errors == {"start": False, "answerNode2": False, failing_node.id: True}


def test_failed_agentflow_reports_node_statuses(cli, save_flow):
    flow = AgentflowBuilder()
    flow.add_function("return missing", flow.start)
    result = cli("run", save_flow(flow), "Hi", "--json")
    assert (result.status, [e["status"] for e in result.json["agentFlowExecutedData"]]) == (1, ["FINISHED", "ERROR"])


def test_nan_variable_is_null_in_response(cli, save_flow):
    builder = FastGPTBuilder({"key": "n", "valueType": "number", "defaultValue": "many"})
    builder.add_answer("{{n}}", builder.start)
    result = cli("run", save_flow(builder), "Hi", "--json").json
    assert (result["text"], result["newVariables"]) == ("NaN", {"n": None})


def test_response_includes_each_nodes_duration_and_output(cli, save_flow):
    builder = FastGPTBuilder()
    builder.add_answer("Late", builder.add_delay(30, builder.start))
    _, delay_entry, answer_entry = cli("run", save_flow(builder), "Hi", "--json").json["responseData"]
    assert delay_entry["runningTime"] >= 0.02
    assert (answer_entry["moduleType"], answer_entry["textOutput"]) == ("answerNode", "Late")
