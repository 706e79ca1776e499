"""A table that fetches its rows a page at a time, as the user scrolls toward its end."""

from collections.abc import Awaitable, Callable, Sequence

import duckdb
from rich.cells import cell_len
from rich.text import Text
from textual.message import Message
from textual.widgets import DataTable

from racetrace_analyzer.reports.cells import is_number, table_cell
from racetrace_trace.errors import QueryError

PAGE_ROWS = 200
_MAX_CELL = 160
Rows = Sequence[Sequence[object]]
Fetch = Callable[[int], Awaitable[Rows]]
"""Gives up to PAGE_ROWS rows from an offset."""


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    text = table_cell(value)
    shown = text if len(text) <= _MAX_CELL else text[:_MAX_CELL] + "…"
    return Text(shown, "dim" if value is None else "", justify="right" if is_number(value) else None)


class PagedTable(DataTable[Text]):
    class Grew(Message):
        def __init__(self, problem: str | None = None) -> None:
            super().__init__()
            self.problem = problem

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id, cursor_type="row")
        self._fetch: Fetch | None = None
        self._busy = False

    @property
    def has_more(self) -> bool:
        return self._fetch is not None

    @property
    def is_fetching(self) -> bool:
        return self._busy

    def fill(self, columns: Sequence[str], first_page: Rows, fetch: Fetch | None = None) -> None:
        """The cursor starts on the first row that has the badge of a side."""
        self.stop()
        self.clear(columns=True)
        self.add_columns(*map(_cell, columns))
        self._fetch = fetch
        self._add(first_page)
        marked = (index for index, row in enumerate(first_page) if row and isinstance(row[0], Text) and row[0])
        self.move_cursor(row=next(marked, 0))

    def stop(self) -> None:
        self.workers.cancel_node(self)
        self._fetch, self._busy = None, False

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if self._fetch and not self._busy and new_value + 2 * self.size.height >= self.row_count:
            self._busy = True
            self.run_worker(self._next_page(self._fetch))

    async def _next_page(self, fetch: Fetch) -> None:
        try:
            self._add(await fetch(self.row_count))
        except (QueryError, duckdb.Error) as error:
            self._fetch = None
            self.post_message(self.Grew(str(error)))
        self._busy = False

    def _add(self, rows: Rows) -> None:
        for cells in ([_cell(value) for value in row] for row in rows):
            # DataTable measures only when it is idle, and keeps a frame that was drawn before that with cut cells.
            for column, cell in zip(self.ordered_columns, cells, strict=True):
                column.content_width = max(column.content_width, *map(cell_len, cell.plain.split("\n")))
            self.add_row(*cells, height=1 + max(cell.plain.count("\n") for cell in cells))
        if len(rows) < PAGE_ROWS:
            self._fetch = None
        self.post_message(self.Grew())
