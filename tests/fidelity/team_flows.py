"""Supervisor teams for the cases in recorded/team.toml."""

from tests.support.flowise import FlowiseBuilder, build_team


def draw_memory():
    return build_team("Helper", supervisorName="Supervisor")


def draw_prompt_values():
    canvas = FlowiseBuilder()
    seller = {
        "workerName": "Seller",
        "workerPrompt": "[Seller] Sell {product} for {firm} to: {ask}",
        "promptValues": {"product": "kayaks", "firm": "{{$vars.firm}}", "ask": "{{question}}"},
        "model": canvas.add_model(modelName="gpt-4o"),
    }
    return build_team(seller, canvas=canvas, memory=False, supervisorName="Supervisor")


def draw_recursion_limit():
    return build_team("Digger", memory=False, supervisorName="Supervisor", recursionLimit="6")


def draw_routing():
    return build_team("Fact Finder", "Writer", "Idle", memory=False, supervisorName="Supervisor")


def draw_summarization():
    return build_team("Scout", memory=False, supervisorName="Supervisor", summarization=True)


def draw_worker_tools():
    canvas = FlowiseBuilder()
    counter = {"workerName": "Counter", "tools": [canvas.add_node("calculator")]}
    return build_team(counter, "Reporter", canvas=canvas, memory=False, supervisorName="Supervisor")
