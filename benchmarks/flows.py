"""These functions build each workload as an export. langgraph_baseline.py builds the same workloads on LangGraph."""

from itertools import pairwise

from tests.support.flowise import FlowiseBuilder, SequentialBuilder

MEMORY_WINDOW_SIZE = 4
_CATEGORIES = {
    "chatOpenAI": "Chat Models",
    "conversationChain": "Chains",
    "toolAgent": "Agents",
    "supervisor": "Multi Agents",
    "worker": "Multi Agents",
    "bufferWindowMemory": "Memory",
}


def build_passages(count):
    return [f"Passage {number} is about topic{number} and subject{number % 97}." for number in range(count)]


def _export_canvas(canvas):
    """Return the export of `canvas`, with the node fields that Flowise requires to run it."""
    for node in canvas.nodes.values():
        name = node["data"]["name"]
        category = "Sequential Agents" if name.startswith("seq") else _CATEGORIES.get(name, "")
        node["data"] |= {"category": category, "inputParams": [], "inputAnchors": []}
    return canvas.to_export()


def build_chain(prompt="[chat]"):
    canvas = FlowiseBuilder()
    memory = canvas.add_node("bufferWindowMemory", k=MEMORY_WINDOW_SIZE, memoryKey="chat_history")
    canvas.add_node("conversationChain", model=canvas.add_model(), memory=memory, systemMessagePrompt=prompt)
    return _export_canvas(canvas)


def build_agent():
    canvas = FlowiseBuilder()
    memory = canvas.add_node("bufferWindowMemory", k=MEMORY_WINDOW_SIZE, memoryKey="chat_history")
    tools = [canvas.add_node("calculator")]
    canvas.add_node("toolAgent", model=canvas.add_model(), memory=memory, tools=tools, systemMessage="[agent]")
    return _export_canvas(canvas)


def build_retrieval(chunk_count=100, store="memoryVectorStore", **store_inputs):
    canvas = FlowiseBuilder()
    splitter = canvas.add_node("characterTextSplitter", chunkSize=60, chunkOverlap=0)
    text = canvas.add_node(
        "plainText", text="\n\n".join(build_passages(chunk_count)), textSplitter=splitter, output="document"
    )
    embeddings = canvas.add_node("openAIEmbeddings", modelName="text-embedding-3-small")
    retriever = canvas.add_node(
        store, document=[text], embeddings=embeddings, topK=4, output="retriever", **store_inputs
    )
    prompts = {"responsePrompt": "[chat] {context}", "rephrasePrompt": "[chat] {chat_history} {question}"}
    canvas.add_node(
        "conversationalRetrievalQAChain",
        model=canvas.add_model(),
        vectorStoreRetriever=retriever,
        returnSourceDocuments=True,
        **prompts,
    )
    return _export_canvas(canvas)


def build_table_agent():
    canvas = FlowiseBuilder()
    canvas.add_node("csvAgent", model=canvas.add_model())
    return _export_canvas(canvas)


def build_team(worker_count=3, memory=True, supervisor_role="boss"):
    canvas = FlowiseBuilder()
    memory_inputs = {"agentMemory": canvas.add_node("agentMemory", databaseType="sqlite")} if memory else {}
    prompt = f"[{supervisor_role} {worker_count}] {{team_members}}"
    supervisor = canvas.add_node(
        "supervisor", supervisorName="Boss", supervisorPrompt=prompt, model=canvas.add_model(), **memory_inputs
    )
    for number in range(1, worker_count + 1):
        canvas.add_node("worker", supervisor=supervisor, workerName=f"w{number}", workerPrompt=f"[w{number}]")
    return _export_canvas(canvas)


def build_sequential(step_count=3, javascript=False):
    """Build a pipeline in which each step appends to the state, in code if `javascript` is true, else by a table."""
    state = {"stateMemoryUI": [{"key": "notes", "type": "Append"}]}
    update = {"updateStateMemoryUI": [{"key": "notes", "value": "$flow.output.content.length"}]}
    if javascript:
        code = "{ notes: { value: (old, added) => old.concat([added]), default: () => [] } }"
        state = {"selectedStateTab": "stateMemoryCode", "stateMemoryCode": code}
        code = "return { notes: $flow.output.content.length }"
        update = {"selectedUpdateStateMemoryTab": "updateStateMemoryCode", "updateStateMemoryCode": code}
    canvas = SequentialBuilder(state=state)
    last_node = canvas.start
    for number in range(1, step_count + 1):
        last_node = canvas.add_llm(f"w{number}", last_node, **update)
    return _export_canvas(canvas.add_end(last_node))


def build_agentflow(worker_count=3):
    """Build a supervisor team in Agentflow V2: an LLM, a Condition, and an LLM and a Loop for each worker."""
    nodes, edges = [], []

    def add_node(type_, label, source=None, handle=None, **inputs):
        name = f"{type_}Agentflow"
        node_id = f"{name}_{len(nodes)}"
        parameters = [{"name": key, "acceptVariable": key in ("conditions", "llmUpdateState")} for key in inputs]
        data = {"id": node_id, "name": name, "label": label, "category": "Agent Flows", "inputParams": parameters}
        nodes.append({"id": node_id, "type": "agentFlow", "data": data | {"inputs": inputs, "outputs": {}}})
        if source:
            output = f"{source}-output-{source.partition('_')[0] if handle is None else handle}"
            edges.append({"source": source, "sourceHandle": output, "target": node_id, "targetHandle": node_id})
        return node_id

    def add_llm(label, prompt, source, handle=None, **inputs):
        config = {"modelName": "gpt-4o-mini", "llmModel": "chatOpenAI"}
        memory = {"llmEnableMemory": True, "llmMemoryType": "allMessages", "llmReturnResponseAs": "userMessage"}
        messages = [{"role": "system", "content": prompt}]
        return add_node(
            "llm",
            label,
            source,
            handle,
            llmModel="chatOpenAI",
            llmModelConfig=config,
            llmMessages=messages,
            **memory,
            **inputs,
        )

    names = [f"w{number}" for number in range(1, worker_count + 1)]
    fields = [{"key": key, "type": "string", "description": key} for key in ("reasoning", "next", "instructions")]
    supervisor = add_llm(
        "Boss",
        f"[boss {worker_count}]",
        add_node("start", "Start", startInputType="chatInput"),
        llmStructuredOutput=fields,
    )
    conditions = [
        {"type": "string", "value1": f"{{{{ {supervisor}.output.next }}}}", "operation": "equal", "value2": name}
        for name in names
    ]
    condition = add_node("condition", "Who", supervisor, conditions=conditions)
    for index, name in enumerate(names):
        last_node = add_llm(name, f"[{name}]", condition, index)
        add_node(
            "loop", f"Back from {name}", last_node, loopBackToNode=f"{supervisor}-Boss", maxLoopCount=worker_count + 2
        )
    reply = add_node("directReply", "Answer", condition, worker_count, directReplyMessage=f"{{{{ {last_node} }}}}")
    next(node for node in nodes if node["id"] == reply)["data"]["inputParams"][0]["acceptVariable"] = True
    return {"nodes": nodes, "edges": edges}


def _build_fastgpt_export(nodes, edges):
    def build_node(node_id, type_, inputs, output):
        modes = {key: ["reference" if isinstance(value, list) else "input"] for key, value in inputs.items()}
        ports = [{"key": key, "value": value, "renderTypeList": modes[key]} for key, value in inputs.items()]
        outputs = [{"id": output, "key": output, "valueType": "string"}]
        return {"nodeId": node_id, "name": node_id, "flowNodeType": type_, "inputs": ports, "outputs": outputs}

    start = ("start", "workflowStart", {}, "userChatInput")
    saved_edges = [
        {"source": source, "sourceHandle": f"{source}-source-right", "target": target} for source, target in edges
    ]
    return {"nodes": [build_node(*definition) for definition in (start, *nodes)], "edges": saved_edges}


def _build_chat_node(node_id, prompt, question, *, is_response):
    inputs = {
        "model": "gpt-4o-mini",
        "systemPrompt": prompt,
        "userChatInput": question,
        "isResponseAnswerText": is_response,
    }
    return node_id, "chatNode", inputs, "answerText"


def build_workflow(step_count=3):
    """Build a FastGPT workflow of `step_count` chat nodes, each of which receives the previous answer."""
    names = [f"w{number}" for number in range(1, step_count + 1)]
    questions = [["start", "userChatInput"], *([name, "answerText"] for name in names)]
    nodes = [
        _build_chat_node(name, f"[{name}]", question, is_response=name == names[-1])
        for name, question in zip(names, questions, strict=False)
    ]
    return _build_fastgpt_export(nodes, pairwise(["start", *names]))


def build_uneven_branches(slow_seconds, fast_seconds, count):
    """Build two branches that join: one call of `slow_seconds`, and `count` consecutive calls of `fast_seconds`."""
    question, names = ["start", "userChatInput"], [f"quick{number}" for number in range(count)]
    nodes = [_build_chat_node(name, f"[chat {fast_seconds}]", question, is_response=False) for name in names]
    nodes += [
        _build_chat_node("slow", f"[chat {slow_seconds}]", question, is_response=False),
        ("join", "answerNode", {"text": "joined"}, ""),
    ]
    return _build_fastgpt_export(nodes, [*pairwise(["start", *names, "join"]), ("start", "slow"), ("slow", "join")])


def build_topology(kind, size):
    """Return the names and edges of `size` nodes between `start` and `last`, as a "chain" or a "fan-out" `kind`."""
    names = [f"n{number}" for number in range(size)]
    if kind == "chain":
        return [*names, "last"], list(pairwise(["start", *names, "last"]))
    return [*names, "last"], [edge for name in names for edge in (("start", name), (name, "last"))]


def build_trivial_workflow(kind, size):
    """Build a FastGPT workflow with the topology of `kind` and `size`, in which each node copies the question."""
    names, edges = build_topology(kind, size)
    inputs = {"system_textareaInput": "{{$start.userChatInput$}}"}
    return _build_fastgpt_export([(name, "textEditor", inputs, "system_text") for name in names], edges)
