"""The contact details that the chat widget collects. They outlive their conversations."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.storage.backend import Backend, select_page
from orchestrator.storage.codec import decode_record, encode_record


@dataclass(frozen=True, slots=True)
class Lead:
    flow: str
    """The flow and the owner, as `encode_flow_key` returns them."""
    id: str
    chat: str
    created: float
    name: str | None = None
    email: str | None = None
    phone: str | None = None

    def save(self, backend: Backend) -> bool:
        """Store the lead. Return False and change nothing if `flow` already has a lead with this `id`."""
        sql = "INSERT INTO canvas_leads VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id"
        contact = encode_record({"name": self.name, "email": self.email, "phone": self.phone})
        return bool(backend.execute(sql, (self.flow, self.id, self.chat, self.created, contact)))


def list_leads(backend: Backend, flows: Sequence[str], offset: int = 0, limit: int | None = None) -> list[Lead]:
    """Return one page of the leads of the flow keys `flows`, oldest first."""
    select = "SELECT flow, id, chat, created, contact FROM canvas_leads WHERE flow = ?"
    rows = select_page(backend, [(select, [flow]) for flow in flows], "created, id", offset, limit)
    return [Lead(*columns, **decode_record(contact)) for *columns, contact in rows]


def list_lead_flows(backend: Backend) -> list[str]:
    """Return the flow keys that have leads."""
    return [flow for (flow,) in backend.execute("SELECT DISTINCT flow FROM canvas_leads")]


def delete_leads(backend: Backend, flows: Sequence[str], chat: str) -> int:
    """Delete the leads of `chat` under the flow keys `flows`, and return their number."""
    sql = "DELETE FROM canvas_leads WHERE flow = ? AND chat = ? RETURNING id"
    return sum(len(backend.execute(sql, (flow, chat))) for flow in flows)
