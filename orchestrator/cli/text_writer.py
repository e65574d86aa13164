"""Output of streamed text in blocks with a colored margin. A complete line is printed once and never redrawn."""

from itertools import cycle

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from orchestrator.cli.output import TextSegment, build_styled_text, strip_control_codes

_COLORS = ("cyan", "magenta", "green", "yellow", "blue", "bright_cyan", "bright_magenta", "bright_green")
_MAX_WIDTH = 110


class TextBlockWriter:
    def __init__(self, console: Console) -> None:
        self.console = console
        self.current_agent: str | None = None
        """The agent whose block is open."""
        self._colors: dict[str, str] = {}
        self._color_cycle = cycle(_COLORS)
        self._partial_line = self._style = ""

    def get_color(self, name: str) -> str:
        if name not in self._colors:
            self._colors[name] = next(self._color_cycle)
        return self._colors[name]

    def open_block(self, agent: str) -> None:
        if agent != self.current_agent:
            self.close_block()
            self.current_agent = agent
            self.console.print(build_styled_text((f"● {agent}", f"bold {self.get_color(agent)}")))

    def close_block(self, footer: str = "") -> None:
        self.end_line()
        if self.current_agent is not None:
            if footer:
                self.console.print(build_styled_text(("╰ ", self.get_color(self.current_agent)), (footer, "dim")))
            self.console.line()
        self.current_agent = None

    def write_text(self, text: str, style: str = "") -> None:
        """Append `text` to the current line, and print each row that is complete."""
        if style != self._style:
            self.end_line()
        *complete_lines, partial_line = (self._partial_line + strip_control_codes(text)).expandtabs(4).split("\n")
        self._partial_line, self._style = "", style
        rows = [row for line in complete_lines for row in self._wrap_text(Text(line, style))]
        if cell_len(partial_line) > self._width:
            *complete_rows, last_row = self._wrap_text(Text(partial_line, style))
            rows += complete_rows
            partial_line = last_row.plain.rstrip(" ") + (" " if partial_line.endswith(" ") else "")
        self._print_rows(rows)
        self._partial_line = partial_line

    def write_line(self, *segments: TextSegment) -> None:
        self.end_line()
        self._print_rows(self._wrap_text(build_styled_text(*segments)))

    def end_line(self) -> None:
        if self._partial_line:
            self.write_text("\n", self._style)

    def render_partial_line(self) -> list[Text]:
        return [self._add_margin(Text(self._partial_line, self._style))] if self._partial_line else []

    @property
    def _width(self) -> int:
        return max(10, min(self.console.width, _MAX_WIDTH) - 3)

    def _wrap_text(self, text: Text) -> list[Text]:
        return list(text.wrap(self.console, self._width))

    def _add_margin(self, row: Text) -> Text:
        return Text.assemble(("│ ", self._colors.get(self.current_agent or "", "")), row)

    def _print_rows(self, rows: list[Text]) -> None:
        if rows:
            self.console.print(Text("\n").join(map(self._add_margin, rows)), soft_wrap=True)
