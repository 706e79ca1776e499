"""Ready-made queries. Each is a table macro in a file of its name, which starts with its purpose and an example."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from racetrace_analyzer.queries import Database


@dataclass(frozen=True)
class Recipe:
    name: str
    purpose: str
    example: str
    definition: str


@cache
def recipes() -> dict[str, Recipe]:
    found = {}
    for path in sorted(Path(__file__).parent.glob("*.sql")):
        purpose, example, definition = path.read_text().split("\n", 2)
        found[path.stem] = Recipe(path.stem, purpose.removeprefix("-- "), example.removeprefix("-- "), definition)
    return found


def define_recipes(db: Database, query: str) -> None:
    """Defines those that the query names, and those that they use. Defining them all would slow every start."""
    for name, recipe in recipes().items():
        if name in query.lower():
            define_recipes(db, recipe.definition.replace(name, ""))
            db.execute(recipe.definition)
