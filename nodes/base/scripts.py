"""Execution of the JavaScript in Flowise nodes."""

import asyncio
import inspect
from annotationlib import Format
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from orchestrator.core.config.settings import import_binding
from orchestrator.core.runtime.context import Context
from orchestrator.core.sandbox.module_scanner import find_missing_modules
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.core.types.messages import Message, Role
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Node

_ROLES: dict[str, Role] = {"system": "system", "assistant": "assistant", "ai": "assistant", "tool": "tool"}
_MISSING_MODULE_FIX = (
    "The sandbox does not provide this module. In the settings file, either run this flow's code "
    'on your own Node.js, with no sandbox: [flow.NAME] nodejs = "node", '
    'or replace it with Python: [code] "{}" = "module:function"'
)
# The code starts on the first line, so that errors give its own line numbers.
_STATE_DIFF_SCRIPT = """const $$before = JSON.parse(JSON.stringify($flow.state ?? {})), $$value = await (async () => {%s
})();
const $$changed = ([key, value]) => JSON.stringify(value) !== JSON.stringify($$before[key]);
return [$$value ?? null, Object.fromEntries(Object.entries($flow.state ?? {}).filter($$changed))];"""
# In Flowise the state's messages are LangChain objects, so scripts call their `getType` method.
_MESSAGE_TYPE_PRELUDE = (
    "for (const m of $flow.state?.messages ?? []) "
    "Object.setPrototypeOf(m, { getType: () => m.type, _getType: () => m.type }); "
)


async def run_code(
    ctx: Context, node: Node, code: str, arguments: Mapping[str, Any] | None = None, /, **flow: Any
) -> Any:
    """Run the body of an async function, with `$input`, `$vars`, `$flow` and a `$name` for each argument."""
    return (await _run_with_flow_variables(ctx, node, code, arguments, flow, track_state=False))[0]


async def run_code_with_state_updates(
    ctx: Context, node: Node, code: str, arguments: Mapping[str, Any] | None = None, /, **flow: Any
) -> tuple[Any, dict[str, Any]]:
    """Run `code` as `run_code` does, and also return the entries of `$flow.state` that it mutated."""
    return await _run_with_flow_variables(ctx, node, code, arguments, flow, track_state="state" in code)


async def _run_with_flow_variables(
    ctx: Context,
    node: Node,
    code: str,
    arguments: Mapping[str, Any] | None,
    flow: Mapping[str, Any],
    *,
    track_state: bool,
) -> tuple[Any, dict[str, Any]]:
    run = ctx.run
    if modules := run.env.policy.list_stubbed(lambda: find_missing_modules(code)):
        description = f"code that needs {', '.join(modules)}"
        run.add_notice(f'Stand-in for {description} in "{node.title}"')
        return f"[Dry run: a stand-in for {description}.]", {}
    values = {
        "input": run.request.question,
        "vars": run.variables,
        "flow": {**run.flow_context, **flow},
        **(arguments or {}),
    }
    script_globals = {f"${name}": value for name, value in values.items()}
    body = _MESSAGE_TYPE_PRELUDE + code if "getType" in code else code
    if not track_state or _find_python_replacement(node, code) is not None:
        return await run_script(node, code, body, script_globals, values), {}
    value, changed = await run_script(node, code, _STATE_DIFF_SCRIPT % body, script_globals, values)
    return value, changed


async def run_script(
    node: Node, code: str, body: str, script_globals: Mapping[str, Any], values: Mapping[str, Any]
) -> Any:
    """Run `body`, which wraps `code`, in the configured runtime. A Python replacement receives `values` instead."""
    from orchestrator.core.sandbox.javascript import run_javascript
    from orchestrator.core.sandbox.nodejs import run_on_nodejs

    def call_external(operation: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        inputs = {name: value for name, value in values.items() if name not in ("vars", "flow")}
        return node.env.call_external("function", operation, given=inputs)

    settings = node.env.settings.model_copy(update={"limits": node.env.limits})
    if (function := _find_python_replacement(node, code)) is not None:
        return await call_external(lambda: _call_python_function(import_binding(function, "code"), values))
    if settings.nodejs and find_missing_modules(code):
        return await call_external(lambda: run_on_nodejs(body, script_globals, settings))
    return await run_javascript(body, script_globals, http=node.http, limits=settings.limits)


def _find_python_replacement(node: Node, code: str) -> Any:
    """Return the `[code]` binding for `code`, or None. The key `node/input` selects one of a node's scripts."""
    replacements = node.env.settings.code
    if not replacements:
        return None
    scripts = {name: value for name, value in node.spec.inputs.items() if isinstance(value, str)}
    keys = [
        f"{node_name}/{name}" for node_name in node.spec.names for name, script in scripts.items() if script == code
    ]
    if find_missing_modules(code) or not any(map(find_missing_modules, scripts.values())):
        keys += node.spec.names
    return next((replacements[key] for key in keys if key in replacements), None)


async def _call_python_function(function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    """Call `function`, which may be async, with a copy of each of the `values` that it has a parameter for."""
    from orchestrator.core.sandbox.limits import decode_sandbox_json, encode_sandbox_json

    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    accepts_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    arguments = decode_sandbox_json(
        encode_sandbox_json({name: value for name, value in values.items() if accepts_kwargs or name in parameters})
    )
    result = await asyncio.to_thread(function, **arguments)
    return decode_sandbox_json(encode_sandbox_json(await result if inspect.isawaitable(result) else result))


def get_code_requirements(node: Node, *scripts: str) -> Iterator[Need]:
    """Yield the npm modules that `scripts` require, except for scripts that have a Python replacement."""
    from orchestrator.core.sandbox.nodejs import has_module

    settings = node.env.settings
    for script in scripts:
        for module in find_missing_modules(script) if _find_python_replacement(node, script) is None else ():
            if settings.nodejs:
                fix = f"Run this in {settings.folder.resolve()}: npm install {module}"
                yield Need("module", module, has_module(module, settings.folder), fix)
            else:
                yield Need("module", module, False, _MISSING_MODULE_FIX.format(node.spec.id))


def parse_script_messages(value: Any) -> list[Message]:
    """Convert `value` to messages.

    Each item is an object with a role and content, a `[role, text]` pair or user text.
    """
    messages = []
    for item in value if isinstance(value, list) else [value]:
        match item:
            case str(content):
                messages.append(Message("user", content))
            case [str(role), str(content)]:
                messages.append(Message(_ROLES.get(role, "user"), content))
            case {"content": str(content)}:
                role = _ROLES.get(item.get("role") or item.get("type"), "user")
                calls, call_id = item.get("tool_calls") or (), item.get("tool_call_id") or ""
                messages.append(Message(role, content, item.get("name") or "", tool_calls=calls, tool_call_id=call_id))
            case _:
                raise RunError(
                    f"The code returned a value of type {type(item).__name__} that is not a message.",
                    "Return a list of messages.",
                )
    return messages


def parse_code_arguments(values: dict[str, Any]) -> dict[str, Any]:
    """Return a function's input variables, with each string that holds a JSON object parsed."""
    return {
        name: try_parse_json_container(value) if isinstance(value, str) and value[:1] == "{" else value
        for name, value in values.items()
    }
