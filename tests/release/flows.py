"""Draws the flows of the fixture. The tests load the saved JSON, so a change to a builder does not affect them."""

from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder, create_custom_input
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_team

TOOLS = ("get_balance", "pay")


def _add_tools(canvas, names=TOOLS):
    return [canvas.add_node("customTool", selectedTool=name) for name in names]


def _add_subflow_tool(canvas):
    return [canvas.add_node("ChatflowTool", selectedChatflow="child", name="ask_flow")]


def _draw_chain(add_tools=_add_tools):
    canvas = FlowiseBuilder()
    canvas.add_node(
        "toolAgent", model=canvas.add_model(), memory=canvas.add_node("bufferMemory"), tools=add_tools(canvas)
    )
    return canvas


def _draw_team(add_tools=_add_tools):
    canvas = FlowiseBuilder()
    return build_team({"workerName": "Clerk", "tools": add_tools(canvas)}, canvas=canvas)


def _draw_sequential():
    canvas = SequentialBuilder()
    return canvas.add_end(canvas.add_agent("Clerk", canvas.add_llm("Planner"), tools=_add_tools(canvas)))


def _draw_sequential_approval(*, tool_node):
    canvas = SequentialBuilder()
    auditor = canvas.add_agent("Auditor", canvas.add_llm("Planner"), tools=_add_tools(canvas, ["get_balance"]))
    inputs = {"tools": _add_tools(canvas, ["pay"]), "interrupt": True}
    if not tool_node:
        return canvas.add_end(canvas.add_agent("Clerk", auditor, **inputs))
    payment = canvas.add_node("seqToolNode", toolNodeName="Payment", llmNode=canvas.add_llm("Clerk", auditor), **inputs)
    return canvas.add_end(canvas.add_llm("Teller", payment))


def _draw_sequential_subflow():
    canvas = SequentialBuilder()
    inputs = {"seqExecuteFlowName": "Call", "selectedFlow": "child", "seqExecuteFlowInput": "userQuestion"}
    return canvas.add_end(canvas.add_node("seqExecuteFlow", sequentialNode=[canvas.add_llm("Planner")], **inputs))


def _select_tools(*names):
    return [("customTool", {"selectedTool": name}) for name in names]


def _draw_agentflow(tools=TOOLS, guarded=(), **start):
    canvas = AgentflowBuilder(**start)
    planner = canvas.add_llm("Planner", canvas.start)
    canvas.add_agent("Clerk", planner, tools=_select_tools(*tools), guarded=_select_tools(*guarded))
    return canvas


def _draw_agentflow_human_input():
    canvas = AgentflowBuilder()
    auditor = canvas.add_agent("Auditor", canvas.add_llm("Planner", canvas.start), tools=_select_tools("get_balance"))
    decision = canvas.add_human_input(auditor)
    canvas.add_agent("Clerk", decision[0], tools=_select_tools("pay"))
    canvas.add_reply("Not paid.", decision[1])
    return canvas


def _draw_agentflow_subflow():
    canvas = AgentflowBuilder()
    planner = canvas.add_llm("Planner", canvas.start)
    canvas.add_node("executeFlow", planner, executeFlowSelectedFlow="child", executeFlowInput="{{ question }}")
    return canvas


def _add_planner(builder):
    return builder.add_chat(builder.start, systemPrompt="[Planner]", isResponseAnswerText=False)


def _add_tool_caller(builder, previous, names, **inputs):
    caller = builder.add_chat(previous, type_="tools", **inputs)
    for name in names:
        account = create_custom_input(value_type="string", toolDescription="The account.")
        builder.attach_tool(caller, builder.add_plugin_call(name, id=name, account=account))
    return caller


def _draw_fastgpt(interaction=None):
    builder = FastGPTBuilder()
    previous = _add_tool_caller(builder, _add_planner(builder), ["get_balance"], isResponseAnswerText=False)
    if interaction == "choice":
        choice = builder.add_user_select("Pay?", ["approve", "reject"], previous)
        builder.add_answer("Not paid.", choice.select_handle("reject"))
        previous = choice.select_handle("approve")
    elif interaction == "form":
        previous = builder.add_form("Which account?", [{"key": "account", "required": True}], previous)
    _add_tool_caller(builder, previous, ["pay"])
    return builder


def _draw_fastgpt_subflow():
    builder = FastGPTBuilder()
    builder.add_node(
        "appModule", _add_planner(builder), node={"pluginId": "fastgpt_child"}, userChatInput=builder.question
    )
    return builder


def draw_flows():
    """Return each export by its file's stem."""
    fields = [{"type": "string", "name": name, "label": name} for name in ("task", "account")]
    canvases = {
        "chain": _draw_chain(),
        "chain_subflow": _draw_chain(_add_subflow_tool),
        "team": _draw_team(),
        "team_subflow": _draw_team(_add_subflow_tool),
        "sequential": _draw_sequential(),
        "sequential_agent_approval": _draw_sequential_approval(tool_node=False),
        "sequential_tool_node_approval": _draw_sequential_approval(tool_node=True),
        "sequential_subflow": _draw_sequential_subflow(),
        "agentflow": _draw_agentflow(),
        "agentflow_tool_approval": _draw_agentflow(["get_balance"], ["pay"]),
        "agentflow_human_input": _draw_agentflow_human_input(),
        "agentflow_form": _draw_agentflow(startInputType="formInput", formInputTypes=fields),
        "agentflow_subflow": _draw_agentflow_subflow(),
        "fastgpt": _draw_fastgpt(),
        "fastgpt_choice": _draw_fastgpt("choice"),
        "fastgpt_form": _draw_fastgpt("form"),
        "fastgpt_subflow": _draw_fastgpt_subflow(),
    }
    return {name: canvas.to_export() for name, canvas in canvases.items()}
