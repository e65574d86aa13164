"""Agentflow V2 flows for the cases in recorded/agentflow.toml."""

from tests.support.agentflow import AgentflowBuilder, build_condition, build_rows, format_mention


def format_rich_text(template, *variables):
    """Return `template` as the editor saves it: an HTML paragraph with a mention of a variable at each `{}`."""
    return f"<p>{template.format(*map(format_mention, variables))}</p>"


QUESTION = format_rich_text("{}", "question")
OUTPUT = format_rich_text("{}", "output")


def draw_agent_tools():
    flow = AgentflowBuilder()
    arguments = [{"inputArgName": "input", "inputArgValue": format_rich_text("{} + 1", "question")}]
    tool = flow.add_node("tool", flow.start, toolAgentflowSelectedTool="calculator", toolInputArgs=arguments)
    flow.add_agent("solver", tool, system=format_rich_text("[solver] Start from {}.", tool.id), tools=["calculator"])
    return flow


def draw_condition():
    flow = AgentflowBuilder()
    conditions = (
        build_condition(QUESTION, "contains", "<p>help</p>"),
        build_condition(QUESTION, "larger", "<p>100</p>", "number"),
    )
    route = flow.add_condition(flow.start, *conditions)
    flow.add_llm(
        "closer", flow.add_llm("helper", route[0]), flow.add_llm("big", route[1]), flow.add_llm("other", route[2])
    )
    return flow


def draw_condition_agent():
    flow = AgentflowBuilder()
    scenarios = "wants a refund", "wants a recipe", "anything else"
    instructions = "<p>[intent] Sort the request.</p>"
    route = flow.add_condition_agent(
        flow.start, *scenarios, Instructions=instructions, Input=QUESTION, EnableMemory=True
    )
    flow.add_reply(format_rich_text("Refund noted: {}", "question"), route[0])
    flow.add_llm("chef", route[1])
    flow.add_reply("<p>Cannot help.</p>", route[2])
    return flow


def draw_human_input():
    flow = AgentflowBuilder(state={"draft": ""})
    drafter = flow.add_llm("drafter", flow.start, UpdateState=build_rows(draft=OUTPUT))
    review = flow.add_human_input(drafter, text="<p>Send it?</p>", humanInputEnableFeedback=True)
    flow.add_reply(format_rich_text("Sent: {}", "$flow.state.draft"), review[0])
    flow.add_reply(format_rich_text("Dropped {} because {}", drafter.id, review.id), review[1])
    return flow


def draw_iteration():
    flow = AgentflowBuilder()
    split = flow.add_function("return $input.split(',').map((name) => ({ name }))", flow.start)
    iteration = flow.add_iteration(format_rich_text("{}", split.id), split)
    flow.add_llm("namer", inside=iteration, user=format_rich_text("Describe {}", "$iteration.name"), EnableMemory=False)
    flow.add_llm("summer", iteration, user=format_rich_text("All: {}", iteration.id), EnableMemory=False)
    return flow


def draw_join():
    flow = AgentflowBuilder()
    short = flow.add_llm("short", flow.start, user=QUESTION, EnableMemory=False)
    long = flow.add_llm("long", flow.start, user=QUESTION, EnableMemory=False)
    longer = flow.add_llm("longer", long, user=format_rich_text("{}", long.id), EnableMemory=False)
    flow.add_llm("join", short, longer, user=format_rich_text("{} and {}", short.id, longer.id), EnableMemory=False)
    return flow


def draw_loop():
    flow = AgentflowBuilder()
    guesser = flow.add_llm("guesser", flow.start)
    route = flow.add_condition(guesser, build_condition(format_rich_text("{}", guesser.id), "equal", "<p>walrus</p>"))
    flow.add_reply(format_rich_text("Got it: {}", guesser.id), route[0])
    flow.add_loop(guesser, route[1], max_loops=3, fallbackMessage="<p>Out of guesses.</p>")
    return flow


def draw_state():
    flow = AgentflowBuilder(state={"basket": "bag", "item": "none"}, startPersistState=True)
    fields = [
        {"key": "item", "type": "string", "description": "what to buy"},
        {"key": "count", "type": "number", "description": "how many"},
    ]
    update = build_rows(item=format_rich_text("{}", "output.item"))
    picker = flow.add_llm("picker", flow.start, StructuredOutput=fields, UpdateState=update)
    code = "return `${$flow.state.basket}+${$count} ${$flow.state.item}`"
    variables = {"count": format_rich_text("{}", f"{picker.id}.output.count")}
    function = flow.add_function(code, picker, variables=variables, update={"basket": OUTPUT})
    flow.add_reply(format_rich_text("Basket: {}", "$flow.state.basket"), function)
    return flow


def draw_variables_memory():
    flow = AgentflowBuilder()
    system = format_rich_text("[chat] You work for {}.", "$vars.firm")
    chat = flow.add_llm("chat", flow.start, system=system, ReturnResponseAs="assistantMessage")
    user = format_rich_text("Edit &lt;{}&gt; for <strong>{}</strong>", chat.id, "question")
    flow.add_llm("editor", chat, user=user, EnableMemory=False)
    return flow
