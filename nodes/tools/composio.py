"""Tools that run Composio actions through its REST API."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.lazy import Lazy
from orchestrator.core.types.fields import Json, drop_none_values
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.tools.base import Toolkit, encode_path_segment, refusal

_DEFAULT_USER_ID = "default"  # Flowise uses the same ID.


class Composio(Toolkit, export="composio"):
    """The selected actions of an app that is connected in Composio."""

    tested = "wire"
    service: ClassVar = Service(
        "https://backend.composio.dev/api/v3", "COMPOSIO_API_KEY", signature=("headers", "x-api-key", "{}")
    )

    app_name: str = ""
    """The name of the app, which only describes the tools in a dry run."""
    actions: Json[list[str]]
    """The names of the actions to provide as tools."""
    connected_account_id: str | None = None
    """The id of the connected account that executes the actions."""

    def needs(self) -> Iterable[Need]:
        return self.service.needs(self)

    def selected(self) -> Sequence[str]:
        return self.actions

    @property
    def stand_in(self) -> str:
        return f"{self.app_name or 'an app'} on Composio"

    async def offers(self, ctx: Context) -> Iterable[Offer]:
        return [await self._fetch_definition(action) for action in self.actions]

    async def _fetch_definition(self, action: str) -> Offer:
        path, params = f"/tools/{encode_path_segment(action)}", {"version": "latest"}
        tool = (await self.service.call(self, "GET", path, params=params, retries=2)).json()
        return Offer(action, tool.get("description") or action, {"properties": {}, **tool["input_parameters"]})

    @cached_property
    def _owner(self) -> Lazy[Any]:
        return Lazy()

    async def _fetch_account_owner(self) -> Any:
        """Return the connected account's user ID, without which Composio refuses to execute an action."""
        path = f"/connected_accounts/{encode_path_segment(self.connected_account_id)}"
        return (await self.service.call(self, "GET", path, retries=2)).json().get("user_id")

    async def call(self, name: str, ctx: Context, arguments: dict[str, Any]) -> Any:
        account = self.connected_account_id
        owner = await self._owner.get_or_build(self._fetch_account_owner) if account else None
        body = drop_none_values(connected_account_id=account, user_id=owner or _DEFAULT_USER_ID)
        body |= {"arguments": arguments, "version": "latest"}
        result = (
            await self.service.call(self, "POST", f"/tools/execute/{encode_path_segment(name)}", json=body)
        ).json()
        if not result.get("successful"):
            raise refusal(to_text(result.get("error")) or "The action failed.")
        return result.get("data")
