"""The rules by which vendors reject a chat request. Each function yields the reason for each violation."""

import re

from tests.support.scripted_model import find_openai_violations

_CLAUDE_WITHOUT_SAMPLING = re.compile(r"claude-(opus-4-[7-9]|[a-z]+-[5-9])")
_CLAUDE_WITHOUT_FORCED_TOOL = re.compile(r"claude-((opus|sonnet)-5-[5-9]|fable-5-[1-9])")


def find_violation(path, body):
    """Return the reason why the vendor that serves `path` rejects the request `body`, or None."""
    if path.endswith("/chat/completions"):
        return next(find_openai_violations(body), None)
    if path == "/v1/messages":
        return next(_find_anthropic_violations(body), None)
    return next(_find_gemini_violations(body), None)


def is_chat_path(path):
    return path == "/v1/messages" or path.endswith(("/chat/completions", ":generateContent", ":streamGenerateContent"))


def _get_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _find_anthropic_violations(body):
    is_thinking = body.get("thinking", {}).get("type") in ("enabled", "adaptive")
    if body.get("temperature", 1) != 1 and (is_thinking or _CLAUDE_WITHOUT_SAMPLING.match(body["model"])):
        yield "`temperature` is deprecated for this model."
    if body.get("tool_choice", {}).get("type") in ("tool", "any") and (
        body.get("thinking", {}).get("type") == "enabled" or _CLAUDE_WITHOUT_FORCED_TOOL.match(body["model"])
    ):
        yield 'tool_choice: type "tool" and "any" are not supported for this model.'
    if not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool.get("name", "unnamed")) for tool in body.get("tools", ())):
        yield "tools: each name must match ^[a-zA-Z0-9_-]{1,128}$"
    contents = [_get_blocks(message["content"]) for message in body["messages"]]
    blocks = [block for content in (_get_blocks(body.get("system", [])), *contents) for block in content]
    if sum("cache_control" in block for block in blocks) > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
        yield "messages: text content blocks must be non-empty"
    for previous, content in zip([[], *contents], [*contents, []], strict=True):
        call_ids = {block["id"] for block in previous if block["type"] == "tool_use"}
        if call_ids != {block["tool_use_id"] for block in content if block["type"] == "tool_result"}:
            yield "Each `tool_use` block must have a corresponding `tool_result` block in the next message."


def _find_gemini_violations(body):
    contents = [content.get("parts", []) for content in body["contents"]]
    if not all(contents):
        yield "contents.parts must not be empty."
    for previous, parts in zip([[], *contents], [*contents, []], strict=True):
        if sum("functionCall" in part for part in previous) != sum("functionResponse" in part for part in parts):
            yield "The number of function response parts must equal the number of function call parts."
    for tool in body.get("tools", ()):
        if not all(
            re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", item["name"]) for item in tool.get("functionDeclarations", ())
        ):
            yield "Invalid function name."
