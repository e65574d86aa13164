"""Aliases for the flow identities of storage format 1, which were paths with every symlink resolved.

The migration lists each stored flow in `canvas_identities`. A path through a symlink that leads to one of them becomes
its alias, and stays its alias when the symlink is retargeted. No session is renamed, so the resolved path works too.
"""

from orchestrator.storage.backend import Backend
from orchestrator.storage.sessions import decode_flow_key, encode_flow_key


def resolve_alias(backend: Backend, alias: str, resolved_identity: str) -> str:
    """Return the identity that stores the sessions of `alias`, whose symlinks now lead to `resolved_identity`."""
    flows = {
        decode_flow_key(name)[0]: decode_flow_key(flow)[0]
        for name, flow in backend.execute("SELECT alias, flow FROM canvas_identities")
    }
    if alias in flows:
        return flows[alias]
    if flow := flows.get(resolved_identity):
        sql = "INSERT INTO canvas_identities VALUES (?, ?) ON CONFLICT DO NOTHING"
        backend.execute(sql, (encode_flow_key(alias, ""), encode_flow_key(flow, "")))
    return flow or alias
