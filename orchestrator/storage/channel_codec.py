"""Conversion of a checkpoint's values to JSON data, in which a logged message is a reference to the session's history.

A value that is not plain JSON becomes `{"$": [TAG, ...]}`. Its text remains visible, so that secrets can be redacted.
"""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage, message_to_dict, messages_from_dict
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Interrupt

from orchestrator.core.types.messages import Message
from orchestrator.storage.history import HistoryVersion, MessageLog

_TAG = "$"


@dataclass
class ChannelCodec:
    """`get_log` is called only for values that contain messages."""

    serde: SerializerProtocol
    get_log: Callable[[], MessageLog]

    @cached_property
    def _history(self) -> list[Message]:
        return self.get_log().get_messages(self.get_log().version)

    @cached_property
    def _indexes(self) -> dict[str | None, int]:
        return {message.id: index for index, message in enumerate(self._history)}

    def pack_value(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if type(value) is dict and all(type(key) is str and key != _TAG for key in value):
            return {key: self.pack_value(item) for key, item in value.items()}
        if type(value) is list:
            is_messages = value and all(isinstance(item, BaseMessage) for item in value)
            return self._pack_messages(value) if is_messages else [self.pack_value(item) for item in value]
        if type(value) is tuple:
            return {_TAG: ["tuple", self.pack_value(list(value))]}
        if isinstance(value, BaseMessage) and type(value).__module__.startswith("langchain_core."):
            return {_TAG: ["message", self.pack_value(message_to_dict(value))]}
        if isinstance(value, Interrupt):
            return {_TAG: ["interrupt", self.pack_value([value.value, value.id, value.response_schema])]}
        encoding, payload = self.serde.dumps_typed(value)
        return {_TAG: ["serde", encoding, base64.b64encode(payload).decode()]}

    def unpack_value(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.unpack_value(item) for item in data]
        if not isinstance(data, dict):
            return data
        match data.get(_TAG):
            case ["messages", turn, edit, items]:
                return self._unpack_messages(HistoryVersion(turn, edit), items)
            case ["tuple", items]:
                return tuple(self.unpack_value(items))
            case ["message", fields]:
                return messages_from_dict([self.unpack_value(fields)])[0]
            case ["interrupt", fields]:
                value, interrupt_id, schema = self.unpack_value(fields)
                return Interrupt(value, interrupt_id, response_schema=schema)
            case ["serde", encoding, payload]:
                return self.serde.loads_typed((encoding, base64.b64decode(payload)))
            case _:
                return {key: self.unpack_value(item) for key, item in data.items()}

    def _pack_messages(self, messages: list[BaseMessage]) -> Any:
        """Return each run of logged messages as a `[start, end]` range of the history, and the others in full."""
        log, items = self.get_log(), list[Any]()
        for message in messages:
            index = self._indexes.get(message.id)
            if index is None or not log.is_logged_as(message, self._history[index]):
                items.append(self.pack_value(message))
            elif items and isinstance(items[-1], list) and items[-1][1] == index:
                items[-1][1] += 1
            else:
                items.append([index, index + 1])
        return {_TAG: ["messages", *log.version, items]}

    def _unpack_messages(self, version: HistoryVersion, items: list[Any]) -> list[BaseMessage]:
        log, messages = self.get_log(), list[BaseMessage]()
        history = log.get_messages(version)
        for item in items:
            if isinstance(item, list):
                messages += map(log.convert_message, history[slice(*item)])
            else:
                messages.append(self.unpack_value(item))
        return messages
