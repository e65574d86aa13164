"""The base classes of stream encoders."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from orchestrator.core.types.events import Event
from orchestrator.core.types.result import Result
from orchestrator.engine.answer_stream import StreamedAnswer
from orchestrator.engine.flow import Flow
from orchestrator.server.errors import ApiError

_MAX_EAGER_SNAPSHOT_BYTES = 32 * 2**10

type Frames = bytes | tuple[bytes | Snapshot, ...]


def is_reasoning_visible(flow: Flow, node: str) -> bool:
    """Return whether the flow's author lets clients see the reasoning of the model in `node`."""
    inputs = flow.info.nodes[node].spec.inputs if node in flow.info.nodes else {}
    return all(inputs.get(input_name) is not False for input_name in ("aiChatReasoning", "isResponseAnswerText"))


class Snapshot:
    """A cumulative event: each occurrence repeats all earlier entries, and replaces the previous one in the client.

    Queueing every occurrence would take quadratic memory. A large snapshot is therefore queued by reference, moves to
    the end of the queue when it grows, and is encoded when the client can receive it.
    """

    def __init__(self, encode_frame: Callable[[bytes], bytes]) -> None:
        self._encode_frame = encode_frame
        self._entries = bytearray()

    def add_entries(self, *entries: bytes) -> bytes | Snapshot:
        """Append the JSON-encoded `entries`, and return the item to queue."""
        for entry in entries:
            self._entries += b"," + entry if self._entries else entry
        return bytes(self) if len(self._entries) <= _MAX_EAGER_SNAPSHOT_BYTES else self

    def __bytes__(self) -> bytes:
        return self._encode_frame(b"[" + self._entries + b"]")


class StreamEncoder(ABC):
    """Encodes one run: `encode_start`, then each event, then either `encode_result` or `encode_error`."""

    heartbeat = b":heartbeat\n\n"

    def encode_start(self) -> bytes:
        return b""

    @abstractmethod
    def encode_event(self, event: Event) -> Frames:
        """Return the frames for `event`, or empty bytes if the protocol omits it."""

    @abstractmethod
    def encode_result(self, result: Result) -> bytes: ...

    @abstractmethod
    def encode_error(self, error: ApiError) -> bytes: ...


class AnswerEncoder(StreamEncoder):
    """An encoder whose tokens concatenate to the answer. Its run is started with `live_answer`."""

    def __init__(self) -> None:
        self.sent_answer = StreamedAnswer()
