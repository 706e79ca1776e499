"""Names the memory that an address belongs to, in the user's terms."""

import re
from dataclasses import dataclass

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.findings import Place
from racetrace_analyzer.queries import run
from racetrace_trace.vocabulary import RANK_SHIFT, Space

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_PARAMETER_NAME = re.compile(r"\w[\w\s:<>*&]*[\s*&>](\w+)\s*(?:\[[^\]]*\]\s*)*(?:=.*)?", re.DOTALL)


@dataclass(frozen=True)
class Buffer:
    name: str
    address: int
    bytes: int
    freed: bool
    shared: bool

    def place(self, address: int) -> Place:
        within = address % (1 << RANK_SHIFT) if self.shared and address > 0 else address
        name = self.name[1:-1] if self.name.startswith("`") else self.name
        return Place(name, within - self.address, address)


def nearest_buffer(catalog: Catalog, event: Event, space: Space, address: int) -> Buffer | None:
    """The allocation or variable that holds `address`, or else one that it narrowly misses."""
    if space == Space.TENSOR:
        return None
    if space == Space.SHARED and address > 0:
        address %= 1 << RANK_SHIFT
    rows = run(
        catalog.db, "nearest_buffer", launch=event.launch, shared=space == Space.SHARED, address=address
    ).fetchall()
    if not rows:
        return None
    number, kind, start, size, name, freed = rows[0]
    return Buffer(_name(catalog, event, number, kind, start, size, name), start, size, freed, space == Space.SHARED)


def buffer_of(catalog: Catalog, allocation: int, event: Event | None) -> tuple[Buffer, Space]:
    query = "SELECT kind, address, bytes, name, space FROM stored.allocations WHERE allocation = ?"
    kind, start, size, name, space = catalog.db.execute(query, [allocation]).fetchall()[0]
    return Buffer(_name(catalog, event, allocation, kind, start, size, name), start, size, False, False), Space(space)


def _name(
    catalog: Catalog, event: Event | None, number: int, kind: str, start: int, size: int, name: str | None
) -> str:
    if name:
        return f"`{name}`"
    return (event and _argument_name(catalog, event, start, size)) or f"{kind} allocation {number}"


def _argument_name(catalog: Catalog, event: Event, start: int, size: int) -> str | None:
    launch = catalog.launches[event.launch]
    inside = [
        (v - start, i) for i, v in enumerate(launch.arguments) if v is not None and start <= v < start + max(size, 1)
    ]
    if not inside:
        return None
    offset, index = min(inside)
    source = "\n".join(catalog.source(catalog.sites[event.site].stack[-1].file))
    names = _parameter_names(source, launch.family.rpartition("::")[2], len(launch.arguments))
    name = f"`{names[index]}`" if names and names[index] else f"argument {index + 1}"
    return f"the buffer that holds {name}" if offset else name


def _parameter_names(source: str, kernel: str, count: int) -> list[str | None]:
    """PTX has no parameter names, so they are read from the kernel's definition if it is plain enough."""
    pattern = rf"__global__[^;{{}}]*?\b{re.escape(kernel)}\s*\(([^;{{}}()]*)\)\s*{{"
    lists = [re.sub(r"<[^<>]*>", "<>", text).split(",") for text in re.findall(pattern, _COMMENT.sub(" ", source))]
    fitting = [parameters for parameters in lists if len(parameters) == count]
    if len(fitting) != 1:
        return []
    return [match[1] if (match := _PARAMETER_NAME.fullmatch(text.strip())) else None for text in fitting[0]]
