"""Toolkits for Gmail and Google Docs."""

from base64 import urlsafe_b64encode
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import Field

from orchestrator.core.types.fields import Json, split_commas
from orchestrator.nodes.tools.base import refusal
from orchestrator.nodes.tools.oauth_toolkit import ActionArguments, OAuthAction, OAuthToolkit, create_request_handler

_MESSAGE_PARAMETERS = "to subject? body? cc? bcc?"
_MODIFY_PARAMETERS = "id addLabelIds? removeLabelIds?"
_STRING_ARRAY = {"type": "array", "items": {"type": "string"}}


class _GoogleToolkit(OAuthToolkit):
    token_url, variable_prefix = "https://oauth2.googleapis.com/token", "GOOGLE"


def _build_message_body(values: ActionArguments) -> ActionArguments:
    from email.message import EmailMessage

    message = EmailMessage()
    for header in filter(values.get, ("to", "subject", "cc", "bcc")):
        if len(values[header].strip().splitlines()) > 1:
            raise refusal(f"{header} must be one line.")
        message[header.title()] = values[header].strip()
    message.set_content(values.get("body", ""), subtype="html" if "</" in values.get("body", "") else "plain")
    return {"raw": urlsafe_b64encode(message.as_bytes()).decode()}


def _build_draft_body(values: ActionArguments) -> ActionArguments:
    return {"message": _build_message_body(values)}


def _build_modify_body(values: ActionArguments) -> ActionArguments:
    label_ids = {name: values.get(name, []) for name in ("addLabelIds", "removeLabelIds")}
    return {name: split_commas(ids) if isinstance(ids, str) else ids for name, ids in label_ids.items()}


def _build_label_body(values: ActionArguments) -> ActionArguments:
    color = values.get("labelColor")
    style = {"color": {"backgroundColor": color, "textColor": "#000000"}} if color else {}
    return {"name": values["labelName"], **style}


def _create_resource_actions(resource: str) -> dict[str, OAuthAction]:
    """Return the list, get and delete actions for the mailbox resource type `resource`."""
    collection_path, name = f"/{resource}s", resource.title()
    list_handler = create_request_handler(f"GET {collection_path}", q="query", maxResults="maxResults")
    return {
        f"list{name}s": OAuthAction(
            f"Lists {resource}s.", "" if resource == "label" else "query? maxResults?", list_handler
        ),
        f"get{name}": OAuthAction(
            f"Reads a {resource}.", "id", create_request_handler(f"GET {collection_path}/{{id}}")
        ),
        f"delete{name}": OAuthAction(
            f"Deletes a {resource} for good.", "id", create_request_handler(f"DELETE {collection_path}/{{id}}")
        ),
    }


def _create_message_actions(resource: str) -> dict[str, OAuthAction]:
    """Return all actions for `resource`, which is "message" or "thread"."""
    item_path, name = f"/{resource}s/{{id}}", resource.title()
    return _create_resource_actions(resource) | {
        f"modify{name}": OAuthAction(
            f"Changes a {resource}'s labels.",
            _MODIFY_PARAMETERS,
            create_request_handler(f"POST {item_path}/modify", _build_modify_body),
        ),
        f"trash{name}": OAuthAction(
            f"Moves a {resource} to the bin.", "id", create_request_handler(f"POST {item_path}/trash")
        ),
        f"untrash{name}": OAuthAction(
            f"Takes a {resource} out of the bin.", "id", create_request_handler(f"POST {item_path}/untrash")
        ),
    }


class Gmail(_GoogleToolkit, export="gmail"):
    """Reads, sends and organizes the messages, drafts, threads and labels of a Gmail account."""

    api = "https://gmail.googleapis.com/gmail/v1/users/me"
    parameter_schemas = {
        "maxResults": {"type": "integer"},
        "addLabelIds": _STRING_ARRAY,
        "removeLabelIds": _STRING_ARRAY,
    }
    action_table = {
        **_create_message_actions("message"),
        **_create_message_actions("thread"),
        **_create_resource_actions("draft"),
        **_create_resource_actions("label"),
        "sendMessage": OAuthAction(
            "Sends an email.", _MESSAGE_PARAMETERS, create_request_handler("POST /messages/send", _build_message_body)
        ),
        "createDraft": OAuthAction(
            "Saves a draft.", _MESSAGE_PARAMETERS, create_request_handler("POST /drafts", _build_draft_body)
        ),
        "updateDraft": OAuthAction(
            "Rewrites a draft.",
            f"id {_MESSAGE_PARAMETERS}",
            create_request_handler("PUT /drafts/{id}", _build_draft_body),
        ),
        "sendDraft": OAuthAction(
            "Sends a draft.", "id", create_request_handler("POST /drafts/send", lambda values: {"id": values["id"]})
        ),
        "createLabel": OAuthAction(
            "Makes a label.", "labelName labelColor?", create_request_handler("POST /labels", _build_label_body)
        ),
        "updateLabel": OAuthAction(
            "Changes a label.",
            "id labelName labelColor?",
            create_request_handler("PATCH /labels/{id}", _build_label_body),
        ),
    }

    gmail_type: str = Field("messages", examples=["messages", "drafts", "labels", "threads"])
    """The resource whose actions are provided as tools."""
    message_actions: Json[list[str]] = []
    """The actions for `messages`, such as `listMessages` and `sendMessage`."""
    draft_actions: Json[list[str]] = []
    """The actions for `drafts`, such as `createDraft` and `sendDraft`."""
    label_actions: Json[list[str]] = []
    """The actions for `labels`, such as `listLabels` and `createLabel`."""
    thread_actions: Json[list[str]] = []
    """The actions for `threads`, such as `listThreads` and `getThread`."""

    def selected(self) -> Sequence[str]:
        return getattr(self, f"{self.gmail_type.removesuffix('s')}_actions", ())

    def get_fixed_argument(self, action: str, parameter: str) -> Any:
        resource = "draftUpdate" if action == "updateDraft" and parameter != "id" else self.gmail_type.removesuffix("s")
        return self.extra_inputs.get(
            parameter if parameter.startswith(resource) else resource + parameter[0].upper() + parameter[1:]
        )


def _iter_edit_requests(values: ActionArguments) -> Iterator[ActionArguments]:
    """Yield the requests of a batch update. Without an `index` in `values`, content is appended."""
    location = {"location": {"index": int(values["index"])}} if "index" in values else {"endOfSegmentLocation": {}}
    if text := values.get("text"):
        yield {"insertText": {"text": text, **location}}
    if old_text := values.get("replaceText"):
        criteria = {"text": old_text, "matchCase": bool(values.get("matchCase"))}
        yield {"replaceAllText": {"containsText": criteria, "replaceText": values.get("newText", "")}}
    if image := values.get("imageUrl"):
        yield {"insertInlineImage": {"uri": image, **location}}
    if values.get("rows") and values.get("columns"):
        yield {"insertTable": {"rows": int(values["rows"]), "columns": int(values["columns"]), **location}}


_edit_document = create_request_handler(
    "POST /{documentId}:batchUpdate", lambda values: {"requests": list(_iter_edit_requests(values))}
)
_read_document = create_request_handler("GET /{documentId}", includeTabsContent="includeTabsContent")


async def _create_document(toolkit: OAuthToolkit, values: ActionArguments) -> ActionArguments:
    document = await toolkit.send_request("POST", "", json={"title": values["title"]})
    if any(_iter_edit_requests(values)):
        await _edit_document(toolkit, values | {"documentId": document["documentId"]})
    return {
        "documentId": document["documentId"],
        "title": values["title"],
        "url": f"https://docs.google.com/document/d/{document['documentId']}/edit",
    }


async def _read_text(toolkit: OAuthToolkit, values: ActionArguments) -> str:
    return "".join(_iter_text_runs((await _read_document(toolkit, values))["body"]))


def _iter_text_runs(part: Any) -> Iterator[str]:
    if isinstance(part, dict) and "textRun" in part:
        yield part["textRun"]["content"]
    elif isinstance(part, dict | list):
        for child in part.values() if isinstance(part, dict) else part:
            yield from _iter_text_runs(child)


class GoogleDocs(_GoogleToolkit, export="googleDocsTool"):
    """Creates, reads and edits Google Docs."""

    api = "https://docs.googleapis.com/v1/documents"
    parameter_schemas = {
        **{name: {"type": "integer"} for name in ("index", "rows", "columns")},
        **{name: {"type": "boolean"} for name in ("matchCase", "includeTabsContent")},
    }
    action_table = {
        "createDocument": OAuthAction("Creates a document.", "title text? imageUrl? rows? columns?", _create_document),
        "getDocument": OAuthAction(
            "Reads a document with its structure.", "documentId includeTabsContent?", _read_document
        ),
        "getTextContent": OAuthAction("Reads a document's text.", "documentId", _read_text),
        "updateDocument": OAuthAction(
            "Inserts or replaces things in a document.",
            "documentId text? index? replaceText? newText? matchCase? imageUrl? rows? columns?",
            _edit_document,
        ),
        "insertText": OAuthAction("Inserts text. The first index is 1.", "documentId text index?", _edit_document),
        "appendText": OAuthAction("Adds text at a document's end.", "documentId text", _edit_document),
        "replaceText": OAuthAction(
            "Replaces text throughout.", "documentId replaceText newText matchCase?", _edit_document
        ),
        "insertImage": OAuthAction("Inserts an image.", "documentId imageUrl index?", _edit_document),
        "createTable": OAuthAction("Inserts an empty table.", "documentId rows columns index?", _edit_document),
    }

    actions: Json[list[str]] = []
    """The actions to provide as tools, such as `createDocument`. The default is all actions."""

    def selected(self) -> Sequence[str]:
        return self.actions or list(self.action_table)
