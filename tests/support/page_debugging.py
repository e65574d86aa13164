"""Helpers for the tests of the page's canvas and inspector."""

import json
from urllib.parse import urlencode

_LOADED_NODE_SELECTOR = "main:has(.turns:not([inert])) .node"
_READ_MODEL_CALLS_SCRIPT = """async (inspector) => {
    const readMessage = (item) => ({
        role: item.querySelector(".role").textContent,
        ...Object.fromEntries([...item.querySelectorAll("pre")].map((text) => [text.dataset.field, text.textContent])),
    });
    const calls = [...inspector.querySelectorAll(".model-call")];
    for (const call of calls.filter((call) => !call.open))
        await new Promise((resolve) => {
            call.addEventListener("toggle", resolve);
            call.open = true;
        });
    return calls.map((call) => ({
        messages: [...call.querySelectorAll("[aria-label=Request] > li")].map(readMessage),
        tools: [...call.querySelectorAll(".offered-tools pre")].map((text) => JSON.parse(text.textContent)),
    }));
}"""
_READ_TURN_SCRIPT = f"""async (turn) => {{
    turn.querySelector(".step-details > summary").click();
    const litNodes = document.querySelectorAll(".node:is([data-state=finished], [data-state=failed])");
    const trace = {{ lit_node_ids: [...litNodes].map((node) => node.dataset.node), calls_by_row: [] }};
    for (const row of document.querySelectorAll("#timeline .row")) {{
        row.click();
        trace.calls_by_row.push(await ({_READ_MODEL_CALLS_SCRIPT})(document.querySelector("#inspector")));
    }}
    return trace;
}}"""


def open_flow(chat, name, session=None):
    """Show the flow `name` without reloading the page, and wait until it is drawn."""
    fragment = urlencode({"flow": name} | ({"session": session} if session else {}))
    chat.page.locator(_LOADED_NODE_SELECTOR).first.wait_for()
    chat.page.evaluate(
        """(fragment) => new Promise((resolve) => {
            addEventListener("hashchange", resolve, { once: true });
            if (location.hash === `#${fragment}`) resolve();
            location.hash = fragment;
        })""",
        fragment,
    )
    chat.page.locator(_LOADED_NODE_SELECTOR).first.wait_for()


def read_model_calls(chat):
    """Return the messages and the tools of each model call that the inspector shows."""
    return chat.inspector.evaluate(_READ_MODEL_CALLS_SCRIPT)


def read_turn_trace(turn):
    """Select `turn`, and return the lit nodes and the model calls that the inspector shows for each timeline row."""
    return turn.evaluate(_READ_TURN_SCRIPT)


def format_request(request):
    """Return a request in the model's log in the form of `read_model_calls`, in which every field is text."""

    def format_message(message):
        return {
            name: value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
            for name, value in message.items()
            if value is not None
        }

    return {"messages": list(map(format_message, request["messages"])), "tools": request.get("tools", [])}
