"""Access to the model calls of stored turns."""


def list_model_calls(turns):
    return [call for turn in turns for step in turn.result.steps for call in step.model_calls]


def rebuild_request(call):
    """Return the body of the HTTP request that `call` records."""
    tools = {"tools": call.tools} if call.tools else {}
    return {"model": call.model, "messages": call.messages, **tools, **call.parameters}


def load_stored_requests(flow, session):
    return [rebuild_request(call) for call in list_model_calls(flow.sessions.get(session).turns)]
