import pytest

from tests.support.agentflow import AgentflowBuilder
from tests.support.server import serve_flows


@pytest.fixture
def server(model):
    model.set_rules({"when": "[draft]", "text": "Dear Ada"}, {"when": "Fail", "status": 400}, {"text": "All sent."})
    plain, pausing = AgentflowBuilder({"n": 1}), AgentflowBuilder()
    plain.add_llm("end", plain.add_llm("draft", plain.start))
    iteration = pausing.add_iteration("[1]", pausing.add_llm("draft", pausing.start))
    pausing.add_reply("Sent", pausing.add_human_input(inside=iteration)[0], inside=iteration)
    with serve_flows({"plain": plain, "asking": pausing}) as server:
        yield server


def get_last_event(events, name):
    return [data for event, data in events if event == name][-1]


def list_statuses(entries):
    return [(entry["nodeLabel"], entry["status"]) for entry in entries]


def test_events_follow_flowise_order(server):
    events = server.stream_prediction("plain")
    node = ["nextAgentFlow", "nextAgentFlow", "agentFlowExecutedData"]
    terminal_events = ["nextAgentFlow", "token", "token", "calledTools", "usageMetadata", *node[1:]]
    names = [name for name, _ in events if name != "agentToken"]
    assert names == ["agentFlowEvent", *node, *node, *terminal_events, "agentFlowEvent", "metadata", "end"]
    assert (events[0][1], get_last_event(events, "agentFlowEvent")) == ("INPROGRESS", "FINISHED")
    entry = get_last_event(events, "agentFlowExecutedData")[1]
    assert (entry["previousNodeIds"], entry["data"]["state"]) == (["startAgentflow_0"], {"n": 1})
    assert (entry["data"]["output"]["content"], entry["data"]["output"]["usageMetadata"]["total_tokens"]) == (
        "Dear Ada",
        15,
    )


def test_failure_marks_its_node(server):
    events = server.stream_prediction("plain", "Fail")
    assert list_statuses(get_last_event(events, "agentFlowExecutedData"))[-1] == ("end", "ERROR")
    assert [name for name, _ in events[-3:]] == ["agentFlowEvent", "error", "end"]


def test_pause_streams_buttons_and_resume_lists_all_steps(server):
    events = server.stream_prediction("asking", chatId="ada")
    action = get_last_event(events, "action")
    assert get_last_event(events, "agentFlowEvent") == "STOPPED"
    assert list_statuses(get_last_event(events, "agentFlowExecutedData"))[-1] == ("humanInput", "STOPPED")
    assert action["mapping"] == {"approve": "Proceed", "reject": "Reject"}
    assert [button["type"] for button in action["elements"]] == [f"agentflowv2-{b}-button" for b in action["mapping"]]

    events = server.stream_prediction("asking", "", chatId="ada", humanInput={"type": "proceed"})
    labels = ["Start", "draft", "humanInput", "directReply", "iteration"]
    assert list_statuses(get_last_event(events, "agentFlowExecutedData")) == [(label, "FINISHED") for label in labels]
    assert get_last_event(events, "token") == "Sent"


def test_resumed_run_retains_execution_id_and_response_echoes_form(server):
    paused = server.post_prediction("asking", "", chatId="bob", form={"to": "Ada"}).json()
    finished = server.post_prediction("asking", "Proceed", chatId="bob", humanInput={"type": "proceed"}).json()
    assert (paused["form"], finished["text"], finished["executionId"]) == ({"to": "Ada"}, "Sent", paused["executionId"])
    assert finished["chatMessageId"] != paused["chatMessageId"]
