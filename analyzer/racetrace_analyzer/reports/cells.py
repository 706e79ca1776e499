"""The values of a query's result, as text and as JSON."""

import json
import math
from decimal import Decimal

from racetrace_analyzer.words import printable


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal)


def plain(value: object) -> object:
    """Made of what JSON can hold."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, int | float | str) else str(value)


def cell_text(value: object, null: str) -> str:
    if isinstance(value, bool | dict | list | tuple):
        return printable(json.dumps(plain(value), ensure_ascii=False))
    return null if value is None else printable(str(value))


def table_cell(value: object) -> str:
    """It takes one line."""
    return cell_text(value, "NULL").replace("\n", "\\n").replace("\t", "\\t")
