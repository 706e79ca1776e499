"""A report as the SQL views `findings` and `all_findings`."""

from dataclasses import asdict

import pyarrow as pa

from racetrace_analyzer.findings import Report
from racetrace_analyzer.queries import Database

_TEXT, _INT = pa.string(), pa.int64()
_FRAME = pa.struct({"file": _TEXT, "line": _INT, "function": _TEXT})
_SIDE = pa.struct(
    {
        "file": _TEXT,
        "line": _INT,
        "op": _TEXT,
        "block": pa.list_(_INT),
        "thread": pa.list_(_INT),
        "stack": pa.list_(_FRAME),
    }
    | {"source": _TEXT, "opcode": _TEXT, "launch": _INT, "site": _INT, "seq": _INT}
)
_SCHEMA = pa.schema(
    dict.fromkeys(("id", "kind", "severity", "kernel", "space"), _TEXT)
    | {"count": _INT, "count_exact": pa.bool_(), "message": _TEXT, "sites": pa.list_(_SIDE)}
    | {"place": pa.struct({"name": _TEXT, "offset": _INT, "address": _INT}), "why": _TEXT, "help": _TEXT}
)


def add_findings(db: Database, report: Report) -> None:
    db.from_arrow(pa.Table.from_pylist([asdict(finding) for finding in report.findings], _SCHEMA)).create(
        "all_findings"
    )
    db.execute("CREATE VIEW findings AS FROM all_findings WHERE severity != 'pedantic'")
