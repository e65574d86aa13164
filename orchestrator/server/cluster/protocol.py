"""The messages that servers and workers exchange through DBOS. They are JSON and contain no secrets."""

import base64
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, Self

from dbos import DBOSPortableJSONSerializer
from pydantic import Field, TypeAdapter

from orchestrator.core.config.credentials import Credentials
from orchestrator.core.runtime.journal import deserialize_as
from orchestrator.core.types import events
from orchestrator.core.types.errors import FlowError, LimitError, OrchestratorError, Problem, RunError, StorageError
from orchestrator.core.types.result import Result
from orchestrator.storage.codec import decode_record, encode_redacted

APPLICATION_NAME, QUEUE_NAME, WORKFLOW_NAME, STREAM_KEY = "canvas-orchestrator", "turns", "turn", "events"
VERSION = "1"
"""The protocol version. DBOS defaults to a hash of the code, which would orphan runs when a worker is upgraded."""
SERIALIZER = DBOSPortableJSONSerializer()
"""A JSON serializer, because DBOS defaults to pickle."""
_ERROR_TYPES = {error_type.__name__: error_type for error_type in (LimitError, StorageError, FlowError, RunError)}


def to_dbos_url(url: str) -> str:
    return "postgresql://" + url.partition("://")[2]


@dataclass(frozen=True)
class TurnOutcome:
    result: Result | None
    audio: str | None = None
    error: str = ""
    problems: list[Problem] = field(default_factory=list)

    @classmethod
    def from_result_or_error(cls, outcome: Result | OrchestratorError) -> Self:
        if isinstance(outcome, Result):
            return cls(_reduce_result(outcome), base64.b64encode(outcome.audio).decode() if outcome.audio else None)
        type_name = next(
            (name for name, error_type in _ERROR_TYPES.items() if isinstance(outcome, error_type)), "RunError"
        )
        return cls(outcome.result and _reduce_result(outcome.result), None, type_name, outcome.problems)

    def to_result_or_error(self) -> Result | OrchestratorError:
        if self.result and not self.error:
            return replace(self.result, audio=base64.b64decode(self.audio) if self.audio else None)
        error = _ERROR_TYPES[self.error].from_problems(self.problems)
        error.result = self.result
        return error


@dataclass(frozen=True)
class EventBatch:
    """One row of a run's stream."""

    attempt: str
    """An identifier that changes when the run is retried or recovered."""
    number: int
    """The sequence number. DBOS retries an unacknowledged commit, so a batch can be delivered twice."""
    events: list[events.Event]
    outcome: TurnOutcome | None = None

    def to_json(self, credentials: Credentials | None) -> str:
        """Encode the batch without model calls, which repeat the history and are read from the session instead."""
        batch_events = [
            replace(event, step=event.step.without_model_calls()) if isinstance(event, events.StepEnded) else event
            for event in self.events
        ]
        return encode_redacted(replace(self, events=batch_events), credentials).decode()

    @classmethod
    def from_json(cls, text: str) -> Self:
        data = decode_record(text.encode())
        outcome = data["outcome"] and deserialize_as(TurnOutcome, data["outcome"])
        return cls(data["attempt"], data["number"], _get_events_adapter().validate_python(data["events"]), outcome)


def _reduce_result(result: Result) -> Result:
    return replace(result, audio=None, steps=[step.without_model_calls() for step in result.steps])


@cache
def _get_events_adapter() -> TypeAdapter[Any]:
    return TypeAdapter(list[Annotated[events.Event, Field(discriminator="type")]])
