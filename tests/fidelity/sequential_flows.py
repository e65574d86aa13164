"""Sequential agent flows for the cases in recorded/sequential.toml."""

from tests.support.flowise import SequentialBuilder


def build_state(*rows):
    """Return the inputs of a state node. Each row is a key, a reducer type and an optional default value."""
    return {"stateMemoryUI": [dict(zip(("key", "type", "defaultValue"), row, strict=False)) for row in rows]}


def build_update(**values):
    return {"updateStateMemoryUI": [{"key": key, "value": value} for key, value in values.items()]}


def build_prompt(template, **values):
    return {"systemMessagePrompt": template, "promptValues": values}


def build_conditions(*rows):
    return {"conditionUI": [dict(zip(("variable", "operation", "value", "output"), row, strict=True)) for row in rows]}


def draw_agent_then_llm():
    canvas = SequentialBuilder(memory=False)
    planner = canvas.add_agent("Planner", tools=[canvas.add_node("calculator")])
    template = "[Writer] Plan was <{plan}> for {who}."
    prompt = build_prompt(template, plan=str(planner), who="{{$vars.reader}}", q="{{question}}")
    model = canvas.add_model(modelName="gpt-4o")
    return canvas.add_end(
        canvas.add_llm("Writer", planner, model=model, humanMessagePrompt="Now write about {q}.", **prompt)
    )


def draw_approval():
    canvas = SequentialBuilder()
    approval = {"approvalPrompt": "[approval] Ask about {tools}", "approveButtonText": "Go", "rejectButtonText": "Stop"}
    return canvas.add_end(canvas.add_agent("Payer", tools=[canvas.add_node("calculator")], interrupt=True, **approval))


def draw_branch_merge():
    canvas = SequentialBuilder(memory=False, state=build_state(("views", "Append")))
    opener, update = canvas.add_llm("Opener"), build_update(views="$flow.output.content")
    left, right = canvas.add_llm("Left", opener, **update), canvas.add_llm("Right", opener, **update)
    prompt = build_prompt("[Merger] {n} views", n="$flow.state.views.length")
    return canvas.add_end(canvas.add_llm("Merger", left, canvas.add_llm("Further", right), **prompt))


def draw_condition_agent():
    canvas = SequentialBuilder(memory=False)
    field = {"key": "desk", "type": "Enum", "enumValues": "BILLING, TECH, NONE", "description": "the desk"}
    router = canvas.add_node(
        "seqConditionAgent",
        conditionAgentName="Router",
        sequentialNode=[canvas.add_agent("Front")],
        systemMessagePrompt="[Router] Pick a desk.",
        humanMessagePrompt="Which desk?",
        conditionAgentStructuredOutput=[field],
        **build_conditions(*(("$flow.output.desk", "Is", route.upper(), route) for route in ("Billing", "Tech"))),
    )
    return canvas.add_end(
        canvas.add_agent("Biller", router["Billing"]), canvas.add_agent("Techie", router["Tech"]), router["End"]
    )


def draw_condition_code():
    canvas = SequentialBuilder(memory=False)
    measure = canvas.add_function("Measure", "return 'length ' + $flow.input.length", returnValueAs="humanMessage")
    code = """
        const last = $flow.state.messages[$flow.state.messages.length - 1]
        if (Number(last.content.split(' ')[1]) > Number($vars.limit)) return "Long"
        if ($flow.input) return "Short"
        return "End"
    """
    route = canvas.add_condition(
        "By Size", measure, selectedConditionFunctionTab="conditionFunction", conditionFunction=code
    )
    return canvas.add_end(
        canvas.add_llm("Trimmer", route["Long"]), canvas.add_llm("Padder", route["Short"]), route["End"]
    )


def draw_condition_table():
    canvas = SequentialBuilder(memory=False)
    conditions = build_conditions(
        ("$seqLLMNode_0", "Contains", "money", "Refund"),
        ("$flow.state.messages[-1].content", "Start With", "broken", "Repair"),
    )
    route = canvas.add_condition("Which Desk", canvas.add_llm("Sorter"), **conditions)
    return canvas.add_end(
        canvas.add_agent("Refunder", route["Refund"]), canvas.add_agent("Mender", route["Repair"]), route["End"]
    )


def draw_history_selection():
    canvas = SequentialBuilder(memory=False)
    second = canvas.add_llm("Two", canvas.add_llm("One"), conversationHistorySelection="user_question")
    third = canvas.add_agent("Three", second, conversationHistorySelection="last_message")
    fourth = canvas.add_llm("Four", third, conversationHistorySelection="empty", humanMessagePrompt="Begin.")
    return canvas.add_end(canvas.add_llm("Five", fourth, conversationHistorySelection="all_messages"))


def draw_loop():
    canvas = SequentialBuilder(memory=False)
    conditions = build_conditions(("$flow.state.messages.length", "Less Than", "6", "Again"))
    route = canvas.add_condition("Enough", canvas.add_llm("Poet"), **conditions)
    canvas.add_loop("Poet", canvas.add_llm("Critic", route["Again"]))
    return canvas.add_end(route["End"])


def draw_state_code():
    state_code = """{
        total: { value: (x, y) => x + y, default: () => 10 },
        words: { value: (x, y) => x.concat(y), default: () => [] }
    }"""
    update_code = "const text = $flow.output.content\nreturn { total: text.length, words: [text.toUpperCase()] }"
    update = {"selectedUpdateStateMemoryTab": "updateStateMemoryCode", "updateStateMemoryCode": update_code}
    canvas = SequentialBuilder(
        memory=False, state={"selectedStateTab": "stateMemoryCode", "stateMemoryCode": state_code}
    )
    second = canvas.add_agent("Second", canvas.add_llm("First", **update), **update)
    prompt = build_prompt("[Last] total={t} words={w}", t="$flow.state.total", w="$flow.state.words")
    return canvas.add_end(canvas.add_llm("Last", second, **prompt))


def draw_state_table():
    canvas = SequentialBuilder(state=build_state(("mood", "Replace", "calm"), ("notes", "Append", '["seed"]')))
    values = {"m": "$flow.state.mood", "n": "$flow.state.notes"}
    update = build_update(mood="$flow.input", notes="$flow.output.content")
    noter = canvas.add_llm("Noter", **build_prompt("[Noter] mood={m} notes={n}", **values), **update)
    return canvas.add_end(canvas.add_llm("Reader", noter, **build_prompt("[Reader] mood={m} notes={n}", **values)))


def draw_structured_output():
    canvas = SequentialBuilder(memory=False, state=build_state(("score", "Replace"), ("tags", "Append")))
    fields = [
        {"key": "score", "type": "Number", "description": "marks out of ten"},
        {"key": "tags", "type": "String Array", "description": "themes"},
    ]
    update = build_update(score="$flow.output.score", tags="$flow.output.tags")
    conditions = build_conditions(("$flow.state.score", "Greater Than or Equal To", "7", "Pass"))
    route = canvas.add_condition(
        "Good Enough", canvas.add_llm("Grader", llmStructuredOutput=fields, **update), **conditions
    )
    prompt = build_prompt("[Praiser] {s} for {t}", s="$flow.state.score", t="$flow.state.tags")
    return canvas.add_end(canvas.add_llm("Praiser", route["Pass"], **prompt), route["End"])


def draw_tool_node():
    canvas = SequentialBuilder(memory=False, state=build_state(("result", "Replace")))
    tools, update = [canvas.add_node("calculator")], build_update(result="$flow.output[0].toolOutput")
    sums = canvas.add_node("seqToolNode", toolNodeName="Sums", llmNode=canvas.add_llm("Asker"), tools=tools, **update)
    return canvas.add_end(canvas.add_llm("Teller", sums, **build_prompt("[Teller] result={r}", r="$flow.state.result")))
