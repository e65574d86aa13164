"""Describe the inputs that FastGPT nodes resolve from their ports during a run, and that therefore have no field."""

from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.compilers.readers.fastgpt_ports import BUILTIN_INPUTS
from orchestrator.compilers.readers.reference.inputs import InputDescription, ValueKind, ValueType

_KINDS: Mapping[str, ValueKind] = {"string": "text", "number": "number", "boolean": "boolean"}
_APP_INPUTS = {"userChatInput": "string", "history": "chatHistory", "fileUrlList": "arrayString"}
_STREAM_INPUT = {"system_forbid_stream": "boolean"}
_OPEN_TYPE_INPUTS: Mapping[str, Mapping[str, str]] = {
    "app": _APP_INPUTS | _STREAM_INPUT,
    "appModule": _APP_INPUTS | _STREAM_INPUT,
    "customFeedback": {"system_textareaInput": "string"},
    "datasetConcatNode": {"limit": "number"},
    "loopRun": {"loopRunInputArray": "arrayAny"},
    "pluginModule": _STREAM_INPUT,
    "tool": _STREAM_INPUT,
}
"""The inputs of the types that also accept inputs of any other name."""
_DEFAULTS: Mapping[str, Any] = {
    "model": "gpt-4o-mini",
    "history": 6,
    "aiChatReasoning": True,
    "isResponseAnswerText": True,
    "limit": 5000,
    "parallelRunMaxConcurrency": 5,
    "parallelRunMaxRetryTimes": 3,
    "system_httpMethod": "POST",
}
_MEANINGS: Mapping[str, str] = {
    "aiChatJsonSchema": "The request's `json_schema`, as JSON text, if `aiChatResponseFormat` selects it.",
    "aiChatReasoning": "Whether the server streams the model's reasoning text to clients.",
    "aiChatReasoningEffort": "The reasoning effort, which is sent only to a reasoning model.",
    "aiChatResponseFormat": "The format of the reply: `json_object` or `json_schema`. The default is text.",
    "aiChatStopSign": "The stop sequences, separated by `|`.",
    "aiChatTopP": "The cumulative probability of the tokens to sample from.",
    "aiChatVision": "Whether the model receives the images among the files.",
    "authTmbId": "No effect: a bound knowledge base has no member permissions.",
    "cfr.systemPrompt": "The background information for rewriting the question.",
    "childrenNodeIdList": "Legacy: the ids of the nodes in the body. Write the body under `nodes`.",
    "classifyQuestion.systemPrompt": "The background information for the classification.",
    "content": "The text from which the fields are extracted.",
    "contentExtract.description": "The background information for the extraction.",
    "customFeedback.system_textareaInput": "The text of the feedback note.",
    "datasetSearchExtensionBg": "The background information for query extension.",
    "datasetSearchExtensionModel": "The name of the model that rewrites the query.",
    "datasetSearchInput": "The texts to search for if `userChatInput` is empty.",
    "datasetSearchUsingExtensionQuery": "Whether a model adds rewritten queries to the search.",
    "datasets": "The knowledge bases, each as `{datasetId: ID}`, which `[stores]` in the settings binds.",
    "description": "The text that is shown with the pause.",
    "embeddingWeight": "No effect: every search is by embedding.",
    "fileUrlList": "The URLs of the files to read, such as the start node's output `userFiles`.",
    "history": "The number of earlier turns to include, or a reference to a list of messages.",
    "isResponseAnswerText": "Whether the reply is appended to the flow's answer.",
    "limit": "The token budget of the returned passages.",
    "loopEndInput": "The result of one round of the loop.",
    "loopInputArray": "The items, for each of which the body runs.",
    "loopRunInputArray": "The items, for each of which the body runs in the mode `array`.",
    "maxToken": "The maximum number of tokens in a reply.",
    "model": "The name of the model, which is called at `OPENAI_BASE_URL`.",
    "modelId": "No effect: the id is known only to a FastGPT server. Set `model`.",
    "parallelRunMaxConcurrency": "The number of items that run concurrently, up to the limit `concurrency`.",
    "parallelRunMaxRetryTimes": "The number of retries of a failed item, up to 5.",
    "quoteQA": "The passages to quote, such as the output `quoteQA` of a search.",
    "rerankModel": "No effect: passages keep the store's order.",
    "rerankWeight": "No effect: passages keep the store's order.",
    "searchMode": "Legacy: every search is by embedding. Any mode but `embedding` disables `similarity`.",
    "similarity": "The minimum similarity score of a passage.",
    "stringQuoteText": "The text of attached documents, which is used if `fileUrlList` yields none.",
    "systemPrompt": "The system message.",
    "system_forbid_stream": "Whether the text of the called flow is omitted from this flow's answer.",
    "system_httpMethod": "The HTTP method.",
    "system_httpTimeout": "The request timeout in seconds.",
    "system_textareaInput": "The template, whose placeholders are filled with variables and added inputs.",
    "temperature": "Ten times the sampling temperature: 7 sends 0.7.",
    "text": "The text to append to the answer.",
    "userChatInput": "The question, such as the start node's output `userChatInput`.",
    "workflowStart.userChatInput": "The question that is used if the caller sends none.",
}
"""The meaning of each input, by `TYPE.KEY` if it is specific to a node type and otherwise by key."""


def iter_port_inputs(type_name: str) -> Iterator[InputDescription]:
    """Yield the built-in inputs of the FastGPT node type `type_name`. One that has a field has no meaning here."""
    for key, value_type in (BUILTIN_INPUTS.get(type_name) or _OPEN_TYPE_INPUTS.get(type_name, {})).items():
        meaning = _MEANINGS.get(f"{type_name}.{key}") or _MEANINGS.get(key, "")
        yield InputDescription(key, (ValueType(_KINDS.get(value_type, "any")),), meaning, _DEFAULTS.get(key))
