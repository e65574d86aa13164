"""A builder of Agentflow V2 exports: `builder.add_llm("Writer", builder.add_condition(builder.start, row)[0])`."""

from collections import Counter
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class AgentflowRef:
    """A node reference. It formats as the node's placeholder, and `ref[0]` is a branching node's first output."""

    id: str
    handle: object = None

    def __str__(self):
        return "{{ " + self.id + " }}"

    def __getitem__(self, handle):
        return replace(self, handle=handle)


def format_mention(name):
    """Return the HTML that the editor saves for the variable `name`."""
    return f'<span class="variable" data-type="mention" data-id="{name}" data-label="{name}">{{{{ {name} }}}}</span>'


def build_rows(**values):
    return [
        {"key": key, "value": str(value) if isinstance(value, AgentflowRef) else value} for key, value in values.items()
    ]


def build_condition(value1, operation, value2="", type="string"):
    return {"type": type, "value1": str(value1), "operation": operation, "value2": value2}


class AgentflowBuilder:
    """A canvas with a start node. A model node's prompt begins with its `[label]`, and its memory is enabled."""

    def __init__(self, state=None, **start):
        self.nodes, self.edges, self._counts = {}, [], Counter()
        inputs = {"startInputType": "chatInput", "startState": build_rows(**state or {}), **start}
        self.start = self.add_node("start", label="Start", **inputs)

    def add_node(self, kind, /, *after, label=None, inside=None, **inputs):
        type_ = f"{kind}Agentflow"
        ref = AgentflowRef(f"{type_}_{self._counts[kind]}")
        self._counts[kind] += 1
        data = {"id": ref.id, "name": type_, "label": label or kind, "category": "Agent Flows", "inputs": inputs}
        # Flowise fills variables only in the inputs that the file itself says accept them.
        data["inputParams"] = [{"name": name, "acceptVariable": "Javascript" not in name} for name in inputs]
        node = {"id": ref.id, "type": "agentFlow", "position": {"x": 220 * len(self.nodes), "y": 0}, "data": data}
        self.nodes[ref.id] = node | ({"parentNode": inside.id, "extent": "parent"} if inside else {})
        for source in after:
            self.connect(source, ref)
        return ref

    def connect(self, source, target):
        handle = self.nodes[source.id]["data"]["name"] if source.handle is None else source.handle
        ends = {"source": source.id, "target": target.id}
        self.edges.append(ends | {"sourceHandle": f"{source.id}-output-{handle}", "targetHandle": target.id})

    def get_inputs(self, ref):
        return self.nodes[ref.id]["data"]["inputs"]

    def to_export(self):
        return {"nodes": list(self.nodes.values()), "edges": self.edges}

    def add_llm(self, label, *after, system="", user="", **inputs):
        return self._add_model_node("llm", label, after, system, user, **inputs)

    def add_agent(self, label, *after, system="", user="", tools=(), guarded=(), **inputs):
        """Add an agent. Each tool is a type or a `(type, config)` pair, and the `guarded` tools require approval."""
        tool_configs = [(tool, {}) if isinstance(tool, str) else tool for tool in (*tools, *guarded)]
        saved = [
            {
                "agentSelectedTool": type_,
                "agentSelectedToolConfig": config,
                "agentSelectedToolRequiresHumanInput": index >= len(tools),
            }
            for index, (type_, config) in enumerate(tool_configs)
        ]
        return self._add_model_node("agent", label, after, system, user, Tools=saved, **inputs)

    def _add_model_node(self, kind, label, after, system, user, inside=None, **inputs):
        """Add a model node. The keys of `inputs` omit the type's prefix, as in `EnableMemory=False`."""
        messages = [{"role": "system", "content": system or f"[{label}]"}, {"role": "user", "content": user}]
        node_inputs = {**_build_model_inputs(), "Messages": messages, "EnableMemory": True, **inputs}
        return self.add_node(
            kind, *after, label=label, inside=inside, **{kind + key: value for key, value in node_inputs.items()}
        )

    def add_condition_agent(self, after, *scenarios, **inputs):
        node_inputs = {
            **_build_model_inputs(),
            "Instructions": "[router]",
            "Scenarios": [{"scenario": text} for text in scenarios],
            **inputs,
        }
        return self.add_node(
            "conditionAgent", after, **{f"conditionAgent{key}": value for key, value in node_inputs.items()}
        )

    def add_condition(self, after, *tests, **more):
        return self.add_node("condition", after, conditions=list(tests), **more)

    def add_reply(self, text, *after, **more):
        return self.add_node("directReply", *after, directReplyMessage=str(text), **more)

    def add_function(self, code, *after, variables=None, update=None, **more):
        inputs = {
            "customFunctionJavascriptFunction": code,
            "customFunctionInputVariables": [
                {"variableName": k, "variableValue": v} for k, v in (variables or {}).items()
            ],
            "customFunctionUpdateState": build_rows(**update or {}),
        }
        return self.add_node("customFunction", *after, **inputs, **more)

    def add_loop(self, to, *after, max_loops=5, **more):
        target = f"{to.id}-{self.nodes[to.id]['data']['label']}"
        return self.add_node("loop", *after, loopBackToNode=target, maxLoopCount=max_loops, **more)

    def add_human_input(self, *after, text="Go on?", **more):
        return self.add_node("humanInput", *after, **{"humanInputDescription": text, **more})

    def add_iteration(self, items, *after):
        return self.add_node("iteration", *after, iterationInput=str(items))


def _build_model_inputs():
    return {"Model": "chatOpenAI", "ModelConfig": {"modelName": "gpt-4o-mini", "streaming": True}}


def build_supervisor_flow(*workers, max_loops=10):
    """Build a typical supervisor: an LLM that selects a worker, a condition, and a loop after each worker."""
    flow = AgentflowBuilder(state={"next": "", "instruction": ""})
    fields = [
        {"key": "next", "type": "enum", "enumValues": ", ".join([*workers, "FINISH"])},
        {"key": "instruction", "type": "string"},
    ]
    update = build_rows(next="{{ output.next }}", instruction="{{ output.instruction }}")
    boss = flow.add_llm("boss", flow.start, StructuredOutput=fields, UpdateState=update)
    route = flow.add_condition(boss, *(build_condition("{{ $flow.state.next }}", "equal", name) for name in workers))
    for index, name in enumerate(workers):
        flow.add_loop(
            boss, flow.add_agent(name, route[index], UserMessage="{{ $flow.state.instruction }}"), max_loops=max_loops
        )
    flow.add_llm("closer", route[len(workers)])
    return flow


def get_request_messages(request):
    """Return the role and text of each message in `request`."""
    return [(message["role"], message["content"]) for message in request["messages"]]
