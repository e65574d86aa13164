import json
import shutil
from typing import get_type_hints

import pytest
from langchain_core.callbacks import BaseCallbackHandler

import orchestrator
from orchestrator import FlowError, LimitError, Limits, RunError, Settings, load
from orchestrator.engine.options import RunOptions
from tests.support.durable import FLOWS
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import SequentialBuilder, build_chat, build_routing_rules, build_team, get_request_text


def test_package_exports_the_documented_names():
    assert set(orchestrator.__all__) == {
        *("load", "check", "Flow", "Report", "Settings", "Limits", "Result", "Step", "Usage", "Pending", "Event"),
        *("OrchestratorError", "FlowError", "RunError", "LimitError", "StorageError", "Problem"),
        *("StepStarted", "StepEnded", "Token", "Thought", "Routed", "EdgeResolved", "ToolCalled", "ToolReturned"),
        *("SourcesRetrieved", "StateChanged", "ModelCallEnded", "Custom", "Paused", "Failed", "Done"),
        *("Source", "ToolUse", "ToolCall", "FormField", "Need", "RunOptions", "ResumeOptions"),
        *("CallOptions", "ModelCall", "Sessions", "SessionSummary", "StoredSession", "StoredTurn"),
        *("FlowSpec", "SpecNode", "SpecConnection", "AgentSpec", "BranchSpec", "create_team", "create_pipeline"),
    }
    assert all(getattr(orchestrator, name) for name in orchestrator.__all__)


async def test_sync_async_and_streaming_methods_agree_inside_a_running_loop(model):
    flow = load(build_team("Writer").to_export())
    model.set_rules(*build_routing_rules("writer") * 4)
    results = [
        flow.run("Go"),
        await flow.arun("Go"),
        list(flow.stream("Go"))[-1].result,
        [event async for event in flow.astream("Go")][-1].result,
    ]
    summaries = [
        (result.text, result.usage, [(step.agent, step.text) for step in result.reasoning]) for result in results
    ]
    assert summaries == [summaries[0]] * 4


def test_stream_yields_an_error_event_and_then_raises(model):
    model.set_rules({"status": 401})
    events = []
    with pytest.raises(RunError, match="Check the key") as raised:
        events.extend(load(build_chat().to_export()).stream("hi"))
    assert (events[-1].type, events[-1].agent, events[-1].message) == ("error", "Chat", str(raised.value))


def test_closing_a_stream_cancels_the_run_and_stores_no_message(model):
    flow = load(build_chat().to_export())
    model.set_rules({"last": "abandoned", "text": "word " * 2000, "gap": 0.1})
    for event in flow.stream("abandoned", session="s"):
        if event.type == "token":
            break
    flow.run("next", session="s")
    assert "abandoned" not in get_request_text(model.requests[-1])


def test_run_without_a_session_creates_no_file(model, tmp_path):
    load(build_chat().to_export()).run("hi")
    assert not list(tmp_path.iterdir())


def test_sessions_persist_when_the_file_is_edited_or_moved_with_its_database(model, tmp_path):
    def run_saved_flow(directory, name, question, **inputs):
        (tmp_path / directory).mkdir(exist_ok=True)
        (tmp_path / directory / name).write_text(json.dumps(build_chat(**inputs).to_export()))
        load(f"{directory}/{name}", db=f"{directory}/memory.db").run(question, session="s")
        return get_request_text(model.requests[-1])

    run_saved_flow("old", "a.json", "first")
    assert "first" in run_saved_flow("old", "a.json", "second", memoryKey="edited")
    assert "first" not in run_saved_flow("old", "b.json", "third")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    assert "first" in run_saved_flow("new", "a.json", "fourth")


def test_dry_run_sessions_are_separate_from_real_sessions(model):
    canvas = SequentialBuilder(state={"stateMemoryUI": [{"key": "asked", "type": "Append"}]})
    export = canvas.add_end(
        canvas.add_llm("Only", updateStateMemoryUI=[{"key": "asked", "value": "$flow.input"}])
    ).to_export()

    def get_stored_questions(question, **options):
        return load(export, db="memory.db", **options).run(question, session="s").state["asked"]

    assert [
        get_stored_questions("a", dry_run=True),
        get_stored_questions("b"),
        get_stored_questions("c", dry_run=True),
    ] == [["a"], ["b"], ["a", "c"]]
    assert len(model.requests) == 1


def test_missing_key_error_names_the_variable_and_the_node():
    with pytest.raises(FlowError, match=r"chatOpenAI_0.*OPENAI_API_KEY"):
        load(build_chat().to_export()).run("hi")


def test_malformed_request_error_names_the_field():
    with pytest.raises(FlowError, match=r"history\.0\.role"):
        load(build_chat().to_export()).run("hi", history=[{"role": "narrator", "content": "x"}])


def test_callbacks_receive_every_model_call(model):
    class CallCounter(BaseCallbackHandler):
        calls = 0

        def on_llm_end(self, *args, **kwargs):
            self.calls += 1

    model.set_rules(*build_routing_rules("writer"))
    load(build_team("Writer").to_export()).run("Go", config={"callbacks": [counter := CallCounter()]})
    assert counter.calls == 3


@pytest.mark.parametrize("limit", [{"model_calls": 2}, {"tokens": 20}])
def test_call_and_token_limits_raise_limit_error(model, limit):
    model.set_rules(*build_routing_rules("writer"))
    with pytest.raises(LimitError, match=f'"Boss".*`{next(iter(limit))}`'):
        load(build_team("Writer").to_export(), settings=Settings(limits=Limits(**limit))).run("Go")
    assert len(model.requests) == 2


def test_run_timeout_raises_limit_error(model):
    model.set_rules({"delay": 30, "text": "late"})
    with pytest.raises(LimitError, match="`run_seconds`"):
        load(build_chat().to_export(), settings=Settings(limits=Limits(run_seconds=0.05))).run("Go")


@pytest.mark.parametrize("status", [429, 500, 503])
def test_transient_provider_error_is_retried(model, status):
    model.set_rules({"times": 3, "status": status, "headers": {"retry-after-ms": "1"}}, {"text": "At last."})
    assert load(build_chat().to_export()).run("hi").text == "At last."


def test_truncated_stream_raises_an_error_that_names_the_node(model):
    model.set_rules({"text": "one two three four", "cut": True})
    with pytest.raises(RunError, match='"Chat"'):
        list(load(build_chat().to_export()).stream("hi"))


def test_reply_truncated_by_the_token_limit_raises_or_adds_a_notice(model):
    model.set_rules({"text": "It was a dark and", "finish": "length"})
    flow = load(build_chat().to_export())
    with pytest.raises(LimitError, match=r'"Chat".*token limit'):
        flow.run("hi")
    truncated = flow.run("hi", overrides={"maxTokens": 5})
    assert truncated.text == "It was a dark and"
    assert truncated.notices == ['"Chat": The reply was cut at the model\'s token limit.']


def test_reply_that_violates_the_schema_is_retried_once(model):
    canvas = SequentialBuilder()
    flow = load(
        canvas.add_end(canvas.add_llm("Grader", llmStructuredOutput=[{"key": "score", "type": "Number"}])).to_export()
    )
    model.set_rules({"times": 1, "data": {"score": "high"}}, {"text": 'Sure: {"score": 9}'})
    assert flow.run("Go").text == '{"score":9}'
    model.set_rules({"text": "I would rather not."})
    with pytest.raises(RunError, match=r'"Grader".*required fields'):
        flow.run("Go")


@pytest.mark.parametrize("method", ["run", "stream"])
def test_oversized_reply_raises_limit_error_without_a_retry(model, method):
    model.set_rules({"text": "x" * 3000})
    flow = load(build_chat().to_export(), settings=Settings(limits=Limits(response_mb=0.002)))
    with pytest.raises(LimitError, match=r'"Chat".*`response_mb`'):
        list(flow.stream("hi")) if method == "stream" else flow.run("hi")
    assert len(model.requests) == 1


def test_invalid_answer_returns_the_state_of_the_pause():
    builder = FastGPTBuilder({"key": "city", "type": "input"})
    builder.add_user_select("Sure?", ["Yes"], builder.start)
    flow = builder.load()
    flow.run("Hi", session="s", vars={"city": "Oslo"})
    for _ in range(2):
        result = flow.run("Perhaps", session="s")
        assert (result.pending.kind, result.state) == ("choice", {"city": "Oslo"})


@pytest.mark.parametrize(
    "method", ["run", "arun", "stream", "astream", "resume", "aresume", "stream_request", "execute_request"]
)
def test_type_hints_of_flow_methods_can_be_evaluated(method):
    assert "return" in get_type_hints(getattr(load(build_chat().to_export()), method))
    assert "config" in get_type_hints(RunOptions)


def test_tool_function_with_an_undefined_type_hint_raises_flow_error(model):
    def pay(whom: str) -> Receipt:  # noqa: F821
        """Send money."""

    with pytest.raises(FlowError, match=r"function pay.*'Receipt'.*TYPE_CHECKING"):
        load(FLOWS["chain"], settings=Settings(tools={"pay": pay})).run("Pay Ada")
