"""Each flow gives the results that were recorded from Flowise 3.1.4, through `flow.run` and through `flow.compile()`.

The table `[NAME]` in `recorded/KIND.toml` is a case, and `draw_NAME` in `KIND_flows.py` draws its flow. The case's
`script` holds the rules of the scripted model. Each of its `turns` holds a Prediction API `request` and these results:

- Any key that `summarize_response` returns, and `model_calls`, the number of chat requests. They must be equal.
- `error`, if the turn must fail.
- `unordered`, the agents or nodes that run concurrently and may finish in any order.
- `prompts`, the assertions on the chat requests that `assert_prompt_matches` describes.

The expected values are Flowise's behaviour, so a failure calls for a change to the product, not to the value.
"""

import re
import tomllib
from pathlib import Path

import pytest
from langgraph.types import Command

from orchestrator import FlowError, RunError, load
from orchestrator.apis.flowise import prediction
from orchestrator.engine import sync
from tests.fidelity import agentflow_flows, chat_flows, sequential_flows, team_flows
from tests.support.durable import load_turns
from tests.support.flowise import get_request_text

FLOW_MODULES = {"chat": chat_flows, "team": team_flows, "sequential": sequential_flows, "agentflow": agentflow_flows}
RECORDED_DIRECTORY = Path(__file__).with_name("recorded")
SLOW_CASES = {"agentflow-agent_tools", "agentflow-variables_memory"}
CASES = [
    pytest.param(
        getattr(module, f"draw_{name}"),
        case,
        id=f"{kind}-{name}",
        marks=[pytest.mark.slow] if f"{kind}-{name}" in SLOW_CASES else [],
    )
    for kind, module in FLOW_MODULES.items()
    for name, case in tomllib.loads((RECORDED_DIRECTORY / f"{kind}.toml").read_text("utf-8")).items()
]


def run_prediction(export, body):
    """Return the Prediction API response to `body`. The flow is loaded anew, so only the database links turns."""
    flow, request = load(export, db="sessions.db"), prediction.PredictionRequest.from_body(body).to_request()
    return prediction.build_prediction_response(flow, request, sync.run_sync(flow.execute_request(request)))


def run_graph_prediction(export, body):
    """Return the same response for a turn that is taken through `flow.compile()`, from the turn that it stored."""
    flow, request = load(export, db="sessions.db"), prediction.PredictionRequest.from_body(body).to_request()
    options = request.model_dump(include={"vars", "overrides", "uploads", "form"})
    graph, config = flow.compile(), {"configurable": {"thread_id": request.session, **options}}
    if reply := request.reply:
        graph_input = Command(resume={"answer": reply.answer, "feedback": reply.feedback})
    elif graph.get_state(config).interrupts:
        graph_input = Command(resume=request.question)
    else:
        graph_input = {"messages": [*((item.role, item.content) for item in request.history), request.question]}

    output = graph.invoke(graph_input, config)

    *earlier_results, result = (turn.result for turn in load_turns(flow, request.session))
    steps = (step for earlier in earlier_results if earlier.run == result.run for step in earlier.steps)
    result.earlier = [step for step in steps if step.status != "paused"]
    assert [item.value["prompt"] for item in output.get("__interrupt__", [])] == [item.prompt for item in result.pauses]
    assert result.pauses or output["messages"][-1].text == result.text
    return prediction.build_prediction_response(flow, request, result)


def summarize_action(action):
    mapping = action["mapping"]
    calls = [{"name": call["name"], "args": call["args"]} for call in mapping.get("toolCalls", [])]
    subject = {"toolCalls": calls} if calls else {"nodeId": action["data"]["nodeId"]}
    return {"approve": mapping["approve"], "reject": mapping["reject"], **subject}


def summarize_response(response):
    """Return the fields of a Prediction API `response` that a recorded turn can specify."""
    steps, nodes = response.get("agentReasoning", []), response.get("agentFlowExecutedData", [])
    outputs = steps or [node["data"].get("output", {}) for node in nodes] or [response]
    tools = [tool for output in outputs for tool in output.get("usedTools", [])]
    return {
        **{key: response.get(key) for key in ("text", "json", "flowVariables")},
        "agents": [step["agentName"] for step in steps],
        "next": [step["next"] for step in steps if step.get("next")],
        "updates": [{step["agentName"]: step["state"]} for step in steps if step.get("state")],
        "nodes": [node["nodeId"] for node in nodes],
        "state": nodes[-1]["data"].get("state") if nodes else None,
        "tools": [{key: tool[key] for key in ("tool", "toolInput", "toolOutput")} for tool in tools],
        "documents": [source["pageContent"] for output in outputs for source in output.get("sourceDocuments", [])],
        "action": summarize_action(response["action"]) if "action" in response else {},
    }


def sort_unordered(names, unordered):
    """Return `names` with the members of `unordered` sorted among their own indexes."""
    members = iter(sorted(name for name in names if name in unordered))
    return [next(members) if name in unordered else name for name in names]


def assert_prompt_matches(requests, *, when, index=0, has=(), lacks=(), params=None):
    """Check the request at `index` among the `requests` whose messages contain `when`.

    Its messages must contain each string of `has`, in order, and no string of `lacks`. Its fields must equal
    `params`, where `tools` is the sorted list of tool names.
    """
    request = [request for request in requests if when in get_request_text(request)][index]
    text = get_request_text(request)
    assert re.search(".*".join(map(re.escape, has)), text, re.DOTALL), f"Expected {has} in order in {text!r}."
    assert [fragment for fragment in lacks if fragment in text] == []
    fields = request | {"tools": sorted(tool["function"]["name"] for tool in request.get("tools", []))}
    assert fields == fields | (params or {})


@pytest.mark.parametrize("predict", [run_prediction, run_graph_prediction], ids=["run", "graph"])
@pytest.mark.parametrize(("draw_flow", "case"), CASES)
def test_flow_gives_the_results_recorded_from_flowise(model, draw_flow, case, predict):
    export, response = draw_flow().to_export(), {}
    model.set_rules(*case["script"])
    for turn_number, turn in enumerate(case["turns"], 1):
        expected, request_count = dict(turn), len(model.requests)
        body, prompts, unordered = expected.pop("request"), expected.pop("prompts", []), expected.pop("unordered", [])
        if body.get("action") == "$previous":
            body = body | {"action": response["action"]}

        if expected.pop("error", False):
            with pytest.raises((FlowError, RunError)):
                predict(export, body)
            response = {}
        else:
            response = predict(export, body)

        requests = model.requests[request_count:]
        actual = summarize_response(response) | {"model_calls": len(requests)}
        for key in expected.keys() & {"agents", "nodes"}:
            actual[key], expected[key] = sort_unordered(actual[key], unordered), sort_unordered(turn[key], unordered)
        assert {key: actual[key] for key in expected} == expected, f"Turn {turn_number} differs."
        for prompt in prompts:
            assert_prompt_matches(requests, **prompt)
