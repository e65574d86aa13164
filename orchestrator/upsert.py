"""Load, split and embed a flow's documents into its vector store."""

from orchestrator.engine.upsert import aupsert, upsert

__all__ = ["aupsert", "upsert"]
