"""The tool that returns the current date and time."""

from datetime import UTC, datetime
from typing import Any

from orchestrator.core.llm.json_schema import object_of
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.tools.base import ToolNode


class Clock(ToolNode, export="currentDateTime"):
    """Returns the current date and time in the machine's time zone."""

    repeatable = True

    @property
    def runs_in_replay(self) -> bool:
        return False

    def offer(self) -> Offer:
        return Offer("current_date_time", "Tells today's date, the day of the week and the time.", object_of({}))

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
        now = datetime.now().astimezone()
        return {
            "date": f"{now:%Y-%m-%d}",
            "time": f"{now:%H:%M:%S}",
            "day": f"{now:%A}",
            "timezone": now.tzname(),
            "timezoneOffset": now.isoformat()[-6:],
            "iso8601": now.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "unix_timestamp": int(now.timestamp()),
        }
