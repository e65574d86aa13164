"""Translation of the configuration columns of a Flowise flow record to per-flow settings."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.importing.mcp_settings import translate_mcp_config
from orchestrator.importing.output_directory import SettingKey
from orchestrator.importing.source import Row, parse_list_column, parse_object_column
from orchestrator.storage.locations import redact_location

type SettingEntries = Iterator[tuple[SettingKey, Any]]
type NoteCallback = Callable[[str], None]
_NON_WIDGET_KEYS = ("allowedOrigins", "allowedOriginsError", "postProcessing")
_FOLLOW_UP_PROVIDERS = {
    "azureChatOpenAI": "azure",
    "chatAnthropic": "anthropic",
    "chatGoogleGenerativeAI": "google",
    "chatMistralAI": "mistral",
    "chatOpenAI": "openai",
    "groqChat": "groq",
    "ollama": "ollama",
}
_UNSUPPORTED_FEATURE_NOTES = {
    "analytic": "The analytics provider is not called. Set LangSmith's or OpenTelemetry's variables instead.",
}


def translate_flow_options(record: Row, nodes: list[Row], add_note: NoteCallback) -> SettingEntries:
    """Yield the settings for `record`. An absent column yields none, which preserves an earlier import's values."""
    if "apiConfig" in record:
        yield from _translate_api_config(parse_object_column(record["apiConfig"]), nodes, add_note)
    if "chatbotConfig" in record:
        yield from _translate_chatbot_config(parse_object_column(record["chatbotConfig"]), add_note)
    yield from _translate_speech_config(record, add_note)
    yield from _translate_follow_ups(_get_follow_up_provider(record), add_note)
    yield from translate_mcp_config(record)
    for name, note in _UNSUPPORTED_FEATURE_NOTES.items():
        config = parse_object_column((parse_object_column(record.get("chatbotConfig")) | record).get(name))
        if config.get("status") or config.get("enabled") or _get_enabled_provider(config):
            add_note(note)


def get_credential_ids(record: Row) -> dict[str, str]:
    """Return the credential id of each model that the settings define, by its name under `[credentials]`."""
    follow_ups_id = str(_get_follow_up_provider(record).get("credentialId") or "")
    return {"speech": _get_speech_credential_id(record), "follow_ups": follow_ups_id}


def _get_speech_credential_id(record: Row) -> str:
    providers = (
        _get_enabled_provider(parse_object_column(record.get(column))) for column in ("speechToText", "textToSpeech")
    )
    return next(
        (
            str(provider.get("credentialId"))
            for provider in providers
            if provider.get("name") in ("openAIWhisper", "openai")
        ),
        "",
    )


def _translate_api_config(config: Row, nodes: list[Row], add_note: NoteCallback) -> SettingEntries:
    permissions, overrides = parse_object_column(config.get("overrideConfig")), []
    if permissions.get("status"):
        by_label = parse_object_column(permissions.get("nodes"))
        for node in nodes:
            input_names = _list_enabled_names(by_label.get(str(node["data"].get("label"))))
            overrides += [f"{node.get('id')}.{name}" for name in input_names]
        overrides += [f"vars.{name}" for name in _list_enabled_names(permissions.get("variables"))]
    yield ("server", "overrides"), list(dict.fromkeys(overrides))
    limit = parse_object_column(config.get("rateLimit"))
    max_requests, seconds = (str(limit.get(name)) for name in ("limitMax", "limitDuration"))
    if limit.get("status", True) and all(number.isdecimal() and int(number) for number in (max_requests, seconds)):
        yield ("server", "rate"), int(max_requests)
        yield ("server", "rate_seconds"), int(seconds)
        if limit.get("limitMsg"):
            add_note("The rate limit's custom message was not imported.")


def _list_enabled_names(rows: Any) -> list[str]:
    return [str(row.get("name")) for row in parse_list_column(rows) if row.get("enabled")]


def _translate_chatbot_config(config: Row, add_note: NoteCallback) -> SettingEntries:
    origins = config.get("allowedOrigins")
    if isinstance(origins, list) and any(origins):
        yield ("server", "origins"), [str(origin) for origin in origins if origin]
        if config.get("allowedOriginsError"):
            add_note("The custom message for a domain that is not allowed was not imported.")
    for name, value in drop_nulls(config).items():
        if name not in _NON_WIDGET_KEYS:
            yield ("server", "chatbot", name), value
    if (post_processing := parse_object_column(config.get("postProcessing"))).get("enabled"):
        try:
            yield ("post_processing",), str(json.loads(post_processing["customFunction"]))
        except ValueError, KeyError, TypeError:
            add_note("The post-processing function cannot be parsed. Set `post_processing` in the settings.")


def _translate_speech_config(record: Row, add_note: NoteCallback) -> SettingEntries:
    speech_to_text, text_to_speech = (
        _get_enabled_provider(parse_object_column(record.get(column))) for column in ("speechToText", "textToSpeech")
    )
    if speech_to_text.get("name") == "openAIWhisper":
        yield ("server", "speech_input"), True
        if language := speech_to_text.get("language"):
            yield ("speech", "language"), str(language)
    elif speech_to_text:
        add_note(f"Speech to text by {speech_to_text['name']} was not imported: only OpenAI's protocol is supported.")
    if text_to_speech.get("name") == "openai":
        yield ("server", "speech_output"), True
        yield ("speech", "voice"), str(text_to_speech.get("voice") or "alloy")
        # Without autoPlay, Flowise synthesized speech only on request, and `from_text` would bill every answer.
        if text_to_speech.get("autoPlay"):
            yield ("speech", "from_text"), "gpt-4o-mini-tts"
    elif text_to_speech:
        add_note(f"Text to speech by {text_to_speech['name']} was not imported: only OpenAI's protocol is supported.")


def _get_follow_up_provider(record: Row) -> Row:
    """Return the selected provider of follow-up prompts with its name added, or an empty row if they are off."""
    config = parse_object_column(record.get("followUpPrompts"))
    name = str(config.get("selectedProvider"))
    return parse_object_column(config.get(name)) | {"name": name} if config.get("status") else {}


def _translate_follow_ups(provider: Row, add_note: NoteCallback) -> SettingEntries:
    if not provider:
        return
    if provider["name"] not in _FOLLOW_UP_PROVIDERS or not provider.get("modelName"):
        add_note("Follow-up prompts name no known model. Set `model` under `follow_ups` in the settings.")
        return
    yield ("follow_ups", "model"), f"{_FOLLOW_UP_PROVIDERS[provider['name']]}:{provider['modelName']}"
    if prompt := provider.get("prompt"):
        yield ("follow_ups", "prompt"), str(prompt)
    if re.fullmatch(r"\d*\.?\d+", temperature := str(provider.get("temperature"))):
        yield ("follow_ups", "temperature"), float(temperature)
    if provider["name"] == "ollama" and (url := provider.get("baseUrl")):
        add_note(f"Follow-up prompts used Ollama at {redact_location(str(url))}. Set OLLAMA_HOST to its URL.")


def _get_enabled_provider(config: Row) -> Row:
    """Return the enabled provider in `config` with its name added, or an empty row."""
    enabled = (row | {"name": name} for name, row in config.items() if isinstance(row, dict) and row.get("status"))
    return next((row for row in enabled if row["name"] != "none"), {})


def drop_nulls(value: Any) -> Any:
    """Remove None from `value` recursively, because TOML has no null."""
    if isinstance(value, dict):
        return {key: drop_nulls(item) for key, item in value.items() if item is not None}
    return [drop_nulls(item) for item in value if item is not None] if isinstance(value, list) else value
