"""Converts a user's Python callable to a LangChain tool."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

from langchain_core.tools import BaseTool, tool

from orchestrator.core.types.errors import FlowError


def convert_callable(value: Callable[..., Any]) -> BaseTool:
    """Return the tool for a function, a `functools.partial` or a callable object, each synchronous or asynchronous."""
    target = value
    while isinstance(target, partial):
        target = target.func
    name = getattr(value, "__name__", None) or getattr(target, "__name__", type(target).__name__)
    try:
        is_function = value is target and (inspect.isroutine(value) or inspect.isclass(value))
        function = value if is_function else _create_function(value, name)
        return tool(function, description=function.__doc__ or name)
    except NameError as error:
        fix = "A tool's hints are read when it runs, so import that name outside `if TYPE_CHECKING`."
        raise FlowError(f"A type hint of the function {name} cannot be read: {error}.", fix) from None


def _create_function(value: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Return a function that calls `value`, because LangChain reads a schema only from a function.

    Keywords that a partial binds are omitted from the signature, so the model can neither read nor override them.
    """
    target, bound_names = value, set[str]()
    while isinstance(target, partial):
        bound_names.update(target.keywords)
        target = target.func
    implementation = target if inspect.isroutine(target) else type(target).__call__
    hints = get_type_hints(getattr(target, "__wrapped__", implementation), include_extras=True)
    # After `update_wrapper`, the signature of a partial would list its bound arguments again.
    signature = inspect.signature(partial(value.func, *value.args) if isinstance(value, partial) else value)
    parameters = [
        parameter.replace(annotation=hints.get(parameter.name, Any))
        for parameter in signature.parameters.values()
        if parameter.name not in bound_names and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]

    def call_sync(**arguments: Any) -> Any:
        return value(**arguments)

    async def call_async(**arguments: Any) -> Any:
        return await value(**arguments)

    function: Any = call_async if inspect.iscoroutinefunction(implementation) else call_sync
    function.__name__ = name
    function.__doc__ = getattr(value, "__dict__", {}).get("__doc__") or target.__doc__ or implementation.__doc__
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function  # type: ignore[no-any-return]
