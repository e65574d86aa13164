"""Chatflows for the cases in recorded/chat.toml."""

from tests.support.flowise import FlowiseBuilder

QUESTION = "{{question}}"


def add_model(canvas, model_name="gpt-4o-mini"):
    return canvas.add_model(modelName=model_name, temperature=0.9)


def add_chain(canvas, template, values, output="llmChain", **inputs):
    """Add an LLM chain whose prompt is `template`, filled with `values`."""
    prompt = canvas.add_node("promptTemplate", template=template, promptValues=values)
    return canvas.add_node("llmChain", output=output, model=add_model(canvas), prompt=prompt, **inputs)


def add_prediction(canvas, template, **values):
    """Add an LLM chain whose output is its reply, for use as another node's input."""
    return add_chain(canvas, template, values, output="outputPrediction")


def draw_extra_endings():
    canvas = FlowiseBuilder()
    canvas.add_node("stickyNote", note="A note is not a step.")
    splitter = canvas.add_node("characterTextSplitter")
    canvas.add_node("plainText", output="document", text="Left on the canvas.", textSplitter=splitter)
    add_model(canvas, "gpt-4o")
    add_chain(canvas, "[main] Reply to {q}", {})
    return canvas


def draw_function_variables():
    canvas = FlowiseBuilder()

    def add_function(code, output, **variables):
        return canvas.add_node(
            "customFunction", output=output, javascriptFunction=code, functionInputVariables=variables
        )

    flipped = add_function("return $q.split(' ').reverse().join('-')", "output", q=QUESTION)
    stored = canvas.add_node("setVariable", output="output", input=[flipped], variableName="flipped", showOutput=True)
    rating = add_prediction(canvas, "[rate] Rate {x}", x=stored)
    saved = canvas.add_node("getVariable", output="output", variableName="flipped")
    code = "return `${$saved} / ${$rating} / ${$vars.unit} / ${$flow.input}`"
    add_function(code, "EndingNode", rating=rating, saved=saved)
    return canvas


def draw_if_else():
    canvas = FlowiseBuilder()
    branch = canvas.add_node(
        "ifElseFunction",
        output="returnTrue",
        functionInputVariables={"kind": add_prediction(canvas, "[triage] Classify: {q}", q=QUESTION)},
        ifFunction="if ($kind.includes('urgent')) { return 'priority ' + $input }",
        elseFunction="return 'routine ' + $input",
    )
    add_chain(canvas, "[fast] Handle {job}", {"job": branch["returnTrue"]})
    add_chain(canvas, "[slow] Queue {job}", {"job": branch["returnFalse"]})
    return canvas


def draw_override_config():
    canvas = FlowiseBuilder()
    draft = add_prediction(canvas, "[draft] Tone {tone}: {q}", tone="plain", q=QUESTION)
    add_chain(canvas, "[final] Polish {d}", {"d": draft})
    return canvas


def draw_parser_moderation():
    canvas = FlowiseBuilder()
    fields = [
        {"property": "city", "type": "string", "description": "the town named"},
        {"property": "nights", "type": "number", "description": "length of stay"},
    ]
    parser = canvas.add_node("structuredOutputParser", jsonStructure=fields)
    moderation = canvas.add_node(
        "inputModerationSimple",
        denyList="secret plan\nskip the rules",
        moderationErrorMessage="That cannot be discussed here.",
    )
    add_chain(canvas, "[extract] Read: {q}", {"q": QUESTION}, outputParser=parser, inputModeration=[moderation])
    return canvas


def draw_prompt_chaining():
    canvas = FlowiseBuilder()
    outline = add_prediction(canvas, "[outline] Outline {topic}.", topic=QUESTION)
    facts = add_prediction(canvas, "[facts] Facts on {topic}.", topic=QUESTION)
    template = "[essay] Topic: {topic}. Outline: {outline}. Year: {year}."
    add_chain(canvas, template, {"topic": QUESTION, "outline": outline, "year": facts})
    # The builder draws the edge from a whole reference, so the JSON path is appended afterwards.
    inputs = canvas.nodes["promptTemplate_2"]["data"]["inputs"]
    inputs["promptValues"] = inputs["promptValues"].replace(str(facts), "{{llmChain_1.data.instance.founded.year}}")
    return canvas


def draw_retrieval_qa():
    canvas = FlowiseBuilder()
    text = (
        "The lighthouse keeper is called Ingrid Solheim.\n\n"
        "Ferry tickets cost nine crowns each way.\n\n"
        "Bakery opening hours start at six every morning."
    )
    splitter = canvas.add_node("recursiveCharacterTextSplitter", chunkSize="70", chunkOverlap="0")
    document = canvas.add_node("plainText", output="document", text=text, textSplitter=splitter)
    embeddings = canvas.add_node("openAIEmbeddings", modelName="text-embedding-ada-002")
    store = canvas.add_node(
        "memoryVectorStore", output="retriever", document=[document], embeddings=embeddings, topK="1"
    )
    canvas.add_node(
        "conversationalRetrievalQAChain",
        model=add_model(canvas),
        vectorStoreRetriever=store,
        returnSourceDocuments=True,
        rephrasePrompt="[rephrase] {chat_history}\nNow: {question}",
        responsePrompt="[answer] Use only: {context}",
    )
    return canvas


def draw_sessions_window():
    canvas = FlowiseBuilder()
    memory = canvas.add_node("bufferWindowMemory", k="2")
    canvas.add_node("conversationChain", model=add_model(canvas), memory=memory, systemMessagePrompt="[host] Be brief.")
    return canvas


def draw_tool_agent():
    canvas = FlowiseBuilder()
    chain = add_chain(canvas, "[slogan] Slogan for {fruit}", {"fruit": "apples"})
    slogan = canvas.add_node("chainTool", name="slogan", description="Writes a slogan.", baseChain=chain)
    tools, memory = [canvas.add_node("calculator"), slogan], canvas.add_node("bufferMemory")
    prompt = "[clerk] Use your tools."
    canvas.add_node("toolAgent", model=add_model(canvas), tools=tools, memory=memory, systemMessage=prompt)
    return canvas


def draw_variables():
    canvas = FlowiseBuilder()
    prompt = canvas.add_node(
        "chatPromptTemplate",
        systemMessagePrompt="[desk] Shop={shop}; Session={session}; Past=<{past}>; File=<{file}>",
        humanMessagePrompt="{input}",
        promptValues={
            "shop": "{{$vars.shop}}",
            "session": "{{$flow.sessionId}}",
            "past": "{{chat_history}}",
            "file": "{{file_attachment}}",
            "input": QUESTION,
        },
    )
    memory = canvas.add_node("bufferMemory")
    canvas.add_node("conversationChain", model=add_model(canvas), memory=memory, chatPromptTemplate=prompt)
    return canvas
