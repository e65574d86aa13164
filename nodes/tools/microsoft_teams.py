"""The toolkit for Microsoft Teams messages."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from orchestrator.core.types.fields import Json
from orchestrator.nodes.tools.base import encode_path_segment
from orchestrator.nodes.tools.oauth_toolkit import ActionArguments, OAuthAction, OAuthToolkit, create_request_handler

_TARGET_PARAMETERS = "chatChannelId teamId?"


def _create_conversation_handler(method: str, path: str, *body: Any, **query: str) -> Callable[..., Awaitable[Any]]:
    chat = create_request_handler(f"{method} /chats/{{chatChannelId}}{path}", *body, **query)
    channel = create_request_handler(f"{method} /teams/{{teamId}}/channels/{{chatChannelId}}{path}", *body, **query)
    return lambda toolkit, values: (channel if values.get("teamId") else chat)(toolkit, values)


def _build_message_body(values: ActionArguments) -> ActionArguments:
    return {"body": {"contentType": values.get("contentType", "text"), "content": values["messageBody"]}}


class MicrosoftTeams(OAuthToolkit, export="microsoftTeams"):
    """Sends, lists and reads the messages of a chat or channel in Microsoft Teams."""

    api = "https://graph.microsoft.com/v1.0"
    token_url, variable_prefix = "https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token", "MICROSOFT"
    parameter_schemas = {"maxResults": {"type": "integer", "maximum": 50}, "contentType": {"enum": ["text", "html"]}}
    action_table = {
        "sendMessage": OAuthAction(
            "Sends a message to a chat, or to a channel of a team.",
            f"{_TARGET_PARAMETERS} messageBody contentType?",
            _create_conversation_handler("POST", "/messages", _build_message_body),
        ),
        "listMessages": OAuthAction(
            "Lists the latest messages.",
            f"{_TARGET_PARAMETERS} maxResults?",
            _create_conversation_handler("GET", "/messages", **{"$top": "maxResults"}),
        ),
        "getMessage": OAuthAction(
            "Reads a message.",
            f"{_TARGET_PARAMETERS} messageId",
            _create_conversation_handler("GET", "/messages/{messageId}"),
        ),
    }

    teams_type: str = "chatMessage"
    """The resource whose actions are provided as tools. Only `chatMessage` is supported."""
    chat_message_actions: Json[list[str]] = []
    """The actions to provide: `sendMessage`, `listMessages` or `getMessage`."""

    def get_token_url(self) -> str:
        """Use the endpoint of `MICROSOFT_TENANT_ID`, because `common` refuses a single-tenant application."""
        return self.token_url.format(
            tenant=encode_path_segment(self.read_credential_field("MICROSOFT_TENANT_ID") or "common")
        )

    def selected(self) -> Sequence[str]:
        return self.chat_message_actions if self.teams_type == "chatMessage" else [f"those on a {self.teams_type}"]

    def get_fixed_argument(self, action: str, parameter: str) -> Any:
        return self.extra_inputs.get(parameter + action[0].upper() + action[1:])
