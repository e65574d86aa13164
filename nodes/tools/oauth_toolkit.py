"""The base class of OAuth toolkits, which have a table of actions and refresh their access token."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from pydantic import ConfigDict
from pydantic.alias_generators import to_snake

from orchestrator.core.llm.json_schema import Schema, object_of
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.tools.base import Toolkit, encode_path_segment, report_errors_to_model

type ActionArguments = dict[str, Any]
_CREDENTIAL_FIELDS = ("CLIENT_ID", "CLIENT_SECRET", "REFRESH_TOKEN")
_EXPIRY_MARGIN_SECONDS = 60


@dataclass(frozen=True)
class OAuthAction:
    description: str
    parameters: str
    """The space-separated parameter names. A trailing `?` marks an optional parameter."""
    handler: Callable[[Any, ActionArguments], Awaitable[Any]]


def create_request_handler(
    request_line: str, body: Callable[[ActionArguments], Any] | None = None, /, **query: str
) -> Callable[..., Awaitable[Any]]:
    """Return an action handler that sends one request.

    `request_line` has the form `GET /items/{id}`, `body` builds the JSON body from the action's arguments, and
    `query` maps each query parameter to the argument that supplies its value.
    """
    method, template = request_line.split()

    def handle_action(toolkit: OAuthToolkit, values: ActionArguments) -> Awaitable[Any]:
        path = re.sub(r"\{(\w+)\}", lambda name: encode_path_segment(values[name[1]]), template)
        params = {name: values.get(source) for name, source in query.items()}
        return toolkit.send_request(method, path, params=params, json=body and body(values))

    return handle_action


class OAuthToolkit(Toolkit):
    model_config = ConfigDict(extra="allow")
    tested = "wire"

    api: ClassVar[str]
    token_url: ClassVar[str]
    variable_prefix: ClassVar[str]
    """The prefix of the credential's environment variables."""
    action_table: ClassVar[Mapping[str, OAuthAction]]
    parameter_schemas: ClassVar[Mapping[str, Schema]] = {}
    """The schemas of the parameters that are not strings."""

    @property
    def extra_inputs(self) -> ActionArguments:
        """The inputs that fix a parameter's value. They are too numerous to declare as fields."""
        return self.model_extra or {}

    def get_fixed_argument(self, action: str, parameter: str) -> Any:
        """Return the value that the author set for `parameter` of `action`, which the model cannot override."""
        return self.extra_inputs.get(parameter)

    @property
    def stand_in(self) -> str:
        return f"the account behind {self.spec.type}"

    def needs(self) -> Iterable[Need]:
        return [self.get_secret_requirement(f"{self.variable_prefix}_{part}") for part in _CREDENTIAL_FIELDS]

    def problems(self) -> Iterable[Problem]:
        if unknown := [action for action in self.selected() if action not in self.action_table]:
            fix = f"Select among {', '.join(self.action_table)}, or give the agent a tool of your own."
            yield Problem("bad-input", f"These actions are not supported: {', '.join(unknown)}.", fix)

    def _split_parameters(self, action: str) -> tuple[ActionArguments, Sequence[str]]:
        """Return the fixed arguments of `action` and the names of the parameters that the model supplies."""
        names = self.action_table[action].parameters.split()
        configured = {name.rstrip("?"): self.get_fixed_argument(action, name.rstrip("?")) for name in names}
        fixed = {name: value for name, value in configured.items() if value not in (None, "")}
        return fixed, [name for name in names if name.rstrip("?") not in fixed]

    async def offers(self, ctx: Context) -> Iterable[Offer]:
        return map(self._build_definition, self.selected())

    def _build_definition(self, action: str) -> Offer:
        names = self._split_parameters(action)[1]
        properties = {
            name: self.parameter_schemas.get(name, {"type": "string"}) for name in (name.rstrip("?") for name in names)
        }
        schema = object_of(properties, (name for name in names if not name.endswith("?")))
        return Offer(to_snake(action), self.action_table[action].description, schema)

    async def call(self, name: str, ctx: Context, arguments: ActionArguments) -> Any:
        action = next(action for action in self.action_table if to_snake(action) == name)
        return await self.action_table[action].handler(self, arguments | self._split_parameters(action)[0])

    def get_token_url(self) -> str:
        return self.token_url

    @cached_property
    def _token_cache(self) -> ActionArguments:
        return {"expires_at": 0}

    async def _get_access_token(self) -> str:
        if time.time() > self._token_cache["expires_at"]:
            form = {part.lower(): self.require_secret(f"{self.variable_prefix}_{part}") for part in _CREDENTIAL_FIELDS}
            response = await self.http.request(
                "POST", self.get_token_url(), form=form | {"grant_type": "refresh_token"}, trusted=True
            )
            response.raise_for_status()
            grant = response.json()
            self._token_cache.update(
                token=grant["access_token"], expires_at=time.time() + grant["expires_in"] - _EXPIRY_MARGIN_SECONDS
            )
        return str(self._token_cache["token"])

    async def send_request(self, method: str, path: str, **request: Any) -> Any:
        headers = {"Authorization": f"Bearer {await self._get_access_token()}"}
        with report_errors_to_model():
            response = await self.http.request(method, self.api + path, headers=headers, trusted=True, **request)
            response.raise_for_status()
        return response.json() if response.body else "Done."
