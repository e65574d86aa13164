"""An answer that several nodes append to. Segments are emitted serially, so the tokens add up to the text."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from orchestrator.core.runtime.run import Run
from orchestrator.core.types import events

_SEGMENT_KEY_PREFIX, _DELIVERED_COUNT_KEY = "said:", "heard"


@dataclass(slots=True)
class AnswerSegment:
    """The contiguous text that one node contributes to the answer."""

    buffer: AnswerBuffer
    event_source: tuple[str, str]
    separator: str
    """The text that is inserted before this segment if other text precedes it."""
    is_streamed: bool = True
    sequence_number: int = 0
    pieces: list[str] = field(default_factory=list)
    emitted_count: int = 0
    is_closed: bool = False

    def append_text(self, text: str) -> None:
        if text or self.separator:
            self.pieces.append(text)
            self.buffer.flush_segments(self)


class AnswerBuffer:
    """Orders segments by their first write. A segment behind an open one is buffered, and its writer is not blocked."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._part: events.TokenPart = "aside" if run.env.settings.post_processing else "answer"
        self._queued_segments: deque[AnswerSegment] = deque()
        self._pieces: list[str] = []
        self._delivered_pieces: list[str] = []
        self._segment_count = delivered_count = run.journal.get_entry(_DELIVERED_COUNT_KEY) or 0
        for sequence_number, event_source, separator, text in sorted(
            entry for key, entry in run.journal.entries.items() if key.startswith(_SEGMENT_KEY_PREFIX)
        ):
            if sequence_number <= delivered_count:
                self._delivered_pieces += (separator if self._delivered_pieces else "", text)
            else:  # The turn that wrote this segment failed or was interrupted.
                self._segment_count = sequence_number - 1
                self.flush_segments(AnswerSegment(self, tuple(event_source), separator, pieces=[text], is_closed=True))

    @property
    def text(self) -> str:
        """The text that this turn has emitted."""
        return "".join(self._pieces)

    @property
    def full_text(self) -> str:
        """The text of this turn, preceded by the text that was emitted before any pause."""
        return "\n".join(filter(None, ("".join(self._delivered_pieces), self.text)))

    @contextmanager
    def open_segment(
        self, event_source: tuple[str, str], key: str, separator: str = "", *, is_streamed: bool = True
    ) -> Iterator[AnswerSegment]:
        """Open a segment that is journaled under `key`, so that a re-executed step does not emit its text twice."""
        journal = self._run.journal
        stored_entry = journal.entries.get(_SEGMENT_KEY_PREFIX + key)
        segment = AnswerSegment(self, event_source, separator, is_streamed and not stored_entry)
        try:
            yield segment
            if (
                is_streamed
                and stored_entry
                and journal.revision
                and (text := "".join(segment.pieces)) != stored_entry[-1]
            ):
                # After an edit of the flow, the step has produced other text than it did before.
                with self.open_segment(event_source, f"{key}+", separator) as revised:
                    revised.append_text(text)
            if segment.sequence_number:
                journal.set_entry(
                    _SEGMENT_KEY_PREFIX + key,
                    [segment.sequence_number, event_source, separator, "".join(segment.pieces)],
                )
        finally:
            segment.is_closed = True
            self.flush_segments(segment)

    def flush_segments(self, segment: AnswerSegment) -> None:
        if segment.pieces and segment.is_streamed and not segment.sequence_number:
            segment.sequence_number = self._segment_count = self._segment_count + 1
            self._queued_segments.append(segment)
        while self._queued_segments:
            first = self._queued_segments[0]
            if pieces := first.pieces[first.emitted_count :]:
                self._emit_text(
                    first.event_source,
                    (first.separator if self._pieces and not first.emitted_count else "") + "".join(pieces),
                )
                first.emitted_count = len(first.pieces)
            if not first.is_closed:
                break
            self._queued_segments.popleft()

    def _emit_text(self, event_source: tuple[str, str], text: str) -> None:
        if not text:
            return
        self._pieces.append(text)
        if self._run.streaming:
            self._run.emit_event(events.Token(*event_source, text, self._part))

    def record_pause(self) -> None:
        """Mark all segments as delivered, and emit the pending prompt if the turn has emitted no text."""
        self._run.journal.set_entry(_DELIVERED_COUNT_KEY, self._segment_count)
        if not self._pieces and (pending := self._run.result.pending):
            self._emit_text((pending.node, pending.agent), pending.prompt)
