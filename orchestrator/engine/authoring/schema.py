"""The JSON Schema of the YAML format, for the packages above the engine."""

from orchestrator.compilers.readers.reference.schema import build_flow_schema

__all__ = ["build_flow_schema"]
