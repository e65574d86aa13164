"""The progress display distinguishes a tool's error from its result."""

from tests.support.flowise import FlowiseBuilder


def test_progress_shows_the_tool_error(cli, model, save_flow):
    canvas = FlowiseBuilder()
    canvas.add_node("toolAgent", model=canvas.add_model(), tools=[canvas.add_node("calculator")])
    model.set_rules({"times": 1, "calls": [{"name": "calculator", "args": {}}]}, {"text": "No result."})

    result = cli("run", save_flow(canvas), "Add", "--progress")

    assert result.stdout == "No result.\n"
    assert "◂ calculator failed: The arguments for calculator" in result.stderr
