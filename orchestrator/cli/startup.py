"""Process-wide settings that reduce start-up time, most of which is spent importing libraries."""

import atexit
import gc
import sys

from orchestrator.cli.lazy_packages import LazyPackageFinder

_LAZY_IMPORTERS = frozenset(
    {
        "langchain_openai",
        "langchain_openai.chat_models",
        "langchain_openai.embeddings",
        "langgraph_sdk",
        "langsmith.types",
        "openai.types",
        "openai.types.chat",
        "openai.types.responses",
    }
)
"""Packages whose `__init__` only re-exports names from hundreds of modules, few of which a run uses."""


def configure_fast_startup() -> None:
    # Importing LangChain creates many long-lived objects, and scanning them for garbage takes a fifth of a run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if sys.version_info >= (3, 15):
        sys.set_lazy_imports_filter(lambda importer, *_: importer in _LAZY_IMPORTERS)
        sys.set_lazy_imports("all")
    else:
        sys.meta_path.insert(0, LazyPackageFinder(_LAZY_IMPORTERS))
