"""File reading. A flow identifies files by URL, and an upload without one gets `upload://HASH/NAME`."""

import asyncio
import mimetypes
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import FlowError, RunError
from orchestrator.core.types.messages import Message
from orchestrator.core.types.request import Upload
from orchestrator.nodes.base.size_limits import ExpansionBudget
from orchestrator.nodes.base.workflow_node import WorkflowContext
from orchestrator.nodes.base.workflow_state import NodeResult, Values
from orchestrator.nodes.fastgpt.base import FastGPTNode
from orchestrator.nodes.fastgpt.conversion import filter_items_by_type
from orchestrator.nodes.fastgpt.file_fields import index_field_uploads
from orchestrator.nodes.fastgpt.flow_inputs import FlowInputs

_UPLOAD_SCHEME = "upload://"
_DEFAULT_HISTORY_TURNS = 10
"""The number of turns that FastGPT loads unless a node requests more."""


def get_upload_urls(uploads: Sequence[Upload]) -> list[str]:
    return [upload.url for upload in uploads]


def get_attached_urls(messages: Iterable[Message]) -> list[str]:
    return [url for message in messages for url in message.files or ()]


def _find_uploads(run: Run, urls: Sequence[str]) -> dict[str, Upload]:
    """Map each of `urls` to its upload in the request, a file field or the history, or else to a new one."""
    if not urls:
        return {}
    history_files = {url: fields for message in reversed(run.history) for url, fields in (message.files or {}).items()}
    uploads = {url: Upload(**history_files[url]) for url in urls if url in history_files}
    uploads |= index_field_uploads(run) | {upload.url: upload for upload in run.request.uploads}
    return {url: _complete_upload(url, uploads.get(url)) for url in urls}


def _complete_upload(url: str, upload: Upload | None) -> Upload:
    if upload and (upload.mime or upload.type != "url"):
        return upload
    if url.startswith("data:"):
        return Upload(data=url, name=f"file{mimetypes.guess_extension(url[5:].partition(';')[0]) or ''}")
    name = PurePosixPath(unquote(urlsplit(url).path)).name
    return Upload(
        type="url",
        data=url,
        name=name,
        mime="" if url.startswith(_UPLOAD_SCHEME) else mimetypes.guess_type(name)[0] or "",
    )


def get_image_urls(run: Run, urls: Sequence[str]) -> list[str]:
    uploads = _find_uploads(run, urls)
    return [uploads[url].data for url in urls if uploads[url].is_image]


async def read_documents(visit: WorkflowContext, node: FastGPTNode, urls: Sequence[str]) -> list[Values]:
    """Read the non-image files at `urls`. An unreadable file gets an `error` entry and does not stop the others."""

    async def read_document(url: str, upload: Upload) -> Values:
        try:
            async with semaphore:
                return {"filename": upload.name, "url": url, "text": await _read_text(node, upload, budget)}
        except (RunError, FlowError) as error:
            cause = error.problems[0].cause
            visit.run.add_notice(f'"{node.title}" could not read {upload.name}: {cause}')
            return {"filename": upload.name, "url": url, "text": "", "error": cause}

    limits = node.env.limits
    budget, semaphore = ExpansionBudget(limits), asyncio.Semaphore(limits.concurrency)
    uploads = _find_uploads(visit.run, [url for url in urls if url])
    return await asyncio.gather(*(read_document(url, upload) for url, upload in uploads.items() if not upload.is_image))


async def _read_text(node: FastGPTNode, upload: Upload, budget: ExpansionBudget) -> str:
    if upload.type == "file:full":
        return upload.data
    from orchestrator.nodes.base.text_extraction import aextract_text

    if upload.type != "url":
        return await aextract_text(upload.name, upload.decode_content(), budget)
    if upload.data.startswith(_UPLOAD_SCHEME):
        raise RunError("It came with a turn that is no longer in the history.", "Upload it again.")
    response = await node.http.request("GET", node.resolve_request_url(upload.data))
    response.raise_for_status()
    extension = mimetypes.guess_extension(response.headers.get("content-type", "").partition(";")[0]) or ""
    name = upload.name if PurePosixPath(upload.name).suffix else f"{upload.name or 'file'}{extension}"
    return await node.env.policy.await_service(
        lambda: aextract_text(name, response.body, budget), stub=lambda: response.text
    )


def join_documents(documents: Sequence[Values]) -> str:
    return "\n\n".join(f"## {doc['filename']}\n{doc.get('error') or doc['text']}" for doc in documents)


class ReadFiles(FastGPTNode, export="readFiles"):
    """Reads the text of files."""

    tool_output_key = "system_text"
    response_fields = {"readFilesResult": "system_text"}

    @property
    def _reads_history_files(self) -> bool:
        """Whether this is the node's first version, which always reads the files in the history too."""
        return self.spec.version == "489"

    def uses_files(self) -> bool:
        return True

    def get_history_turn_limit(self) -> int:
        return _DEFAULT_HISTORY_TURNS

    async def run(self, visit: WorkflowContext) -> NodeResult:
        history_files = get_attached_urls(visit.get_inputs(FlowInputs).history) if self._reads_history_files else []
        documents = await read_documents(
            visit, self, filter_items_by_type(self.resolve_inputs(visit).get("fileUrlList"), str) + history_files
        )
        return NodeResult({"system_text": join_documents(documents), "system_rawResponse": documents})
