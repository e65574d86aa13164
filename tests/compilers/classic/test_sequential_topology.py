"""Every step of a sequential flow gets a vertex of its own, or is reported."""

from orchestrator import check, load
from tests.support.flowise import SequentialBuilder


def test_step_may_have_the_name_of_a_generated_vertex(model):
    canvas = SequentialBuilder()
    payer = canvas.add_agent("Payer", tools=[canvas.add_node("calculator")], interrupt=True)
    canvas.add_end(canvas.add_llm("Payer done", payer))
    model.set_rules({"when": "[Payer done]", "text": "Finished."}, {"text": "Nothing to pay."})
    assert load(canvas.to_export()).run("Hi").text == "Finished."


def test_step_without_a_predecessor_is_reported():
    canvas = SequentialBuilder()
    canvas.add_end(canvas.add_llm("Connected"))
    canvas.add_end(canvas.add_llm("Follower", canvas.add_node("seqLLMNode", llmNodeName="Disconnected")))
    problems = check(canvas.to_export()).problems
    assert [(problem.code, problem.node, problem.fatal) for problem in problems] == [
        ("no-predecessor", "seqLLMNode_1", False)
    ]
