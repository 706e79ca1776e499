from collections import defaultdict
from enum import StrEnum
from typing import Annotated

import typer

from racetrace_trace.system.cache import cache_limit, cache_root
from racetrace_trace.system.cache_index import entries, evict
from racetrace_trace.system.sizes import size_in_words


class Action(StrEnum):
    SHOW = "show"
    CLEAR = "clear"


def command(
    action: Annotated[Action, typer.Argument(metavar="[show|clear]", show_default=False)] = Action.SHOW,
    clear: Annotated[bool, typer.Option("--clear", help="The same as `racetrace cache clear`.")] = False,
) -> None:
    """Show the cache's place, size and limit, or clear it.

    RACETRACE_CACHE_DIR and RACETRACE_CACHE_SIZE set the place and the limit. Clearing spares what other runs are using.
    """
    if clear or action == Action.CLEAR:
        _clear()
    else:
        _show()


def _clear() -> None:
    from racetrace_analyzer.words import printable

    root = cache_root()
    before = sum(entry.size() for entry in entries(root))
    kept = evict(root, room=0)
    after = sum(entry.size() for entry in kept)
    print(f"removed {size_in_words(max(before - after, 0))} from {printable(str(root))}")
    if kept:
        print(f"kept {size_in_words(after)} that other runs are using, or that cannot be removed")


def _show() -> None:
    from racetrace_analyzer.words import printable

    sizes: dict[str, int] = defaultdict(int)
    for entry in entries(cache_root()):
        sizes[entry.kind] += entry.size()
    print(f"{'folder':12}{printable(str(cache_root()))}")
    for name, size in [*sorted(sizes.items()), ("total", sum(sizes.values())), ("limit", cache_limit())]:
        print(f"{name:12}{size_in_words(size):>10}")
