"""Imports that are deferred to the first request that needs them."""

import asyncio
from importlib import import_module

_imported_names: set[str] = set()


async def import_in_thread(name: str) -> None:
    """Import the module `name` without blocking the event loop, so that a later `import` statement is instant."""
    if name not in _imported_names:  # `sys.modules` also has a module that another thread is still importing.
        await asyncio.to_thread(import_module, name)
        _imported_names.add(name)
