"""Prints the result of a query."""

import csv
import json
from collections.abc import Iterator
from enum import StrEnum
from itertools import chain, islice
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from racetrace_analyzer.sql.session import Result

_MEASURED_ROWS = 1000
_FORMULA_STARTS = ("=", "+", "-", "@")


class RowFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def print_rows(result: "Result", form: RowFormat, stream: TextIO) -> None:
    """Rows are printed as they come, so a result may be larger than memory."""
    if form == RowFormat.JSON:
        _print_json(result, stream)
    elif result.columns and form == RowFormat.CSV:
        csv.writer(stream, lineterminator="\n").writerows(_csv(result))
    elif result.columns:
        stream.writelines(f"{line.rstrip()}\n" for line in _table(result))


def _csv(result: "Result") -> Iterator[list[str]]:
    from racetrace_analyzer.reports.cells import cell_text

    def cell(value: object) -> str:
        """A spreadsheet would run text that starts like a formula."""
        text = cell_text(value, "")
        return f"'{text}" if isinstance(value, str) and text.lstrip().startswith(_FORMULA_STARTS) else text

    return ([cell(value) for value in row] for row in chain([result.columns], result.rows))


def _print_json(result: "Result", stream: TextIO) -> None:
    from racetrace_analyzer.reports.cells import plain

    opening = "["
    for row in result.rows:
        stream.write(f"{opening}\n{json.dumps(plain(dict(zip(result.columns, row, strict=True))))}")
        opening = ","
    stream.write("[]\n" if opening == "[" else "\n]\n")


def _table(result: "Result") -> Iterator[str]:
    from racetrace_analyzer.reports.cells import is_number, table_cell

    first = list(islice(result.rows, _MEASURED_ROWS))
    widths = [max(len(table_cell(value)) for value in column) for column in zip(result.columns, *first, strict=True)]
    for row in chain([result.columns, tuple("-" * width for width in widths)], first, result.rows):
        yield "  ".join(
            table_cell(value).rjust(width) if is_number(value) else table_cell(value).ljust(width)
            for value, width in zip(row, widths, strict=True)
        )
