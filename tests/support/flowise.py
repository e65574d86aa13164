"""Builders of Flowise exports: `builder.add_node("worker", supervisor=supervisor, workerName="Writer")`."""

import json
from collections import Counter
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class FlowiseRef:
    """A node's output. As an input it is a connection, and it formats as the node's placeholder."""

    id: str
    output: str = "output"

    def __str__(self):
        return "{{" + self.id + ".data.instance}}"

    def __getitem__(self, output):
        """Return a reference to the named `output`, such as a condition's route."""
        return replace(self, output=output)


class FlowiseBuilder:
    def __init__(self):
        self.nodes, self.edges, self._counts = {}, [], Counter()

    def add_node(self, type_, /, *, label=None, output=None, **inputs):
        """Add a node as Flowise saves it: dicts and lists as JSON text, and `selected...Tab` keys with the node ID."""
        node_id = f"{type_}_{self._counts[type_]}"
        self._counts[type_] += 1
        saved = {}
        for name, value in inputs.items():
            key = f"{name}_{node_id}" if name.startswith("selected") and name.endswith("Tab") else name
            saved[key] = self._serialize_input(node_id, name, value)
        data = {
            "id": node_id,
            "name": type_,
            "label": label or type_,
            "inputs": saved,
            "outputs": {"output": output} if output else {},
        }
        position = {"x": 360 * len(self.nodes), "y": 0}
        self.nodes[node_id] = {"id": node_id, "position": position, "data": data | {"outputAnchors": [{"options": []}]}}
        return FlowiseRef(node_id)

    def _serialize_input(self, node_id, name, value):
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        refs = [item for item in items if isinstance(item, FlowiseRef)]
        for ref in refs:
            handle = f"{ref.id}-output-{ref.output}-Any"
            self.nodes[ref.id]["data"]["outputAnchors"][0]["options"].append({"id": handle, "label": ref.output})
            target = f"{node_id}-input-{name}-Any"
            self.edges.append({"source": ref.id, "sourceHandle": handle, "target": node_id, "targetHandle": target})
        if isinstance(value, list) and refs:
            return list(map(str, value))
        if isinstance(value, dict | list):
            return json.dumps(value, default=str)
        return str(value) if refs else value

    def get_inputs(self, ref):
        return self.nodes[ref.id]["data"]["inputs"]

    def to_export(self):
        return {"nodes": list(self.nodes.values()), "edges": self.edges}

    def add_model(self, **inputs):
        return self.add_node("chatOpenAI", **{"modelName": "gpt-4o-mini", **inputs})


def build_chat(memory="bufferMemory", **memory_inputs):
    """Build a conversation chain whose memory node has the type `memory`."""
    canvas = FlowiseBuilder()
    canvas.add_node(
        "conversationChain",
        label="Chat",
        model=canvas.add_model(allowImageUploads=True),
        memory=canvas.add_node(memory, **memory_inputs),
    )
    return canvas


def build_team(*workers, canvas=None, memory=True, **supervisor):
    """Build a team. Each worker is a name or a dict of inputs. Prompts begin with `[boss]` or `[worker name]`."""
    canvas = canvas or FlowiseBuilder()
    memory_inputs = {"agentMemory": canvas.add_node("agentMemory")} if memory else {}
    inputs = {
        "supervisorName": "Boss",
        "supervisorPrompt": "[boss] Lead {team_members}.",
        **memory_inputs,
        **supervisor,
    }
    boss = canvas.add_node("supervisor", model=canvas.add_model(), **inputs)
    for worker in workers:
        inputs = {"workerName": worker} if isinstance(worker, str) else worker
        canvas.add_node("worker", supervisor=boss, **{"workerPrompt": f"[{inputs['workerName']}] Work.", **inputs})
    return canvas


def build_routing_rules(*names):
    """Return model rules that make the supervisor of `build_team` select `names` in order and then finish."""
    decisions = [
        {"reasoning": f"Now {name}.", "next": name, "instructions": f"Go, {name}."} for name in (*names, "FINISH")
    ]
    return [{"when": "[boss]", "times": 1, "data": decision} for decision in decisions]


class SequentialBuilder(FlowiseBuilder):
    """A sequential canvas with a start node. A step's prompt begins with its `[name]`."""

    def __init__(self, *, memory=True, state=None, **start):
        super().__init__()
        if memory:
            start["agentMemory"] = self.add_node("agentMemory")
        if state:
            start["state"] = self.add_node("seqState", **state)
        self.start = self.add_node("seqStart", label="Start", model=self.add_model(), **start)

    def add_llm(self, name, *after, **inputs):
        return self._add_step("seqLLMNode", after, llmNodeName=name, **{"systemMessagePrompt": f"[{name}]", **inputs})

    def add_agent(self, name, *after, **inputs):
        return self._add_step("seqAgent", after, agentName=name, **{"systemMessagePrompt": f"[{name}]", **inputs})

    def add_function(self, name, code, *after, **inputs):
        return self._add_step("seqCustomFunction", after, functionName=name, javascriptFunction=code, **inputs)

    def add_condition(self, name, *after, **inputs):
        return self._add_step("seqCondition", after, conditionName=name, **inputs)

    def add_loop(self, to, *after):
        return self._add_step("seqLoop", after, loopToName=to)

    def add_end(self, *after):
        for step in after:
            self.add_node("seqEnd", label="End", sequentialNode=step)
        return self

    def _add_step(self, type_, after, **inputs):
        return self.add_node(type_, sequentialNode=list(after or [self.start]), **inputs)


def get_request_text(request):
    """Return the concatenated message text of `request`."""
    return "\n".join(str(message.get("content") or "") for message in request["messages"])
