"""The query parameters with which Flowise's clients filter and paginate listings."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveInt

from orchestrator.core.types.fields import InputModel, flatten_list
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.server.dependencies import FlowAccess
from orchestrator.server.errors import ApiError
from orchestrator.storage.turn_queries import TurnQuery

type Rating = Literal["THUMBS_UP", "THUMBS_DOWN"]
_ListParameter = BeforeValidator(
    lambda value: flatten_list([try_parse_json_container(item) for item in flatten_list(value)])
)
"""Parses a query parameter that is repeated or contains a JSON list."""


class DateRange(InputModel, defer_build=False):
    start_date: datetime | None = None
    end_date: datetime | None = None

    @property
    def timestamps(self) -> tuple[float | None, float | None]:
        """The start and the end in seconds since the epoch. A date without a time zone is in UTC."""
        since, until = (
            date.replace(tzinfo=date.tzinfo or UTC).timestamp() if date else None
            for date in (self.start_date, self.end_date)
        )
        return since, until


class Page(InputModel, defer_build=False):
    page: PositiveInt = 1
    limit: PositiveInt | None = None

    @property
    def offset(self) -> int:
        return (self.page - 1) * (self.limit or 0)


class OptionalPage(InputModel, defer_build=False):
    """The pagination of a list that the settings or the flow files determine."""

    page: int = 0
    limit: int = 0

    async def build_response[T](self, items: Sequence[T], serialize: Callable[[T], Awaitable[Any]]) -> Any:
        """Return `{"data", "total"}` if both parameters are set, and otherwise all `items` as a list."""
        if min(self.page, self.limit) < 0:
            raise ApiError(412, "`page` and `limit` cannot be negative. Pages count from 1.", code="bad-request")
        if not (self.page and self.limit):
            return [await serialize(item) for item in items]
        page = items[(self.page - 1) * self.limit : self.page * self.limit]
        return {"data": [await serialize(item) for item in page], "total": len(items)}


class MessageFilter(DateRange):
    chat_id: str | None = None
    session_id: str | None = None
    message_id: str | None = None
    chat_type: Annotated[list[str], _ListParameter] = []
    feedback_type: Annotated[list[Rating], _ListParameter] = []

    def to_turn_query(self, access: FlowAccess) -> TurnQuery:
        # Every chat is created through the API, so its Flowise chat type is EXTERNAL.
        flow_keys = access.flow_keys if not self.chat_type or "EXTERNAL" in self.chat_type else []
        return TurnQuery(
            flow_keys, self.chat_id, self.session_id, self.message_id, *self.timestamps, self.feedback_type or None
        )


class PaginatedFilter(MessageFilter, Page):
    order: Annotated[Literal["ASC", "DESC"], BeforeValidator(str.upper)] = "ASC"

    @property
    def descending(self) -> bool:
        return self.order == "DESC"
