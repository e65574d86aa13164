"""The vector stores that contain a flow's uploads, recorded so that its sessions can be deleted without its file."""

from dataclasses import dataclass

from orchestrator.core.config.credentials import SecretSource
from orchestrator.core.runtime.journal import deserialize_as
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.storage.backend import Backend
from orchestrator.storage.codec import decode_record, encode_redacted
from orchestrator.storage.database import Database


@dataclass(frozen=True)
class UploadStores:
    flow_name: str
    """The name that selects the flow's `[flow.NAME]` settings."""
    specs: list[NodeSpec]


def record_upload_stores(database: Database, flow_id: str, stores: UploadStores, credentials: SecretSource) -> None:
    """Queue a write that replaces the recorded stores of `flow_id`."""
    sql = """INSERT INTO canvas_upload_stores VALUES (?, ?)
        ON CONFLICT (flow) DO UPDATE SET definition = excluded.definition"""
    parameters = flow_id, encode_redacted(stores, credentials)
    database.write_in_background(lambda backend: backend.execute(sql, parameters))


def read_upload_stores(backend: Backend, flow_id: str, credentials: SecretSource) -> UploadStores | None:
    rows = backend.execute("SELECT definition FROM canvas_upload_stores WHERE flow = ?", [flow_id])
    return deserialize_as(UploadStores, decode_record(rows[0][0], credentials)) if rows else None
