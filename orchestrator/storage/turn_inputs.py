"""What a caller sent with a stored turn in addition to its question: uploads, and feedback on a pause."""

from typing import Any, NamedTuple

from orchestrator.core.runtime.journal import ANSWER_PREFIX
from orchestrator.core.types.field_uploads import iter_field_uploads, parse_field_upload
from orchestrator.core.types.fields import flatten_list
from orchestrator.core.types.request import Upload
from orchestrator.storage.backend import Backend
from orchestrator.storage.sessions import Session, StoredTurn
from orchestrator.storage.turn_details import TurnDetails


class TurnInputs(NamedTuple):
    uploads: list[Upload]
    feedback: str = ""

    @classmethod
    def from_request(cls, request: dict[str, Any], answer: dict[str, Any] | None = None) -> TurnInputs:
        """Collect the inputs from the fields of a `Request`, and those of the turn's `HumanAnswer`."""
        answer = answer or {}
        uploads = [
            *(Upload(**fields) for fields in request.get("uploads", ())),
            *iter_field_uploads(request.get("vars"), request.get("form"), answer.get("value")),
            *filter(None, map(_parse_loader_file, flatten_list(list(request.get("overrides", {}).values())))),
        ]
        return cls(uploads, answer.get("feedback", ""))


def _parse_loader_file(override: Any) -> Upload | None:
    """Return the file in an `override` of a document loader's input, which is `DATA_URL,filename:NAME`."""
    url, separator, name = override.rpartition(",filename:") if isinstance(override, str) else ("", "", "")
    return parse_field_upload({"name": name, "url": url}) if separator and url.startswith("data:") else None


def load_turn_inputs(backend: Backend, session: Session, turn: StoredTurn) -> TurnInputs:
    sql = """SELECT details, messages, trace FROM canvas_turns
        WHERE flow = ? AND session = ? AND number = ? AND details IS NOT NULL"""
    for record, *base_records in backend.execute(sql, (*session.key, turn.number)):
        details = TurnDetails.from_records(record, base_records)
        answers = [value for key, value in details.journal.items() if key.startswith(ANSWER_PREFIX)]
        # The turn that begins a run has a request. Its answers were replayed by a rerun, and not sent with it.
        return TurnInputs.from_request(details.request, answers[-1] if answers and not details.request else None)
    # A turn that was imported or stored by version 0.1 has only what its messages contain.
    messages = [message for message in turn.messages if message.role == "user"]
    files = [Upload(**fields) for message in messages for fields in (message.files or {}).values()]
    images = [
        Upload(type="file" if url.startswith("data:") else "url", data=url)
        for message in messages
        for url in message.images
    ]
    return TurnInputs(files + images)
