"""A conversation that outgrows the model's context window continues."""

import json

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import FakeListChatModel

from orchestrator import RunError, load
from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_chat, build_team, get_request_text
from tests.support.vendor import VendorResponse, build_event_stream, serve_vendor

WINDOW_SIZE = 4000
OVERFLOW_ERRORS = {
    "openai": {"message": "Please reduce the length.", "code": "context_length_exceeded"},
    "vllm": {"message": "This model's maximum context length is 2048 tokens. However, you requested 3000 tokens."},
    "anthropic": {"message": "prompt is too long: 200251 tokens > 200000 maximum"},
    "anthropic_output": {"message": "input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000"},
    "gemini": {"message": "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)."},
    "llama_cpp": {"message": "the request exceeds the available context size", "type": "exceed_context_size_error"},
    "ollama": {"message": "the input length exceeds the context length"},
}


def build_completion(message, finish_reason="stop", **fields):
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}], **fields}


def build_tool_call(name, arguments, call_id="call_1"):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return build_completion({"tool_calls": [call]}, "tool_calls")


class SmallModel:
    """Rejects a request above `WINDOW_SIZE` characters, and records the accepted and the rejected ones."""

    def __init__(self):
        self.accepted, self.rejected, self.error = [], [], OVERFLOW_ERRORS["openai"]

    def __call__(self, request):
        body = request.json
        if len(get_request_text(body)) > WINDOW_SIZE:
            self.rejected.append(body)
            return VendorResponse({"error": self.error}, 400)
        self.accepted.append(body)
        tool_name = body["tools"][0]["function"]["name"] if "tools" in body else None
        if tool_name == "route":
            return build_tool_call("route", {"next": "FINISH" if "name" in body["messages"][-2] else "writer"})
        if tool_name and body["messages"][-1]["role"] != "tool":
            return build_tool_call(tool_name, {"input": "1+1"}, f"call_{len(self.accepted)}")
        return build_completion({"content": f"Reply {len(self.accepted)}. " + "a" * 200})


@pytest.fixture
def vendor(monkeypatch):
    with serve_vendor() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-scripted-0123456789")
        yield server


@pytest.fixture
def small_model(vendor):
    vendor.set_responses(model := SmallModel())
    return model


def build_question(index):
    return f"Question {index}. " + "q" * 200


def run_turns(canvas, turn_count):
    """Load the flow again for each turn, as the command line does."""
    return [
        load(canvas.to_export(), id="flow", db="sessions.db").run(build_question(index), session="ada")
        for index in range(turn_count)
    ]


def build_sequential():
    canvas = SequentialBuilder()
    return canvas.add_end(canvas.add_llm("Writer"))


def build_agentflow(**inputs):
    flow = AgentflowBuilder()
    flow.add_llm("Writer", flow.start, **inputs)
    return flow


def build_workflow():
    workflow = FastGPTBuilder()
    workflow.add_chat(workflow.start, history=100, systemPrompt="Be brief.")
    return workflow


def build_workflow_with_variable():
    workflow = FastGPTBuilder()
    workflow.add_chat(workflow.start, history=0, systemPrompt="Earlier: {{histories}}")
    return workflow


def build_templated_chain():
    canvas = FlowiseBuilder()
    prompt = canvas.add_node(
        "chatPromptTemplate", systemMessagePrompt="Earlier: {chat_history}", humanMessagePrompt="{q}"
    )
    canvas.add_node(
        "conversationChain", model=canvas.add_model(), memory=canvas.add_node("bufferMemory"), chatPromptTemplate=prompt
    )
    return canvas


FLOW_BUILDERS = {
    "chain": build_chat,
    "team": lambda: build_team("Writer"),
    "sequential": build_sequential,
    "agentflow": build_agentflow,
    "fastgpt": build_workflow,
    "chain_text": build_templated_chain,
    "agentflow_text": lambda: build_agentflow(system="Earlier: {{ chat_history }}", EnableMemory=False),
    "fastgpt_text": build_workflow_with_variable,
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FLOW_BUILDERS)
def test_oldest_turns_are_omitted_with_notice(kind, small_model):
    results = run_turns(FLOW_BUILDERS[kind](), 16)

    request = small_model.accepted[-1]
    assert request["messages"][0]["role"] == "system"
    assert build_question(15) in get_request_text(request)
    assert build_question(14) in get_request_text(request)
    assert build_question(0) not in get_request_text(request)
    assert not results[0].notices
    assert "oldest turns are omitted" in results[-1].notices[0]
    assert len(small_model.rejected) == (2 if kind == "team" else 1)


@pytest.mark.slow
def test_omitted_turns_remain_stored(small_model, vendor):
    run_turns(build_chat(), 12)
    vendor.set_responses(build_completion({"content": "Yes."}))
    larger = build_chat()
    larger.nodes["chatOpenAI_0"]["data"]["inputs"]["modelName"] = "gpt-4.1"

    run_turns(larger, 1)

    assert len(vendor.requests[-1].json["messages"]) == 1 + 2 * 12 + 1


@pytest.mark.slow
def test_tool_call_is_omitted_together_with_its_result(small_model):
    canvas = SequentialBuilder()
    caller = canvas.add_llm("Caller")
    tools = canvas.add_node("seqToolNode", toolNodeName="Tools", llmNode=caller, tools=[canvas.add_node("calculator")])

    run_turns(canvas.add_end(canvas.add_llm("Writer", tools)), 20)

    assert small_model.rejected
    for messages in (request["messages"] for request in small_model.accepted):
        call_ids = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        assert call_ids == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        assert messages[1]["content"].startswith("Question")


def build_history(message_count):
    roles = ["userMessage", "apiMessage"]
    return [{"role": roles[index % 2], "content": build_question(index)} for index in range(message_count)]


@pytest.mark.slow
@pytest.mark.parametrize("provider", OVERFLOW_ERRORS)
def test_overflow_error_is_recognized(provider, small_model):
    small_model.error = OVERFLOW_ERRORS[provider]

    assert load(build_chat().to_export()).run("Hello", history=build_history(20)).text.startswith("Reply 1.")


def test_langchain_overflow_error_is_recognized():
    class StrictModel(FakeListChatModel):
        def _generate(self, messages, *args, **kwargs):
            if len(messages) > 10:
                raise ContextOverflowError("Rejected.")
            return super()._generate(messages, *args, **kwargs)

    flow = load(build_chat().to_export(), replace={"chatOpenAI_0": StrictModel(responses=["Hello"])})

    assert flow.run("Hello", history=build_history(20)).text == "Hello"


def test_other_bad_request_is_not_retried(small_model):
    small_model.error = {"message": "Invalid 'temperature'."}

    with pytest.raises(RunError, match="temperature"):
        load(build_chat().to_export()).run("Hello", history=build_history(20))

    assert len(small_model.rejected) == 1


@pytest.mark.slow
def test_oversized_question_fails_after_bounded_retries(small_model):
    with pytest.raises(RunError, match=r'"Chat".*current turn exceeds.*Shorten the question'):
        load(build_chat().to_export()).run("q" * 5000, history=build_history(900))

    assert len(small_model.rejected) <= 8
    assert len(small_model.rejected[-1]["messages"]) == 2


def test_reply_that_fills_window_is_requested_again(vendor):
    usage = {"prompt_tokens": 2040, "completion_tokens": 8, "total_tokens": 2048}
    vendor.set_responses(
        build_completion({"content": "The"}, "length", usage=usage), build_completion({"content": "The end."})
    )

    assert load(build_chat().to_export()).run("Hello", history=build_history(20)).text == "The end."
    assert len(vendor.requests[1].json["messages"]) < len(vendor.requests[0].json["messages"])


def test_streamed_reply_that_fills_window_shrinks_next_request(vendor):
    usage = {"prompt_tokens": 2040, "completion_tokens": 8, "total_tokens": 2048}
    chunk = {"choices": [{"delta": {"content": "The"}, "finish_reason": "length"}], "usage": usage}
    vendor.set_responses(build_event_stream(chunk), build_completion({"content": "The end."}))
    flow = load(build_chat().to_export(), db=":memory:")

    *_, done = flow.stream("Hello", session="ada", history=build_history(20))
    flow.run("Hello", session="ada", history=build_history(20))

    assert any("token limit" in notice for notice in done.result.notices)
    assert len(vendor.requests[1].json["messages"]) < len(vendor.requests[0].json["messages"])


def build_summary_chain():
    canvas = FlowiseBuilder()
    memory = canvas.add_node("conversationSummaryMemory", model=canvas.add_model())
    canvas.add_node("conversationChain", model=canvas.add_model(), memory=memory)
    return canvas


def build_two_step_agentflow():
    flow = AgentflowBuilder()
    flow.add_llm("Editor", flow.add_llm("Writer", flow.start, EnableMemory=False), MemoryType="conversationSummary")
    return flow


SUMMARY_BUILDERS = {
    "chain": build_summary_chain,
    "agentflow": lambda: build_agentflow(MemoryType="conversationSummary"),
    "agentflow_buffer": lambda: build_agentflow(MemoryType="conversationSummaryBuffer", MemoryMaxTokenLimit=100),
    "agentflow_second_step": build_two_step_agentflow,
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SUMMARY_BUILDERS)
def test_summary_request_holds_only_new_messages(kind, small_model):
    run_turns(SUMMARY_BUILDERS[kind](), 12)

    prompts = [text for text in map(get_request_text, small_model.accepted) if "Summary so far" in text]
    assert not small_model.rejected
    assert len(prompts) <= 12
    assert "Summary so far:\nReply" in prompts[-1]
    assert build_question(8) not in prompts[-1]
    assert all(build_question(index) in "".join(prompts) for index in range(10))


def test_oversized_history_is_summarized_in_batches(small_model):
    load(SUMMARY_BUILDERS["agentflow"]().to_export()).run("Hello", history=build_history(100))

    batches = [get_request_text(request).partition("What was said since:\n")[2] for request in small_model.accepted]
    assert all(build_question(index) in "".join(batches) for index in range(100))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["chain", "agentflow"])
def test_empty_summary_replaces_nothing(kind, model):
    model.set_rules(
        {"last": "Summary so far", "times": 1, "text": "Allergic."}, {"last": "Summary so far", "text": " "}
    )

    results = run_turns(SUMMARY_BUILDERS[kind](), 4)

    text = get_request_text(model.requests[-1])
    assert "Allergic." in text
    assert [text.count(build_question(index)) for index in range(4)] == [0, 1, 1, 1]
    assert "summary was empty" in results[-1].notices[0]
