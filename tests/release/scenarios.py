"""The tools, the model script and the sessions that `generate.py` stores and the tests continue."""

from pathlib import Path

from orchestrator import Settings, load

KINDS = ("chain", "team", "sequential", "agentflow", "fastgpt")
FIXTURE_DIRECTORY = Path(__file__).with_name("format-1")
SETTINGS = Settings(
    tools={name: f"tests.release.scenarios:{name}" for name in ("get_balance", "pay")},
    subflows={"child": "flows/chain.json", "fastgpt_child": "flows/fastgpt.json"},
)
GREETING, GREETING_ANSWER = "Good morning", "Welcome."
QUESTION, ANSWER = "Pay Ada", "Paid in full."


def _build_route(worker, instructions):
    return {"reasoning": "As instructed.", "next": worker, "instructions": instructions}


def _build_call_rule(tool, **arguments):
    return {"offered": tool, "calls": [{"name": tool, "args": arguments}]}


RULES = {
    "approval_prompt": {"when": "about to be made", "text": "May I?"},
    "route_greeting": {"when": "[boss]", "unless": QUESTION, "data": _build_route("FINISH", GREETING_ANSWER)},
    "route_clerk": {"when": "[boss]", "unless": ANSWER, "data": _build_route("Clerk", "Go.")},
    "route_finish": {"when": "[boss]", "data": _build_route("FINISH", ANSWER)},
    "greeting": {"unless": QUESTION, "text": GREETING_ANSWER},
    "plan": {"when": "[Planner]", "text": "The plan."},
    "answer": {"when": "Receipt for", "text": ANSWER},
    "relay": {"when": ANSWER, "text": ANSWER},
    "call_subflow": _build_call_rule("ask_flow", input=QUESTION),
    "call_get_balance": _build_call_rule("get_balance", account="ada") | {"unless": "Balance of"},
    "call_pay": _build_call_rule("pay", account="ada"),
    "audit": {"text": "The balance suffices."},
}
"""Each reply depends only on the request, so the script serves a run that continues at any step."""


def set_script(model, **replacements):
    """Script `model` with `RULES`. Each of `replacements` takes the position of the rule of its name."""
    model.set_rules(*({"name": name} | replacements.get(name, rule) for name, rule in RULES.items()))


def get_used_rules(model):
    """Return the name of the rule that answered each request since `set_script`."""
    return [model.select_rule(request).get("name") for request in model.requests]


def get_balance(account: str) -> str:
    """Return the balance of an account."""
    _log_call("get_balance", account)
    return f"Balance of {account}: 12"


def pay(account: str) -> str:
    """Send money to an account."""
    _log_call("pay", account)
    return f"Receipt for {account}"


def _log_call(tool, account):
    with Path("tool-calls.log").open("a") as log:
        log.write(f"{tool}:{account}\n")


def read_tool_calls():
    """Return the calls made from the working directory, as `TOOL:ACCOUNT`."""
    log = Path("tool-calls.log")
    return log.read_text().split() if log.exists() else []


def load_flow(name, db):
    return load(f"flows/{name}.json", db=db, settings=SETTINGS)
