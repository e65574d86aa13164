"""FastGPT's server-side tools. Those that need no account are built in, and the settings bind the others."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from orchestrator.core.runtime.context import Context
from orchestrator.core.templating.placeholders import UNKNOWN, fill_placeholders
from orchestrator.core.types.errors import FlowError, OrchestratorError, RunError
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.pause import RunPaused
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.size_limits import ExpansionBudget
from orchestrator.nodes.base.workflow_state import Values
from orchestrator.nodes.fastgpt.base import FastGPTNode, to_indented_text
from orchestrator.nodes.fastgpt.conversion import to_js_number
from orchestrator.nodes.fastgpt.definition import format_current_time
from orchestrator.nodes.tools.calculator import evaluate_expression

_TOOL_ID_AFFIXES = re.compile(r"^(?:community-|systemTool-|commercial-|/api/plugins/)|/v\d$")


def _get_single_argument(arguments: Values, name: str) -> Any:
    """Return the argument `name`, or else the first non-system one: names vary by FastGPT version and language."""
    return arguments.get(name, next((value for key, value in arguments.items() if not key.startswith("system_")), None))


async def _get_current_time(node: FastGPTNode, arguments: Values) -> Values:
    return {"time": format_current_time()}


async def _run_delay(node: FastGPTNode, arguments: Values) -> Values:
    milliseconds = to_js_number(_get_single_argument(arguments, "ms"))
    if milliseconds > 0:
        await node.env.policy.await_service(lambda: asyncio.sleep(milliseconds / 1000), stub=lambda: None)
    return {"message": "Success"}


async def _evaluate_arithmetic(node: FastGPTNode, arguments: Values) -> Values:
    try:
        return {"result": evaluate_expression(to_text(_get_single_argument(arguments, "expr")))}
    except ValueError as error:
        return {"result": f"That is not an expression that can be worked out: {error}"}


async def _fetch_url(node: FastGPTNode, arguments: Values) -> Values:
    from orchestrator.nodes.base.formats.encoding import decode_page
    from orchestrator.nodes.base.text_extraction import convert_html

    response = await node.http.request("GET", node.resolve_request_url(to_text(_get_single_argument(arguments, "url"))))
    response.raise_for_status()
    if "html" not in response.headers.get("content-type", ""):
        return {"result": response.text}
    budget = ExpansionBudget(node.env.limits)
    return {"result": (await asyncio.to_thread(convert_html, "page.html", decode_page(response), budget)).strip()}


async def _render_text(node: FastGPTNode, arguments: Values) -> Values:
    text, variables = to_text(arguments.get("文本", arguments.get("text"))), arguments.get("system_addInputParam")
    if isinstance(variables, dict):
        text = fill_placeholders(text, lambda name: variables.get(name, UNKNOWN), to_indented_text)
    return {"text": text}


_BUILTIN_TOOLS: dict[str, Callable[[FastGPTNode, Values], Awaitable[Values]]] = {
    "getTime": _get_current_time,
    "getCurrentTime": _get_current_time,
    "delay": _run_delay,
    "mathExprVal": _evaluate_arithmetic,
    "fetchUrl": _fetch_url,
    "textEditor": _render_text,
}


def strip_tool_prefix(tool_id: str) -> str:
    return _TOOL_ID_AFFIXES.sub("", tool_id)


def get_tool_binding(node: FastGPTNode, tool_id: str) -> Any:
    tools = node.env.settings.tools
    return node.env.get_replacement(node.spec) or tools.get(tool_id) or tools.get(strip_tool_prefix(tool_id))


def get_tool_requirements(node: FastGPTNode, tool_id: str) -> Iterable[Need]:
    if strip_tool_prefix(tool_id) not in _BUILTIN_TOOLS:
        yield node.get_setting_requirement(
            "tools", tool_id, "module:function", met=get_tool_binding(node, tool_id) is not None
        )


async def call_system_tool(ctx: Context, node: FastGPTNode, tool_id: str, arguments: Values) -> Any:
    """Call the tool `tool_id` and return its result, which is usually a mapping of output keys to values."""
    binding, builtin = get_tool_binding(node, tool_id), _BUILTIN_TOOLS.get(strip_tool_prefix(tool_id))

    async def call_stub() -> Any:
        return await builtin(node, arguments) if builtin else build_stub_outputs(ctx, node, f"the tool {tool_id}")

    return await node.env.policy.call_service(
        lambda: (
            builtin(node, arguments)
            if builtin and binding is None
            else _call_bound_tool(ctx, node, tool_id, binding, arguments)
        ),
        stub=call_stub,
    )


async def _call_bound_tool(ctx: Context, node: FastGPTNode, tool_id: str, binding: Any, arguments: Values) -> Any:
    if binding is None:
        raise FlowError.from_problems(need.to_problem() for need in get_tool_requirements(node, tool_id))

    tool_arguments = {key: value for key, value in arguments.items() if not key.startswith("system_")}

    async def invoke_tool(call_ctx: Context) -> Any:
        from orchestrator.core.llm.tool_runtime import InjectingTool
        from orchestrator.nodes.tools.custom import load_python_tool

        try:
            tool, conversation = load_python_tool(binding), [*ctx.run.history, ctx.run.question]
            return await InjectingTool(tool, [tool]).invoke_with_arguments(call_ctx, tool_arguments, conversation)
        except OrchestratorError, RunPaused:
            raise
        except Exception as error:
            raise RunError(f"The tool {tool_id} failed: {type(error).__name__}: {error}", code="tool") from error

    return await ctx.run_once(
        object,
        lambda call_ctx: node.env.call_external(
            "function", partial(invoke_tool, call_ctx), tool=tool_id, given=tool_arguments
        ),
        request=(tool_id, tool_arguments),
        durable=True,
    )


def build_stub_outputs(ctx: Context, node: FastGPTNode, description: str) -> Values:
    """Return a dry-run stub value for each output of `node`."""
    ctx.run.add_notice(f'Stand-in for {description} in "{node.title}"')
    keys = [
        output.key for output in node.spec.outputs.values() if not output.key.startswith(("system_", "error", "http"))
    ]
    return dict.fromkeys(keys or ["result"], f"[Dry run: a stand-in for {description}.]")
