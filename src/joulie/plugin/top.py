"""The live view. Watches keep the objects current, so a redraw asks nothing of the server."""

import math
import time
from collections.abc import Callable
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.strip import Strip
from textual.widget import Widget

from joulie.plugin.awake import awake_report
from joulie.plugin.awake_page import awake_page
from joulie.plugin.detail import node_page
from joulie.plugin.layout import Line, Page, span
from joulie.plugin.listings import budgets_page, pods_page
from joulie.plugin.overview import overview
from joulie.plugin.rows import NodeRow
from joulie.plugin.snapshot import ClusterSnapshot
from joulie.plugin.source import WatchCache

# A node whose figure is unknown comes last.
_ORDERS: dict[str, Callable[[NodeRow], float | str]] = {
    "name": lambda row: row.name,
    "power": lambda row: math.inf if row.measured_power_w is None else -row.measured_power_w,
    "headroom": lambda row: math.inf if row.headroom_pct is None else row.headroom_pct,
    "class": lambda row: row.node_class,
    "pods": lambda row: -(row.pods or 0),
}
_FEWEST_ROWS = 3


class _Pane(Widget):
    """A widget that shows lines which already fit its width."""

    DEFAULT_CSS = "_Pane { width: 100%; height: 100%; }"
    ALLOW_SELECT = False
    lines: list[Line] = []  # noqa: RUF012 - replaced, never changed

    def render_line(self, y: int) -> Strip:
        """Give Textual one line of the screen."""
        line = self.lines[y] if y < len(self.lines) else []
        padded = Segment.adjust_line_length(line, self.size.width)
        return Strip(Segment.apply_style(padded, self.rich_style))


class Top(App[None]):
    """The full-screen application behind `top` and `--watch`."""

    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown,space", "page(1)"),
        Binding("home,g", "page(-1000000)"),
        Binding("end,G", "page(1000000)"),
        Binding("enter", "toggle_view('node')"),
        Binding("p", "toggle_view('pods')"),
        Binding("b", "toggle_view('budgets')"),
        Binding("escape", "toggle_view('status')"),
        Binding("s", "sort"),
        Binding("r", "reload"),
        Binding("q,ctrl+c", "quit", priority=True),
    ]

    def __init__(
        self, watches: WatchCache, view: str, node: str, interval: float, colour: bool
    ) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.pane = _Pane()
        self._watches, self._interval, self._colour = watches, interval, colour
        self._view = view
        self._selected = node  # by name, so that it stays through a new order
        self._order = "name"
        self._names: list[str] = []
        self._first = 0  # the first line of the body on the screen

    def compose(self) -> ComposeResult:
        """Fill the screen with the one pane."""
        yield self.pane

    def on_mount(self) -> None:
        """Draw the first page, and start the timer that redraws it."""
        self.action_reload()
        self.set_interval(self._interval, self.action_reload)

    def on_resize(self) -> None:
        """Lay the page out again for the new size."""
        self.call_after_refresh(self.action_reload)

    def action_reload(self) -> None:
        """Take a new snapshot from the caches, and show it."""
        self._snapshot = ClusterSnapshot(self._watches.objects(), self._watches.now())
        self._lay_out()

    def action_sort(self) -> None:
        """Sort the node table by the next column."""
        if self._view == "status":
            orders = list(_ORDERS)
            self._order = orders[(orders.index(self._order) + 1) % len(orders)]
            self._selected = ""
            self._lay_out()

    def action_toggle_view(self, view: str) -> None:
        """Switch to a page, or from that page back to the node table."""
        # One namespace's pods would give the other pages false counts.
        if not self._watches.namespace and (view != "node" or self._selected):
            self._view = "status" if view == self._view else view
            self._first = 0
            self._lay_out()

    def action_page(self, pages: int) -> None:
        """Move by a number of screens."""
        self.action_move(pages * self._room)

    def action_move(self, lines: int) -> None:
        """Move the selection in the node table, or scroll any other page."""
        if self._view != "status":
            self._first += lines
        elif self._names:
            index = self._names.index(self._selected) + lines
            self._selected = self._names[max(0, min(index, len(self._names) - 1))]
        self._draw()

    def _lay_out(self) -> None:
        snapshot, width = self._snapshot, self.size.width
        if self._view == "node":
            self._page = node_page(snapshot, self._selected, width)
        elif self._view == "pods":
            self._page = pods_page(snapshot, width)
        elif self._view == "awake":
            self._page = awake_page(snapshot, awake_report(snapshot), width)
        elif self._view == "budgets":
            self._page = budgets_page(snapshot, width)
        else:
            rows = sorted(snapshot.node_rows, key=_ORDERS[self._order])
            self._names = [row.name for row in rows]
            if self._selected not in snapshot.twins:
                self._selected = self._names[0] if rows else ""
            self._page = overview(snapshot, rows, width, self._watches.history)
        head, spare = self._page.head, max(1, self.size.height - 1 - _FEWEST_ROWS)
        if len(head) > spare:  # the titles are the last line
            self._page = Page([*head[: spare - 1], head[-1]], self._page.body)
        self._draw()

    @property
    def _room(self) -> int:
        return max(1, self.size.height - len(self._page.head) - 1)

    def _draw(self) -> None:
        body, room = self._page.body, self._room
        cursor = self._names.index(self._selected) if self._view == "status" and body else None
        if cursor is not None:
            self._first = max(min(self._first, cursor), cursor - room + 1)
        self._first = max(0, min(self._first, len(body) - room))
        shown = body[self._first : self._first + room]
        if cursor is not None:
            text = "".join(segment.text for segment in body[cursor])
            shown[cursor - self._first] = [
                Segment(text.ljust(self.size.width), Style(reverse=True))
            ]
        position = f"{self._first + len(shown):,}/{len(body):,}" if len(body) > room else ""
        lines = [*self._page.head, *shown, *[[] for _ in range(room - len(shown))]]
        lines.append(self._footer(position))
        self.pane.lines = lines if self._colour else [[*Segment.remove_color(x)] for x in lines]
        self.pane.refresh()

    def _footer(self, position: str) -> Line:
        keys = {"↑↓": "scroll"} | ({} if self._watches.namespace else {"esc": "nodes"})
        if self._view == "status":
            keys = {"enter": "node", "p": "pods", "b": "budgets", "s": f"sort:{self._order}"}
        keys |= {"r": "refresh", "q": "quit"}
        footer = [s for key, does in keys.items() for s in span(key, "bold") + span(f" {does}  ")]
        clock = time.strftime("%H:%M:%S", time.localtime(self._snapshot.now))
        spare = self.size.width - Segment.get_line_length(footer)
        both = f"{position}  {clock}"
        return footer + span((both if len(both) <= spare else position).rjust(spare), "dim")
