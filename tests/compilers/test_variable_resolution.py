"""Each placeholder that Flowise resolves, in each kind of input that it resolves it in."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from orchestrator import Settings, check, load
from orchestrator.core.types.errors import OrchestratorError
from tests.support.agentflow import AgentflowBuilder, build_condition, build_rows
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_routing_rules, build_team, get_request_text

SETTINGS = Settings(variables={"shop": "Nordlys", "path": "v1/items?sort=a,b", "temperature": "0.25"})
GLOBAL_VALUES = {"$vars.shop": "Nordlys", "$flow.sessionId": "s1", "$flow.chatId": "s1"}


class EchoHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(self.path)))
        self.end_headers()
        self.wfile.write(self.path.encode())


@pytest.fixture
def echo_url():
    """The URL of a server that responds with the request's path and query."""
    with HTTPServer(("127.0.0.1", 0), EchoHandler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def build_llm_chain(prompt_type="promptTemplate", /, **inputs):
    canvas = FlowiseBuilder()
    canvas.add_node("llmChain", model=canvas.add_model(), prompt=canvas.add_node(prompt_type, **inputs))
    return canvas


def build_conversation(node_type, model_inputs=None, **inputs):
    canvas = FlowiseBuilder()
    canvas.add_node(
        node_type, model=canvas.add_model(**model_inputs or {}), memory=canvas.add_node("bufferMemory"), **inputs
    )
    return canvas


def build_sequence(**inputs):
    canvas = SequentialBuilder()
    return canvas.add_end(canvas.add_llm("writer", **inputs))


def build_function(code):
    canvas = FlowiseBuilder()
    canvas.add_node("customFunction", output="EndingNode", javascriptFunction=code)
    return canvas


CLASSIC_INPUTS = {
    "template": lambda text: build_llm_chain(template=text),
    "promptValues": lambda text: build_llm_chain(template="{x}", promptValues={"x": text}),
    "chatPrompt.system": lambda text: build_llm_chain("chatPromptTemplate", systemMessagePrompt=text),
    "chatPrompt.human": lambda text: build_llm_chain("chatPromptTemplate", humanMessagePrompt=text),
    "conversationChain": lambda text: build_conversation("conversationChain", systemMessagePrompt=text),
    "toolAgent": lambda text: build_conversation("toolAgent", systemMessage=text),
    "modelName": lambda text: build_conversation("toolAgent", {"modelName": text}),
    "supervisorPrompt": lambda text: build_team("Writer", supervisorPrompt=f"[boss] {text}"),
    "workerPrompt": lambda text: build_team({"workerName": "Writer", "workerPrompt": text}),
    "seqLLMNode.system": lambda text: build_sequence(systemMessagePrompt=text),
    "seqLLMNode.human": lambda text: build_sequence(humanMessagePrompt=text),
    "seqLLMNode.promptValues": lambda text: build_sequence(systemMessagePrompt="{x}", promptValues={"x": text}),
    "code": lambda text: build_function(f'return "{text}"'),
}


@pytest.mark.slow
@pytest.mark.parametrize("input_name", CLASSIC_INPUTS)
def test_classic_input_resolves_global_names(model, input_name):
    model.set_rules(*build_routing_rules("writer"))
    export = CLASSIC_INPUTS[input_name](" ".join(f"<{{{{{name}}}}}>" for name in GLOBAL_VALUES)).to_export()
    result = load(export, settings=SETTINGS).run("Hi", session="s1")
    assert " ".join(f"<{value}>" for value in GLOBAL_VALUES.values()) in json.dumps(model.requests) + result.text
    assert not check(export, settings=SETTINGS).problems


@pytest.mark.slow
@pytest.mark.parametrize("input_name", CLASSIC_INPUTS)
def test_request_variable_stays_text_and_applies_to_one_request(model, input_name):
    flow = load(CLASSIC_INPUTS[input_name]("<{{$vars.shop}}>").to_export(), settings=SETTINGS)
    text = "{input} {{question}} {y} } ';"
    for variables, expected in [({}, "Nordlys"), ({"shop": text}, text), ({}, "Nordlys")]:
        model.set_rules(*build_routing_rules("writer"))
        result = flow.run("Hi", vars=variables)
        assert f"<{expected}>" in json.dumps(model.requests) + result.text


def test_configured_variable_can_be_number_or_template(model):
    canvas = build_conversation("conversationChain", {"temperature": "{{$vars.t}}"}, systemMessagePrompt="{{$vars.p}}")
    load(canvas.to_export(), settings=Settings(variables={"t": "0.25", "p": "Translate: {input}"})).run("Hi")
    assert (model.requests[0]["temperature"], model.requests[0]["messages"][0]["content"]) == (0.25, "Translate: Hi")


@pytest.mark.slow
def test_node_id_alone_refers_to_its_instance(model):
    canvas = build_llm_chain(template="<{x}>", promptValues={"x": "{{customFunction_0}}"})
    canvas.add_node("customFunction", javascriptFunction="return 'seven'")
    canvas.nodes["promptTemplate_0"]["data"]["inputParams"] = [{"name": "promptValues", "acceptVariable": True}]
    load(canvas.to_export()).run("Hi")
    assert get_request_text(model.requests[0]) == "<seven>"


def test_session_placeholder_in_memory_does_not_merge_sessions(model):
    canvas = build_conversation("conversationChain")
    canvas.nodes["bufferMemory_0"]["data"]["inputs"]["sessionId"] = "{{$flow.sessionId}}"
    flow = load(canvas.to_export())
    assert flow.run("One").session != flow.run("Two").session


AGENTFLOW_VALUES = GLOBAL_VALUES | {
    "question": "Hi",
    "$flow.state.topic": "otters",
    "$flow.chatHistory.length": "2",
    "$flow.runtimeChatHistoryLength": "1",
    "runtime_messages_length": "1",
    "loop_count": "0",
    "file_attachment": "",
    "llmAgentflow_0": "First",
    "llmAgentflow_0.output.content": "First",
    "llmAgentflow_0.output.usageMetadata.total_tokens": "15",
    "startAgentflow_0.output.question": "Hi",
}
AGENTFLOW_INPUTS = {
    "llmMessages": lambda flow, last, text: flow.add_llm("a", last, system=text),
    "llmUserMessage": lambda flow, last, text: flow.add_llm("a", last, UserMessage=text),
    "llmStructuredOutput": lambda flow, last, text: flow.add_llm(
        "a", last, StructuredOutput=[{"key": "k", "description": text}]
    ),
    "llmUpdateState": lambda flow, last, text: flow.add_llm("a", last, UpdateState=build_rows(topic=text)),
    "agentMessages": lambda flow, last, text: flow.add_agent("a", last, system=text),
    "conditionAgentInput": lambda flow, last, text: flow.add_condition_agent(last, "x", Input=text),
    "conditionAgentInstructions": lambda flow, last, text: flow.add_condition_agent(last, "x", Instructions=text),
    "conditions": lambda flow, last, text: flow.add_condition(last, build_condition(text, "equal", "x")),
    "directReplyMessage": lambda flow, last, text: flow.add_reply(text, last),
    "customFunctionInputVariables": lambda flow, last, text: flow.add_function(
        "return $x", last, variables={"x": text}
    ),
    "humanInputDescription": lambda flow, last, text: flow.add_human_input(last, text=text),
    "iterationInput": lambda flow, last, text: flow.add_reply(
        "{{ $iteration }}", inside=flow.add_iteration(json.dumps([text]), last)
    ),
    "fallbackMessage": lambda flow, last, text: flow.add_loop(last, last, max_loops=1, fallbackMessage=text),
    "toolInputArgs": lambda flow, last, text: flow.add_node(
        "tool",
        last,
        toolAgentflowSelectedTool="calculator",
        toolInputArgs=[{"inputArgName": "input", "inputArgValue": text}],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("input_name", AGENTFLOW_INPUTS)
def test_agentflow_input_resolves_every_name(model, input_name):
    model.set_rules({"when": "[first]", "text": "First"})
    flow = AgentflowBuilder(state={"topic": "otters"})
    template = "|".join(f"{{{{ {name} }}}}" for name in AGENTFLOW_VALUES)
    AGENTFLOW_INPUTS[input_name](flow, flow.add_llm("first", flow.start), template)
    result = load(flow.to_export(), settings=SETTINGS).run("Hi", session="s1")
    assert "|".join(AGENTFLOW_VALUES.values()) in repr([model.requests, result.text, result.steps])
    assert {problem.code for problem in check(flow.to_export(), settings=SETTINGS).problems} <= {"unwired-route"}


def test_start_state_resolves_form_but_not_overrides():
    fields = [{"type": "string", "name": "topic"}]
    flow = AgentflowBuilder(
        state={"a": "{{ $form.topic }}", "b": ""}, startInputType="formInput", formInputTypes=fields
    )
    flow.add_reply("Done", flow.start)
    result = load(flow.to_export(), settings=SETTINGS).run(
        form={"topic": "otters"}, overrides={"startState": {"b": "{{ $vars.shop }}"}}
    )
    assert result.state == {"a": "otters", "b": "{{ $vars.shop }}"}


def test_node_inside_iteration_resolves_to_its_last_output():
    flow = AgentflowBuilder()
    iteration = flow.add_iteration('["a", "b"]', flow.start)
    flow.add_reply(flow.add_reply("<{{ $iteration }}>", inside=iteration), iteration)
    assert load(flow.to_export()).run("Hi").text == "<b>"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("url", "options", "expected"),
    [
        ("/{{ $vars.path }}&q={{ question }}", {}, "/v1/items?sort=a,b&q=a/b%26c"),
        ("/{{ $flow.state.path }}", {}, "/v2/Nordlys?all=1"),
        ("/{{ $vars.path }}", {"vars": {"path": "x/y?z"}}, "/x%2Fy%3Fz"),
        ("/{{ question }}", {}, "/a%2Fb&c"),
    ],
)
def test_only_authored_values_carry_url_syntax(echo_url, url, options, expected):
    flow = AgentflowBuilder(state={"path": "v2/{{ $vars.shop }}?all=1"})
    flow.add_node("http", flow.start, url=echo_url + url)
    assert load(flow.to_export(), settings=SETTINGS).run("a/b&c", **options).text == expected


def test_request_variable_cannot_select_private_model_host(model, echo_url):
    canvas = build_conversation("conversationChain", {"basepath": "{{$vars.url}}"})
    flow = load(canvas.to_export(), settings=Settings(variables={"url": model.url}))
    assert flow.run("Hi").text
    with pytest.raises(OrchestratorError, match="allow_hosts"):
        flow.run("Hi", vars={"url": echo_url})


@pytest.mark.parametrize(
    "name",
    ["$vars.typo", "$flow.typo", "$flow.state.typo", "$form.typo", "$iteration", "output", "llmAgentflow_9", "typo"],
)
def test_check_warns_of_unknown_agentflow_name(name):
    flow = AgentflowBuilder()
    flow.add_reply(f"{{{{ {name} }}}}", flow.start)
    [problem] = check(flow.to_export()).problems
    assert (problem.code, problem.fatal, name in problem.cause) == ("unknown-variable", False, True)


@pytest.mark.parametrize(
    ("inputs", "problem_count"),
    [
        ({"template": "{{$vars.typo}}"}, 1),
        ({"template": "{{$flow.typo}}"}, 1),
        ({"template": "{{question}}"}, 1),
        ({"template": "{x}", "promptValues": {"x": "{{typo}}"}}, 1),
        ({"template": "{x}", "promptValues": {"x": "{{deleted_0.data.instance}}"}}, 1),
        ({"template": '{{literal}} {{"a": 1}}'}, 0),
    ],
)
def test_check_warns_of_unknown_classic_name(inputs, problem_count):
    problems = check(build_llm_chain(**inputs).to_export()).problems
    assert [problem.fatal for problem in problems] == [False] * problem_count
