"""File fields and file variables. The flow receives URLs, and the run or its session keeps the files' content."""

from collections.abc import Mapping
from typing import Any

from orchestrator.core.runtime.journal import ANSWER_PREFIX, deserialize_as
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.field_constraints import is_blank, parse_list
from orchestrator.core.types.field_uploads import iter_field_uploads, parse_field_upload
from orchestrator.core.types.pause import HumanAnswer
from orchestrator.core.types.request import Upload

_STATE_KEY = "files"
_DOCUMENT_EXTENSIONS = (".txt", ".md", ".html", ".csv", ".json", ".pdf", ".docx", ".xlsx", ".pptx")
_TYPES_BY_OPTION = {
    "canSelectFile": _DOCUMENT_EXTENSIONS,
    "canSelectImg": ("image/*",),
    "canSelectAudio": ("audio/*",),
    "canSelectVideo": ("video/*",),
}


def list_file_types(config: Mapping[str, Any]) -> list[str]:
    """Return the media types and extensions that FastGPT's file selection `config` enables."""
    file_types = [file_type for name, types in _TYPES_BY_OPTION.items() if config.get(name) for file_type in types]
    if config.get("canSelectCustomFileExtension"):
        extensions = parse_list(config.get("customFileExtensionList") or [])
        file_types += [f".{str(extension).removeprefix('.')}" for extension in extensions]
    return file_types


def convert_files_to_urls(value: Any) -> list[Any]:
    """Return the URL of each file in `value`, which is the value of a file field."""
    items = [] if is_blank(value) else parse_list(value)
    return [upload.url if (upload := parse_field_upload(item)) else item for item in items]


def index_field_uploads(run: Run) -> dict[str, Upload]:
    """Return, by URL, the files in the session's variables and in the variables and answers of `run`."""
    journal = run.journal
    answers = (
        deserialize_as(HumanAnswer, journal.get_entry(key)).value
        for key in journal.entries
        if key.startswith(ANSWER_PREFIX)
    )
    stored = {url: Upload(**fields) for url, fields in run.session_state.get(_STATE_KEY, {}).items()}
    return stored | {upload.url: upload for upload in iter_field_uploads(run.request.vars, *answers)}


def persist_variable_files(run: Run) -> None:
    """Keep in the session the content of the files to which its variables refer, and of no others."""
    if uploads := index_field_uploads(run):
        items = (item for value in run.result.state.values() for item in (value if type(value) is list else [value]))
        urls = [item for item in items if isinstance(item, str) and item in uploads]
        run.session_state[_STATE_KEY] = {url: uploads[url].model_dump() for url in urls}
