"""Converts uploaded files to a request's overrides and uploads."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.core.types.request import Request, Upload
from orchestrator.engine.requests import check_upload_size
from orchestrator.engine.upload_converter import UploadConverter
from orchestrator.server.flow_registry import ServedFlow
from orchestrator.server.request_bodies import UploadedFile


def check_files_size(served: ServedFlow, files: Sequence[UploadedFile]) -> None:
    check_upload_size(sum(len(file.content) for file in files), served.settings.limits)


async def attach_files(request: Request, files: Sequence[UploadedFile], served: ServedFlow) -> Request:
    """Return `request` with `files`. A document overrides a matching loader's file, or is sent as text."""
    check_files_size(served, files)
    overrides, uploads = defaultdict[str, list[str]](list), list(request.uploads)
    converter = UploadConverter(served.settings.limits)
    for file in files:
        if file.mime.startswith(("image/", "audio/")):
            uploads.append(Upload(name=file.name, mime=file.mime, data=file.data_url))
        elif input_name := served.flow.info.find_file_input(file.name):
            overrides[input_name].append(f"{file.data_url},filename:{file.name}")
        else:
            text = await converter.aextract_text(file.name, file.content)
            uploads.append(Upload(type="file:full", name=file.name, mime=file.mime, data=text))
    return request.model_copy(update={"overrides": request.overrides | overrides, "uploads": uploads})
