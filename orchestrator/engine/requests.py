"""Construction and validation of a `Request` from a caller's arguments."""

from collections.abc import Mapping
from typing import Any, cast

from pydantic import BaseModel, ValidationError

from orchestrator.core.config.limits import Limits, create_size_error
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.request import Request, ResumeRequest
from orchestrator.engine import loader
from orchestrator.engine.options import CallOptions, ResumeOptions


def check_upload_size(size: int, limits: Limits) -> None:
    if size > limits.upload_mb * 2**20:
        raise create_size_error("upload_mb", f"The uploads are larger than {limits.upload_mb:g} MB.")


def parse_run_arguments(question: str, options: Mapping[str, Any]) -> tuple[Request, CallOptions]:
    fields = {"question": question, **options}
    call_options = {name: fields.pop(name) for name in CallOptions.__optional_keys__ if name in fields}
    return build_request(**fields), cast(CallOptions, call_options)


def parse_resume_arguments(answer: Any, session: str, options: Mapping[str, Any]) -> tuple[Request, CallOptions]:
    if unknown_names := options.keys() - ResumeOptions.__optional_keys__:
        raise TypeError(f"`resume` got an unexpected keyword argument {min(unknown_names)!r}.")
    fields = dict(options)
    reply = ResumeRequest(answer=answer, feedback=fields.pop("feedback", ""), to=fields.pop("to", ""))
    return parse_run_arguments("", {"session": session, "reply": reply, **fields})


def build_request(**fields: Any) -> Request:
    return validate_request_model(Request, {name: value for name, value in fields.items() if value is not None})


def validate_request_model[M: BaseModel](model_type: type[M], data: Any) -> M:
    """Return `data` as a `model_type`, or raise a `FlowError` that names each invalid field."""
    try:
        return model_type.model_validate(data)
    except ValidationError as error:
        raise FlowError.from_problems(
            loader.describe_validation_errors(error, "The request's", "bad-request")
        ) from None
