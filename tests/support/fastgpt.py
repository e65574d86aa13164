"""A builder of FastGPT exports: `builder.add_answer(f"You said {builder.question}", builder.start)`."""

from collections import Counter
from dataclasses import dataclass

from orchestrator import Limits, Settings, load

VARIABLES = "VARIABLE_NODE_ID"
_OUTPUTS = {
    "workflowStart": {"userChatInput": "string", "userFiles": "arrayString"},
    "chatNode": {"answerText": "string", "history": "chatHistory"},
    "textEditor": {"system_text": "string"},
}


@dataclass(frozen=True)
class FastGPTRef:
    """An output or a variable. As an input it is a reference, and it formats as a template placeholder."""

    node: str
    key: str

    def __str__(self):
        return "{{$" + f"{self.node}.{self.key}" + "$}}"


@dataclass(frozen=True)
class NodeHandle:
    """The source of an edge. `node["key"]` is an output, and `node.select_handle("IF")` selects a branch."""

    id: str
    handle: str = "source-right"

    def __getitem__(self, key):
        return FastGPTRef(self.id, key)

    def select_handle(self, handle):
        return NodeHandle(self.id, f"source-{handle}")

    @property
    def catch_handle(self):
        return NodeHandle(self.id, "source_catch-right")


def get_variable_ref(key):
    return FastGPTRef(VARIABLES, key)


def create_custom_input(value=None, value_type="any", **more):
    """Return an input that the flow's author added."""
    return create_typed_input(value, value_type, canEdit=True, **more)


@dataclass
class _TypedInput:
    value: object
    fields: dict


def create_typed_input(value, value_type, **more):
    return _TypedInput(value, {"valueType": value_type, **more})


def _serialize_value(value):
    if isinstance(value, FastGPTRef):
        return [value.node, value.key]
    if isinstance(value, dict):
        return {key: _serialize_value(item) for key, item in value.items()}
    return list(map(_serialize_value, value)) if isinstance(value, list) else value


def _build_input(key, source):
    value, fields = (source.value, source.fields) if isinstance(source, _TypedInput) else (source, {})
    is_reference = isinstance(value, FastGPTRef) or (
        isinstance(value, list) and value and isinstance(value[0], FastGPTRef)
    )
    return {
        "key": key,
        "value": _serialize_value(value),
        "renderTypeList": ["reference" if is_reference else "input"],
        **fields,
    }


class FastGPTBuilder:
    def __init__(self, *variables, start="workflowStart", **parameters):
        self.nodes, self.edges, self.variables, self._counts = [], [], list(variables), Counter()
        self.start = self.add_node(start, id="start", **parameters)
        self.question = self.start["userChatInput"]

    def add_node(self, type_, /, *after, id=None, outputs=(), node=None, **inputs):
        """Add a node. `outputs` lists the author-defined outputs, and `node` has extra fields such as `catchError`."""
        self._counts[type_] += 1
        node_id = id or f"{type_}{self._counts[type_]}"
        static_outputs = [
            {"id": k, "key": k, "type": "static", "valueType": v} for k, v in _OUTPUTS.get(type_, {}).items()
        ]
        self.nodes.append(
            {
                "nodeId": node_id,
                "flowNodeType": type_,
                "name": node_id,
                "position": {"x": 600 * len(self.nodes), "y": 0},
                "inputs": [_build_input(key, value) for key, value in inputs.items()],
                "outputs": static_outputs + [{"id": key, "key": key, "type": "dynamic"} for key in outputs],
                **(node or {}),
            }
        )
        for source in after:
            self.connect_nodes(source, NodeHandle(node_id))
        return NodeHandle(node_id)

    def connect_nodes(self, source, target):
        handles = {"sourceHandle": f"{source.id}-{source.handle}", "targetHandle": f"{target.id}-target-left"}
        self.edges.append({"source": source.id, "target": target.id, **handles})

    def attach_tool(self, caller, tool):
        handles = {"sourceHandle": "selectedTools", "targetHandle": "selectedTools"}
        self.edges.append({"source": caller.id, "target": tool.id, **handles})

    def add_answer(self, text, *after, **more):
        return self.add_node("answerNode", *after, text=text, **more)

    def add_text(self, text, *after, **more):
        return self.add_node("textEditor", *after, system_textareaInput=text, **more)

    def add_chat(self, *after, type_="chatNode", **more):
        return self.add_node(
            type_, *after, **{"model": "gpt-4o-mini", "history": 6, "userChatInput": self.question, **more}
        )

    def add_code(self, code, *after, **more):
        return self.add_node("code", *after, **{"codeType": "js", "code": code, **more})

    def add_http(self, url, /, *after, method="POST", body="", **more):
        return self.add_node(
            "httpRequest468", *after, system_httpReqUrl=url, system_httpMethod=method, system_httpJsonBody=body, **more
        )

    def add_delay(self, ms, *after, **more):
        return self.add_node(
            "tool", *after, ms=ms, node={"toolConfig": {"systemTool": {"toolId": "systemTool-delay"}}}, **more
        )

    def add_plugin_call(self, tool, *after, **more):
        """Add a call of the tool or plugin that the settings bind to the name `tool`."""
        return self.add_node("pluginModule", *after, **{**more, "node": {"pluginId": tool, **more.get("node", {})}})

    def add_if_else(self, left, operator, right, *after, **more):
        test = {"variable": left, "condition": operator, "value": right}
        test["valueType"] = "reference" if isinstance(right, FastGPTRef) else "input"
        return self.add_node("ifElseNode", *after, ifElseList=[{"condition": "AND", "list": [test]}], **more)

    def add_variable_update(self, target, value, *after, id=None, value_type="string", **update_options):
        source = (
            {"value": value, "renderType": "reference"} if isinstance(value, FastGPTRef) else {"value": ["", value]}
        )
        item = {"variable": target, "valueType": value_type, "renderType": "input", **source, **update_options}
        return self.add_node("variableUpdate", *after, id=id, updateList=[item])

    def add_increment(self, key, *after, id=None):
        return self.add_variable_update(
            get_variable_ref(key), 1, *after, id=id, value_type="number", numberOperator="+"
        )

    def add_user_select(self, prompt, options, *after, **more):
        """Add a selection node, in which each option's handle is its text."""
        option_rows = [{"key": option, "value": option} for option in options]
        return self.add_node("userSelect", *after, description=prompt, userSelectOptions=option_rows, **more)

    def add_form(self, prompt, fields, *after, **more):
        return self.add_node("formInput", *after, description=prompt, userInputForms=fields, **more)

    def add_loop(self, items, *after, type_="loop", **more):
        """Return a new loop and its body's start node. `close_loop` moves all later nodes into the body."""
        plain = type_ != "loopRun"
        loop = self.add_node(type_, *after, **{"loopInputArray" if plain else "loopRunInputArray": items}, **more)
        return loop, self.add_node("loopStart" if plain else "loopRunStart")

    def close_loop(self, loop, result=None, *after):
        if after:
            self.add_node("loopEnd", *after, loopEndInput=result)
        ids = [node["nodeId"] for node in self.nodes]
        for node in self.nodes[ids.index(loop.id) + 1 :]:
            node.setdefault("parentNodeId", loop.id)

    def to_export(self):
        return {"nodes": self.nodes, "edges": self.edges, "chatConfig": {"variables": self.variables}}

    def load(self, *, dry_run=False, limits=None, **settings):
        settings = Settings(limits=Limits(**limits or {}), **settings)
        return load(self.to_export(), id="drawn", dry_run=dry_run, settings=settings)


def list_finished_nodes(result):
    """Return the IDs of the finished nodes, in order."""
    return [step.node for step in result.steps if step.status != "paused"]


def join_answer_tokens(events):
    return "".join(event.text for event in events if event.type == "token" and event.part == "answer")
