"""The size limit of a model response. It is a context variable, because LangChain cannot pass it to the transport."""

from contextvars import ContextVar

from orchestrator.core.types.errors import LimitError

max_response_mb: ContextVar[float] = ContextVar("max_response_mb", default=float("inf"))


def check_response_size(size: int) -> None:
    if size > (max_mb := max_response_mb.get()) * 2**20:
        raise LimitError.from_limit("response_mb", f"The model's reply is larger than {max_mb:g} MB.")
