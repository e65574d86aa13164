"""The values of file fields and file variables: lists of URLs, or of objects with `name` and `url`."""

from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.core.types.field_constraints import parse_file_item
from orchestrator.core.types.request import Request, Upload


def parse_field_upload(item: Any) -> Upload | None:
    """Return the upload for one `item` of a file field, or None if it is not a file. A data URL has the content."""
    if (file := parse_file_item(item)) is None:
        return None
    return Upload(type="file" if file.name else "url", name=file.name, mime=file.mime, data=file.url)


def iter_field_uploads(*forms: Any) -> Iterator[Upload]:
    """Yield the files whose content is in one of `forms`, each a mapping of values by field. Others are ignored."""
    for value in (value for form in forms if isinstance(form, Mapping) for value in form.values()):
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict) and (upload := parse_field_upload(item)) and upload.type == "file":
                yield upload


def list_field_uploads(request: Request) -> list[Upload]:
    """Return the files in the variables, the form and the answer of `request`."""
    return list(iter_field_uploads(request.vars, request.form, request.reply and request.reply.answer))


def count_upload_bytes(request: Request) -> int:
    """Return the size of all files in `request`, including those in its fields."""
    return request.upload_bytes + sum(len(upload.data) * 3 // 4 for upload in list_field_uploads(request))
