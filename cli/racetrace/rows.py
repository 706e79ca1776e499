"""Prints the result of a query."""

import csv
import json
import math
from collections.abc import Iterator
from decimal import Decimal
from enum import StrEnum
from itertools import chain, islice
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from racetrace_analyzer.session import Result

_MEASURED_ROWS = 1000


class RowFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def print_rows(result: "Result", form: RowFormat, stream: TextIO) -> None:
    """Rows are printed as they come, so a result may be larger than memory."""
    if form == RowFormat.JSON:
        _print_json(result, stream)
    elif form == RowFormat.CSV:
        from racetrace_analyzer.reports.text import printable

        clean = printable if stream.isatty() else str
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerows([clean(_text(value, "")) for value in row] for row in chain([result.columns], result.rows))
    else:
        stream.writelines(f"{line.rstrip()}\n" for line in _table(result))


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, int | float | str) else str(value)


def _text(value: object, null: str) -> str:
    if isinstance(value, bool | dict | list | tuple):
        return json.dumps(_plain(value), ensure_ascii=False)
    return null if value is None else str(value)


def _print_json(result: "Result", stream: TextIO) -> None:
    opening = "["
    for row in result.rows:
        stream.write(f"{opening}\n{json.dumps(_plain(dict(zip(result.columns, row, strict=True))))}")
        opening = ","
    stream.write("[]\n" if opening == "[" else "\n]\n")


def _table(result: "Result") -> Iterator[str]:
    from racetrace_analyzer.reports.text import printable

    def cell(value: object) -> str:
        return printable(_text(value, "NULL")).replace("\n", "\\n")

    first = list(islice(result.rows, _MEASURED_ROWS))
    widths = [max(len(cell(value)) for value in column) for column in zip(result.columns, *first, strict=True)]
    for row in chain([result.columns, tuple("-" * width for width in widths)], first, result.rows):
        yield "  ".join(
            cell(value).rjust(width) if isinstance(value, int | float | Decimal) else cell(value).ljust(width)
            for value, width in zip(row, widths, strict=True)
        )
