"""The resource limits of a flow and its runs."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from orchestrator.core.types.errors import FlowError, LimitError, Problem


class Limits(BaseModel):
    """The resource limits of a flow and its runs: the `[limits]` table of the settings file.

    Each default is well above typical use. Exceeding a limit produces an error that names the field. Instances are
    immutable, and each keyword argument sets the field of the same name.

    Raises:
        pydantic.ValidationError: A key is unknown or a value is not positive.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    file_mb: PositiveFloat = 100
    """The maximum size of a flow file."""
    nodes: PositiveInt = 20_000
    """The maximum number of nodes on one canvas."""
    upload_mb: PositiveFloat = 50
    """The maximum size of a request's uploads in total, or of a piped question. A request file may be twice this."""
    request_values: PositiveInt = 500_000
    """The maximum JSON values in one HTTP request body. The server reads it from the shared `[limits]`."""
    request_items: PositiveInt = 10_000
    """The maximum messages, uploads, variables and overrides in one HTTP request, from the shared `[limits]`."""
    document_mb: PositiveFloat = 100
    """The maximum growth of a document when it is decompressed, converted to text or split."""
    document_parts: PositiveInt = 1_000_000
    """The maximum number of rows, pages or chunks in one document."""
    document_seconds: PositiveFloat = 120
    """The timeout for parsing one PDF, Office or HTML file."""
    document_memory_mb: PositiveInt = 1_024
    """The memory limit of the process that parses a document or runs a model's SQL query."""
    vector_cache_mb: PositiveFloat = 2_000
    """The maximum size of the embedding cache. The oldest entries are evicted when it is exceeded."""
    crawl_pages: PositiveInt = 5_000
    """The maximum number of pages or files that one web loader fetches."""
    steps: PositiveInt = 200
    """The maximum number of steps in one sequential run. A team uses its supervisor's limit instead."""
    tool_rounds: PositiveInt = 50
    """The maximum rounds of tool calls by one agent, if the agent's node sets no maximum."""
    budget: PositiveInt | None = None
    """The maximum node runs per workflow run; a skip counts 0.1. None is 500 for FastGPT, 2,000 for Agentflow V2."""
    concurrency: PositiveInt = 10
    """The maximum number of workflow nodes that run concurrently."""
    loop_rounds: PositiveInt | None = None
    """The maximum items or iterations of one workflow loop. None is 100 for FastGPT, 10,000 for Agentflow V2."""
    nesting: PositiveInt = 20
    """The maximum nesting depth of loops, tool chains and child flows."""
    model_calls: PositiveInt = 1_000
    """The maximum number of model calls in one run."""
    tokens: PositiveInt = 20_000_000
    """The maximum total of input and output tokens in one run."""
    run_seconds: PositiveFloat = 3_600
    """The timeout for one run."""
    http_seconds: PositiveFloat = 60
    """The timeout for one HTTP request that does not set a timeout."""
    response_mb: PositiveFloat = 50
    """The maximum size of one HTTP response body, including a response from an OpenAI-compatible server."""
    mcp_seconds: PositiveFloat = 300
    """The timeout for one call to an MCP server, including the server's start-up."""
    code_seconds: PositiveFloat = 60
    """The timeout for one execution of user code."""
    code_memory_mb: PositiveInt = 256
    """The memory limit for one execution of user code."""
    code_output_mb: PositiveFloat = 20
    """The maximum size of the value that user code returns."""


limit_overrides: ContextVar[Mapping[str, Any] | None] = ContextVar("limit_overrides", default=None)
"""The fields that the caller set for the current run. Nodes and HTTP clients outlive a run, so they read it here."""


def apply_limit_overrides(limits: Limits) -> Limits:
    return limits.model_copy(update=overrides) if (overrides := limit_overrides.get()) else limits


def redirect_limit_fix(problem: Problem) -> Problem:
    """Return `problem`, with a fix that names the `limits` argument if the caller set the exceeded limit there."""
    for name in limit_overrides.get() or ():
        if problem.fix == LimitError.from_limit(name, "").problems[0].fix:
            return replace(problem, fix=f"To allow more, raise `{name}` in the `limits` of the call.")
    return problem


def create_size_error(limit: str, cause: str) -> FlowError:
    return FlowError.from_problems(LimitError.from_limit(limit, cause).problems)
