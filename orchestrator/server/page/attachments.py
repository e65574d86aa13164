"""The files that the page may attach to a message, and their conversion to and from uploads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.core.types.field_constraints import is_accepted_file
from orchestrator.core.types.javascript_values import get_by_path
from orchestrator.core.types.request import Upload
from orchestrator.engine.requests import check_upload_size
from orchestrator.engine.upload_converter import UploadConverter
from orchestrator.server.flow_registry import ServedFlow
from orchestrator.server.request_bodies import create_bad_request_error

_IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"]
_DOCUMENT_TYPES = ["text/*", ".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".log"]
_DOCUMENT_TYPES += [".pdf", ".docx", ".xlsx", ".pptx"]


@dataclass(frozen=True, slots=True)
class AttachmentPolicy:
    """The files that a flow accepts with a message."""

    file_types: list[str]
    """The accepted media types and extensions. It is empty if the flow accepts no files."""
    max_megabytes: float
    max_files: int | None = None
    document_upload_type: Literal["file", "file:full", "file:rag"] = "file"

    @classmethod
    def from_flow(cls, served: ServedFlow) -> AttachmentPolicy:
        info, max_megabytes = served.flow.info, served.settings.limits.upload_mb
        if served.flow.kind == "workflow":
            max_files = get_by_path(info.chat_config, "fileSelectConfig.maxFiles")
            return cls(info.selectable_file_types, max_megabytes, max_files if isinstance(max_files, int) else None)
        # The export of a canvas has no chat configuration, and every Flowise flow can read a document's text.
        allows_full_text = get_by_path({**info.chat_config, **served.settings.server.chatbot}, "fullFileUpload.status")
        is_indexed = info.stores_uploads and not allows_full_text
        file_types = _IMAGE_TYPES * info.accepts_images + _DOCUMENT_TYPES * (
            is_indexed or allows_full_text is not False
        )
        return cls(file_types, max_megabytes, document_upload_type="file:rag" if is_indexed else "file:full")


async def convert_attachments(served: ServedFlow, attachments: Sequence[Upload]) -> list[Upload]:
    """Return the uploads for `attachments`, which have data URLs. Raise `FlowError` if the flow does not accept one."""
    policy, limits = AttachmentPolicy.from_flow(served), served.settings.limits
    if policy.max_files and len(attachments) > policy.max_files:
        cause = f"The message has {len(attachments)} files, but the flow accepts {policy.max_files}."
        raise create_bad_request_error(cause, "Remove some of them.")
    contents = [attachment.decode_content() for attachment in attachments]
    check_upload_size(sum(map(len, contents)), limits)
    converter, uploads = UploadConverter(limits), []
    for attachment, content in zip(attachments, contents, strict=True):
        name, mime, data = attachment.name, attachment.mime, attachment.data
        if not (policy.file_types and is_accepted_file(name, mime, policy.file_types)):
            fix = f"Attach one of: {', '.join(policy.file_types)}." if policy.file_types else "Send only text."
            raise create_bad_request_error(f"The flow does not accept the file {name}.", fix)
        upload_type = "file" if mime.startswith("image/") else policy.document_upload_type
        if upload_type == "file:full":
            data = await converter.aextract_text(name, content)
        uploads.append(Upload(type=upload_type, name=name, mime=mime, data=data))
    return uploads


def is_inline_image(upload: Upload) -> bool:
    return upload.type == "file" and upload.data.startswith("data:image/")


def serialize_upload(upload: Upload, *, with_image: bool) -> dict[str, Any]:
    """Describe `upload`. The page never loads a remote image, because that would contact the caller's chosen host."""
    is_image = is_inline_image(upload)
    name = upload.name or (upload.data if upload.type == "url" else "Image" if is_image else "File")
    return {"name": name, "is_image": is_image} | ({"url": upload.data} if is_image and with_image else {})
