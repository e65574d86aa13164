"""Tests of the nodes that call a model or search a knowledge base."""

import json

import pytest
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.retrievers import BaseRetriever

from orchestrator import RunError, check, load
from tests.support.fastgpt import (
    FastGPTBuilder,
    create_custom_input,
    create_typed_input,
    get_variable_ref,
    join_answer_tokens,
    list_finished_nodes,
)


def get_message_contents(request):
    return [message["content"] for message in request["messages"]]


def test_chat_sends_settings_and_configured_history_turns(model):
    model.set_rules({"text": "Yes."})
    builder = FastGPTBuilder()
    builder.add_chat(
        builder.start,
        model="qwen-plus",
        systemPrompt="Be brief.",
        history=1,
        temperature=7,
        maxToken=50,
        aiChatStopSign="a,b|c",
        aiChatResponseFormat="json_schema",
        aiChatJsonSchema="{name: 'n', schema: {type: 'object'}}",
    )
    for question in "123":
        assert builder.load().run(question, session="s").text == "Yes."
    request = model.requests[-1]
    assert get_message_contents(request) == ["Be brief.", "2", "Yes.", "3"]
    assert (request["model"], request["temperature"], request["stop"]) == ("qwen-plus", 0.7, ["a,b", "c"])
    assert request["response_format"]["json_schema"]["name"] == "n"


def test_chat_without_answer_output_passes_history_to_next_chat(model):
    model.set_rules({"last": "Hi", "text": "Draft."}, {"text": "Final."})
    builder = FastGPTBuilder({"key": "llm", "defaultValue": "picked"})
    first = builder.add_chat(builder.start, isResponseAnswerText=False)
    builder.add_chat(
        first,
        model=get_variable_ref("llm"),
        history=create_typed_input(first["history"], "chatHistory"),
        userChatInput="Better.",
    )
    events = list(builder.load().stream("Hi"))
    assert join_answer_tokens(events) == events[-1].result.text == "Final."
    assert (get_message_contents(model.requests[1]), model.requests[1]["model"]) == (
        ["Hi", "Draft.", "Better."],
        "picked",
    )


def test_model_can_be_replaced():
    builder = FastGPTBuilder()
    builder.add_chat(builder.start, id="chat")
    assert [need.name for need in check(builder.to_export()).needs] == ["OPENAI_API_KEY"]
    assert load(builder.to_export(), replace={"chat": FakeListChatModel(responses=["Mine."])}).run("Hi").text == "Mine."


def test_chat_without_question_raises_run_error(model):
    builder = FastGPTBuilder()
    builder.add_chat(builder.start)
    with pytest.raises(RunError, match="no question"):
        builder.load().run("")


def test_images_are_sent_only_when_vision_is_enabled(model):
    for vision in (True, False):
        builder = FastGPTBuilder()
        builder.add_chat(builder.start, aiChatVision=vision, fileUrlList=[builder.start["userFiles"]])
        builder.load().run("What?", uploads=[{"mime": "image/png", "data": "data:image/png;base64,AAAA"}])
    assert ["AAAA" in json.dumps(request) for request in model.requests] == [True, False]


@pytest.mark.parametrize(
    ("reply", "expected_class"),
    [("k1", "Sales"), ("k10", "Bugs"), ("It is Bugs.", "Bugs"), ("?", "Rest"), ("<think>Not k1.</think>z", "Rest")],
)
def test_classifier_selects_branch_from_reply(model, reply, expected_class):
    model.set_rules({"text": reply})
    builder = FastGPTBuilder()
    classes = {"k1": "Sales", "k10": "Bugs", "z": "Rest"}
    node = builder.add_chat(
        builder.start, type_="classifyQuestion", agents=[{"key": k, "value": v} for k, v in classes.items()]
    )
    for key, value in classes.items():
        builder.add_answer(f"{value}={node['cqResult']}", node.select_handle(key))
    for _ in range(2):
        result = builder.load().run("Hi", session="s")
        assert result.text == f"{expected_class}={expected_class}"
        assert ["names no class" in notice for notice in result.notices] == ([True] if reply == "?" else [])
    assert [f"of the class: {expected_class}" in get_message_contents(request)[0] for request in model.requests] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"data": {"city": "Oslo", "days": 2, "extra": 1}}, '{"city":"Oslo","days":2} true Oslo'),
        ({"data": {"city": ""}}, '{"days":1} false '),
        ({"text": "No idea."}, '{"days":1} false '),
    ],
)
def test_extraction_outputs_declared_fields_and_defaults(model, rule, expected):
    model.set_rules(rule)
    builder = FastGPTBuilder()
    keys = [{"key": "city"}, {"key": "days", "valueType": "number", "required": True, "defaultValue": "1"}]
    node = builder.add_node("contentExtract", builder.start, model="m", content=builder.question, extractKeys=keys)
    builder.add_answer(f"{node['fields']} {node['success']} {node['city']}", node)
    assert builder.load().run("Hi").text == expected


def test_query_extension_outputs_deduplicated_queries(model):
    model.set_rules({"text": '```json\n["tide times", "tides"]\n```'})
    builder = FastGPTBuilder()
    node = builder.add_chat(builder.start, type_="cfr")
    builder.add_answer(node["system_text"], node)
    assert builder.load().run("tides").text == '["tides","tide times"]'


def build_tool_flow():
    builder = FastGPTBuilder({"key": "last"})
    caller = builder.add_chat(builder.start, type_="tools", id="caller")
    tool = builder.add_node(
        "toolParams", id="double", n=create_custom_input(None, "number", toolDescription="A number", required=True)
    )
    builder.attach_tool(caller, tool)
    return builder, caller, tool


def build_tool_call_rule(*numbers):
    return {"times": 1, "calls": [{"name": "double", "args": {"n": n}} for n in numbers]}


def test_tool_chain_shares_flow_variables(model):
    model.set_rules(build_tool_call_rule(2, 5), {"text": "Done."})
    builder, caller, tool = build_tool_flow()
    code = builder.add_code(
        "const main = ({n}) => ({twice: n * 2})", tool, n=create_custom_input(tool["n"]), outputs=["twice"]
    )
    builder.add_variable_update(get_variable_ref("last"), code["twice"], code)
    builder.add_answer("last={{last}}", caller)
    events = list(builder.load().stream("Hi"))
    assert join_answer_tokens(events) == events[-1].result.text == "Done.\nlast=10"
    assert model.requests[0]["tools"][0]["function"]["parameters"] == {
        "type": "object",
        "properties": {"n": {"type": "number", "description": "A number"}},
        "required": ["n"],
    }
    assert get_message_contents(model.requests[1])[-2:] == ['{\n  "twice": 4\n}', '{\n  "twice": 10\n}']


def test_stop_node_ends_tool_loop_without_another_model_call(model):
    model.set_rules(build_tool_call_rule(2))
    builder, _, tool = build_tool_flow()
    builder.add_node("stopTool", builder.add_answer(f"Got {tool['n']}", tool))
    assert (builder.load().run("Hi").text, len(model.requests)) == ("Got 2", 1)


def test_tool_error_is_sent_to_model(model):
    model.set_rules(build_tool_call_rule(2), {"text": "Sorry."})
    builder, _, tool = build_tool_flow()
    builder.add_code("function main() { throw Error('boom') }", tool, node={"catchError": False})
    result = builder.load().run("Hi")
    assert result.text == "Sorry."
    assert "boom" in get_message_contents(model.requests[1])[-1]
    assert "boom" in result.notices[0]


def test_tool_chain_can_pause_and_resume(model):
    model.set_rules(build_tool_call_rule(2, 3), {"text": "Done."})
    builder, _, tool = build_tool_flow()
    user_select = builder.add_user_select(f"Use {tool['n']}?", ["yes"], tool)
    builder.add_answer(f"Used {tool['n']}.", user_select.select_handle("yes"))
    turns = [builder.load().run(text, session="s") for text in ("Hi", "yes", "yes")]
    assert [turn.pending and turn.pending.prompt for turn in turns] == ["Use 2?", "Use 3?", None]
    assert [turn.text for turn in turns] == ["Use 2?", "Used 2.", "Used 3.Done."]
    assert (len(model.requests), get_message_contents(model.requests[1])[-2:]) == (2, ["Used 2.", "Used 3."])
    assert list_finished_nodes(turns[2])[-1] == "caller"


class StaticRetriever(BaseRetriever):
    texts: list[str]

    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(text, metadata={"source": "static"}) for text in self.texts]


def add_dataset_search(builder, dataset, **inputs):
    return builder.add_node(
        "datasetSearchNode", builder.start, datasets=dataset, userChatInput=builder.question, **inputs
    )


def test_searches_are_merged_by_rank_and_quoted(model):
    builder = FastGPTBuilder()
    one, two = (
        add_dataset_search(builder, [{"datasetId": "one"}], limit=2),
        add_dataset_search(builder, [], id="emptied"),
    )
    merged = builder.add_node(
        "datasetConcatNode",
        one,
        two,
        a=create_custom_input(one["quoteQA"]),
        b=create_custom_input(two["quoteQA"]),
        limit=100,
    )
    prompts = {"quoteTemplate": "{{index}} {{q}} ({{source}})", "quotePrompt": "{{quote}}\nQ: {{question}}"}
    builder.add_chat(merged, quoteQA=merged["quoteQA"], **prompts)
    assert {"stores.one", "stores.emptied"} < {need.name for need in check(builder.to_export()).needs}
    stores = {
        "one": StaticRetriever(texts=["alpha", "past the limit" * 200]),
        "emptied": StaticRetriever(texts=["{{question}}", "gamma"]),
    }
    builder.load(stores=stores).run("Why?")
    expected = "1 alpha (static)\n------\n2 {{question}} (static)\n------\n3 gamma (static)\nQ: Why?"
    assert get_message_contents(model.requests[0]) == [expected]


def test_directory_can_be_bound_as_knowledge_base(model, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/tides.txt").write_text("The tide turns twice a day.")
    (tmp_path / "notes/bread.txt").write_text("Bread needs flour.")
    builder = FastGPTBuilder()
    search_node = add_dataset_search(builder, [{"datasetId": "notes"}], similarity=0.4)
    builder.add_chat(search_node, quoteQA=search_node["quoteQA"])
    result = builder.load(stores={"notes": {"path": "notes", "embeddings": "openAIEmbeddings"}}).run("The tide turns")
    assert [source.text for source in result.sources] == ["The tide turns twice a day."]
    assert "twice a day" in get_message_contents(model.requests[0])[0]


def test_chat_reply_is_stripped_with_and_without_streaming(model):
    model.set_rules({"text": "\n\n One  two \n"})
    builder = FastGPTBuilder()
    chat = builder.add_chat(builder.start)
    builder.add_answer(f"[{chat['answerText']}]", chat)
    flow = builder.load()
    assert flow.run("Hi").text == join_answer_tokens(flow.stream("Hi")) == "One  two\n[One  two]"


def test_chat_with_empty_file_input_receives_request_images(model):
    builder, image = FastGPTBuilder(), "data:image/png;base64,AAAA"
    builder.add_chat(builder.start, aiChatVision=True, fileUrlList=[])
    builder.load().run("Hi", uploads=[{"mime": "image/png", "data": image}])
    assert image in str(model.requests[0]["messages"])


def test_search_keeps_the_passage_that_crosses_the_limit():
    builder = FastGPTBuilder()
    add_dataset_search(builder, [{"datasetId": "notes"}], limit=2)
    result = builder.load(stores={"notes": StaticRetriever(texts=["alpha", "crosses the limit", "gamma"])}).run("Why?")
    assert [source.text for source in result.sources] == ["alpha", "crosses the limit"]


class EchoRetriever(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager=None):
        return [Document(query)]


def test_search_inputs_are_searched_separately_without_files():
    builder = FastGPTBuilder()
    texts = ["tides", "https://files.example/a.pdf", " bread ", "tides"]
    builder.add_node("datasetSearchNode", builder.start, datasets=[{"datasetId": "notes"}], datasetSearchInput=texts)
    result = builder.load(stores={"notes": EchoRetriever()}).run("Why?")
    assert [source.text for source in result.sources] == ["tides", "bread"]
