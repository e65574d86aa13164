"""Reads from a reply the calls of tools that the provider executes itself, such as a web search."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from orchestrator.core.types.javascript_values import get_by_path, to_text
from orchestrator.core.types.messages import Message

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage

type ProviderCall = dict[str, Any]
"""An `id` with any fields of a `ToolUse`. The call is complete once a reply gives its `output`."""

_KINDS_BY_NAME = {"google_search_web": "web_search", "url_context": "web_fetch"}


def attach_provider_calls(message: Message, reply: AIMessage) -> Message:
    """Return `message` with the provider's calls in `reply`. Its images become artifacts of those calls."""
    blocks: list[Any] = reply.content_blocks
    calls = _match_results(blocks, can_defer=reply.response_metadata.get("model_provider") == "anthropic")
    grounding = reply.response_metadata.get("grounding_metadata") or {}
    if sources := _merge_sources([*_iter_citations(blocks), *_iter_grounding_pages(grounding)]):
        _get_or_add_search(calls, grounding)["sources"] = sources
    elif grounding.get("web_search_queries"):
        _get_or_add_search(calls, grounding)
    for url in message.images:
        if not calls or calls[-1].get("tool") != "code_interpreter":
            calls.append({"id": "", "tool": "image_generation", "input": {}, "output": "The image was generated."})
        image_format = url.partition(";")[0].rpartition("/")[2]
        calls[-1].setdefault("artifacts", []).append({"type": image_format, "data": url})
    message = replace(message, images=(), provider_calls=calls)
    if reply.response_metadata.get("stop_reason") != "pause_turn":
        return message
    return replace(
        message, is_paused=True, native={"content": reply.content, "additional_kwargs": reply.additional_kwargs}
    )


def _match_results(blocks: list[Any], *, can_defer: bool) -> list[ProviderCall]:
    """Return each call with its result. With `can_defer`, a result may be in a later reply than its call."""
    calls: dict[str, ProviderCall] = {}
    call_id = ""
    for block in blocks:
        if block["type"] == "server_tool_call":
            call_id, kind = block["id"], _KINDS_BY_NAME.get(block["name"], block["name"])
            calls[call_id] = {"id": call_id, "tool": kind, "input": block.get("args", {})}
            if not can_defer:
                calls[call_id]["output"] = ""
        elif block["type"] == "server_tool_result":
            call_id = block.get("tool_call_id") or call_id  # Gemini's code result has no id.
            calls.setdefault(call_id, {"id": call_id}).update(_read_result(block))
    return list(calls.values())


def _read_result(block: dict[str, Any]) -> ProviderCall:
    output = block.get("output")
    if block.get("status") == "error":
        error = to_text(get_by_path(output, "error_code") or output or "The tool failed.")
        return {"output": error, "error": error}
    if isinstance(output, list) and all(get_by_path(item, "type") == "web_search_result" for item in output):
        return {"output": to_text([{"title": item.get("title"), "link": item.get("url")} for item in output])}
    if isinstance(output, dict) and output.get("type") == "web_fetch_result":
        page = (output["url"], get_by_path(output, "content.title") or "", "")
        return {"output": f"Fetched {output['url']}", "sources": _merge_sources([page])}
    return {"output": to_text(output or "Success")}


def _get_or_add_search(calls: list[ProviderCall], grounding: dict[str, Any]) -> ProviderCall:
    """Return the last search in `calls`, or else a new entry: Gemini reports its search only as `grounding`."""
    searches = [call for call in calls if call.get("tool") == "web_search" and "output" in call]
    if searches:
        return searches[-1]
    call: ProviderCall = {"id": ""}  # Without `grounding`, the reply cites a search of an earlier reply.
    if queries := list(dict.fromkeys(grounding.get("web_search_queries") or ())):
        call |= {"tool": "web_search", "input": {"queries": queries}, "output": f"Searched for: {', '.join(queries)}"}
    elif grounding:
        call |= {"tool": "web_fetch", "input": {}, "output": "Success"}
    calls.append(call)
    return call


def _iter_citations(blocks: list[Any]) -> Iterator[tuple[str, str, str]]:
    """Yield the URL, the title and the cited text of each citation of a web page."""
    for block in blocks:
        for citation in block.get("annotations") or ():
            if url := citation.get("url"):
                yield url, citation.get("title") or "", citation.get("cited_text") or ""


def _iter_grounding_pages(grounding: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    for chunk in grounding.get("grounding_chunks") or ():
        if url := get_by_path(chunk, "web.uri"):
            yield url, chunk["web"].get("title") or "", ""


def _merge_sources(citations: list[tuple[str, str, str]]) -> list[dict[str, Any]]:
    """Return the fields of one `Source` for each URL in `citations`."""
    pages: dict[str, tuple[str, dict[str, None]]] = {}
    for url, title, text in citations:
        pages.setdefault(url, (title, {}))[1][text] = None
    return [
        {"text": "\n".join(filter(None, texts)) or title or url, "metadata": {"source": url, "title": title}}
        for url, (title, texts) in pages.items()
    ]
