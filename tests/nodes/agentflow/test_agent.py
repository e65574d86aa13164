import pytest
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda

from orchestrator import Settings, check, load
from tests.support.agentflow import AgentflowBuilder, build_rows, get_request_messages

CALCULATOR_RULE = {"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}


def build_agent_flow(state=None, **inputs):
    flow = AgentflowBuilder(state)
    flow.add_agent("a", flow.start, **inputs)
    return flow.to_export()


@pytest.fixture
def approval_flow(model):
    """Return a loader for a flow whose tool `post` requires approval, and the list of posted texts."""
    posted = []

    def post(text: str) -> str:
        posted.append(text)
        return "Posted"

    model.set_rules({"times": 1, "calls": [{"name": "post", "args": {"text": "Hi"}}]}, {"text": "Done"})
    export = build_agent_flow(tools=["calculator"], guarded=[("customTool", {"selectedTool": "t"})])
    return lambda: load(export, settings=Settings(tools={"t": post})), posted


def test_approved_tool_runs_once_in_a_later_process(model, approval_flow):
    flow, posted = approval_flow
    paused = flow().run("Post it", session="ada")
    assert (paused.pending.tool_calls[0]["args"], posted) == ({"text": "Hi"}, [])
    assert flow().resume("proceed", session="ada").text == "Done"
    assert (posted, len(model.requests)) == (["Hi"], 2)


def test_rejected_tool_is_removed_and_model_receives_feedback(model, approval_flow):
    flow, posted = approval_flow
    flow().run("Post it", session="ada")
    assert flow().resume("reject", session="ada", feedback="Not today").text == "Done"
    assert get_request_messages(model.requests[-1])[1:] == [("user", "Post it"), ("user", "Not today")]
    assert (posted, [tool["function"]["name"] for tool in model.requests[-1]["tools"]]) == ([], ["calculator"])


def test_structured_output_after_tool_calls_is_the_only_answer(model):
    model.set_rules(CALCULATOR_RULE, {"when": "into the fields", "data": {"n": 42}}, {"text": "It is 42"})
    inputs = {"StructuredOutput": [{"key": "n", "type": "number"}], "UpdateState": build_rows(n="{{output.n}}")}
    *events, done = load(build_agent_flow(tools=["calculator"], **inputs)).stream("Q")
    answer = "".join(event.text for event in events if event.type == "token" and event.part != "aside")
    assert answer == done.result.text == '```json\n{\n  "n": 42\n}\n```'
    assert (done.result.state, done.result.steps[-1].output["usedTools"][0]["toolOutput"]) == ({"n": 42}, "42")


def test_custom_tool_reads_flow_state(model):
    tool = {"name": "peek", "func": "return $flow.state.colour"}
    model.set_rules({"times": 1, "calls": [{"name": "peek", "args": {}}]}, {"text": "Done"})
    export = build_agent_flow({"colour": "red"}, tools=[("customTool", {"selectedTool": "t"})])
    assert load(export, settings=Settings(tools={"t": tool})).run("Q").tools[0].output == "red"


@pytest.fixture
def handbook_settings(tmp_path):
    (tmp_path / "leave.txt").write_text("Leave is thirty days.")
    return Settings(stores={"s1": tmp_path / "leave.txt"})


def test_document_store_tool_returns_source_documents(model, handbook_settings):
    model.set_rules({"times": 1, "calls": [{"name": "hr_handbook", "args": {"input": "leave"}}]}, {"text": "Thirty"})
    stores = [{"documentStore": "s1:HR Handbook", "docStoreDescription": "Rules", "returnSourceDocuments": True}]
    output = (
        load(build_agent_flow(KnowledgeDocumentStores=stores), settings=handbook_settings).run("Q").steps[-1].output
    )
    assert [document["pageContent"] for document in output["sourceDocuments"]] == ["Leave is thirty days."]
    assert "stores.s1" in [need.name for need in check(build_agent_flow(KnowledgeDocumentStores=stores)).needs]


def test_vector_store_is_searched_with_its_embeddings(model):
    model.set_rules({"times": 1, "calls": [{"name": "notes", "args": {"input": "oak"}}]}, {"text": "Done"})
    row = {"vectorStore": "memoryVectorStore", "embeddingModel": "openAIEmbeddings", "knowledgeName": "Notes"}
    export = build_agent_flow(KnowledgeVSEmbeddings=[row])
    assert "Stand-in for the embedding" in " ".join(load(export, dry_run=True).run("Q").notices)
    custom_retriever = RunnableLambda(lambda query: [Document(f"About {query}")])
    assert load(export, replace={"a/memoryVectorStore": custom_retriever}).run("Q").tools[0].output == "About oak"


def test_retriever_node_returns_matching_chunks(model, handbook_settings):
    flow = AgentflowBuilder()
    flow.add_node("retriever", flow.start, retrieverKnowledgeDocumentStores=[{"documentStore": "s1:HR"}])
    result = load(flow.to_export(), settings=handbook_settings).run("How much leave?")
    assert (result.text, len(result.sources)) == ("Leave is thirty days.", 1)


def test_builtin_tools_of_another_provider_are_reported():
    assert check(build_agent_flow(ToolsBuiltInOpenAI="[]")).problems == []
    (problem,) = check(build_agent_flow(ToolsBuiltInGemini='["googleSearch"]')).problems
    assert "googleSearch" in problem.cause
