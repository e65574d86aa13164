"""Finds secrets in text and JSON data, in any encoding, and masks them."""

from orchestrator.core.config.redaction.matching import MatchScope, infer_scope
from orchestrator.core.config.redaction.redactor import MASK, Redactor

__all__ = ["MASK", "MatchScope", "Redactor", "infer_scope"]
