"""Read a flow document, which is the content of a YAML flow, into a `Canvas`."""

from collections.abc import Mapping
from typing import Any

from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.readers.document_model import validate_document
from orchestrator.compilers.readers.document_reader import DocumentReader
from orchestrator.compilers.readers.fastgpt_document import read_fastgpt_document
from orchestrator.compilers.readers.flowise_document import FlowiseDocumentReader
from orchestrator.compilers.readers.yaml_parser import SourceMap
from orchestrator.nodes.base.builtin_modules import MODULES_BY_TYPE


def read_document(document: Mapping[str, Any], source_map: SourceMap | None = None) -> Canvas:
    """Return the canvas of `document`, whose `problems` are the misspelt inputs and the references to no node.

    Raises:
        FlowError: `document` does not have the structure of a flow.
    """
    source_map = source_map or SourceMap()
    reader = DocumentReader(validate_document(document, source_map), source_map)
    fastgpt_count, flowise_count = (
        sum(node.entry.type in MODULES_BY_TYPE[origin] for node in reader.nodes.values())
        for origin in ("fastgpt", "flowise")
    )
    if fastgpt_count > flowise_count:
        return read_fastgpt_document(reader)
    return FlowiseDocumentReader(reader).read_canvas()
