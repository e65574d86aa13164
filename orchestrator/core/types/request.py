"""The caller's input to one turn."""

import base64
from collections.abc import Iterable
from functools import cached_property
from hashlib import sha256
from html import escape
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from orchestrator.core.types.errors import FlowError

_ROLES = {"userMessage": "user", "human": "user", "apiMessage": "assistant", "ai": "assistant"}


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, from_attributes=True, coerce_numbers_to_str=True)


class _ClientModel(_FrozenModel):
    """A model that ignores nulls, which Flowise's Python client sends for omitted fields."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class Upload(_ClientModel):
    type: Literal["file", "file:full", "file:rag", "url", "audio"] = "file"
    name: str = ""
    mime: str = ""
    data: str = ""
    """The text for `file:full`, the URL for `url`, and otherwise a data URL."""

    @property
    def is_image(self) -> bool:
        return self.type in ("file", "url") and (self.mime.startswith("image/") or self.data.startswith("data:image/"))

    @property
    def is_audio(self) -> bool:
        return self.type == "audio" or (self.type == "file" and self.mime.startswith("audio/"))

    @cached_property
    def digest(self) -> str:
        return sha256(self.data.encode(errors="replace")).hexdigest()[:12]

    @property
    def url(self) -> str:
        """A URL that identifies the file across turns, because a variable or the history may store it."""
        return self.data if self.type == "url" else f"upload://{self.digest}/{quote(self.name)}"

    def decode_content(self) -> bytes:
        """Return the bytes of the data URL in `data`. Raise `FlowError` if it is not valid base64."""
        try:
            return base64.b64decode(self.data.partition("base64,")[2].partition(",")[0] or self.data, validate=True)
        except ValueError:
            raise FlowError(
                f"The upload {self.name} is not a base64 data URL.", "Send data:TYPE;base64,DATA."
            ) from None


def index_uploads_by_url(uploads: Iterable[Upload]) -> dict[str, Any]:
    """Return the non-audio `uploads` in the format of `Message.files`."""
    return {upload.url: upload.model_dump() for upload in uploads if not upload.is_audio}


class HistoryMessage(_ClientModel):
    """A message of caller-supplied history, in the format of Flowise, OpenAI or LangChain."""

    role: Annotated[
        Literal["system", "user", "assistant"], BeforeValidator(lambda role: _ROLES.get(str(role), role))
    ] = Field(validation_alias=AliasChoices("role", "type"))
    content: str = Field(default="", validation_alias=AliasChoices("content", "message"))
    uploads: list[Upload] = []


class ResumeRequest(_FrozenModel):
    """A request to continue the session's unfinished run."""

    answer: Any = None
    """The answer to a pause, or None to continue an interrupted run."""
    feedback: str = ""
    to: str = ""
    """The id or node of the pause to answer, if several are open."""

    @property
    def is_answer(self) -> bool:
        """Whether it requires an open pause, unlike a plain request to continue a failed run."""
        return self.answer is not None or bool(self.feedback or self.to)


class Replay(_FrozenModel):
    """The results of an earlier run with which a rerun begins."""

    journal: dict[str, Any]
    passwords: list[str]
    """The passwords that `journal` contains."""


class Request(_FrozenModel):
    model_config = ConfigDict(extra="forbid")

    question: str = ""
    session: str | None = Field(default=None, max_length=1024)
    chat_id: str | None = Field(default=None, max_length=1024)
    """The caller's chat id, which is the session id if neither the caller nor the flow sets one."""
    owner: str = ""
    """The session's owner. Sessions with the same name and different owners are independent."""
    vars: dict[str, Any] = {}
    overrides: dict[str, Any] = {}
    edits: dict[str, dict[str, Any]] = {}
    """The inputs that a rerun replaces, by node id and input name. They apply until its run ends."""
    history: list[HistoryMessage] = []
    uploads: list[Upload] = []
    form: dict[str, Any] | None = None
    webhook: dict[str, Any] | None = None
    """The `body`, `headers` and `query` of the HTTP request that triggered the flow."""
    reply: ResumeRequest | None = None
    question_can_approve: bool = True
    """Whether `question` may grant an open approval. Otherwise only `reply` does, because a model wrote `question`."""
    single_step: bool = False
    """Pause a workflow after each layer of nodes."""
    turn_id: str = ""
    """An idempotency key. Repeating it in a session returns the stored turn, or resumes it if it is unfinished."""
    alias: str | None = Field(default=None, max_length=1024)
    """The caller's id for the answer, by which it is listed and rated. It need not be unique."""
    live_answer: bool = False
    """Whether the listener receives no drafts, and all streamed answer text is part of the turn's answer."""
    depth: int = 0
    """The number of parent flows that are waiting for this one."""
    replay: Replay | None = Field(default=None, exclude=True, repr=False)

    def prefix_with_owner(self, name: str) -> str:
        """Return the session `name` qualified by `owner`, so that it is unique in an external store."""
        return f"{quote(self.owner, safe='')}/{name}" if self.owner else name

    @property
    def upload_bytes(self) -> int:
        uploads = self.uploads + [upload for message in self.history for upload in message.uploads]
        return sum(len(upload.data) if upload.type == "file:full" else len(upload.data) * 3 // 4 for upload in uploads)

    @property
    def attachment(self) -> str:
        """The full-text uploads, each in a `<doc>` element."""
        return "".join(
            f"<doc name='{escape(upload.name)}'>{upload.data}</doc>\n\n"
            for upload in self.uploads
            if upload.type == "file:full"
        )
