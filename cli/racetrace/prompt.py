"""The interactive prompt of `racetrace sql`."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from racetrace.rows import RowFormat, print_rows
from racetrace_analyzer.sql.history import earlier_queries, remember_query
from racetrace_analyzer.sql.recipes import recipes
from racetrace_analyzer.sql.session import Session, tokens
from racetrace_analyzer.words import printable
from racetrace_trace.errors import QueryError

_PAGE_ROWS = 100
_HELP = """A query ends with a semicolon. Tab completes names, Ctrl-C cancels and Ctrl-D leaves.
  .tables          the views
  .schema [VIEW]   their columns
  .recipes [NAME]  ready-made queries, or one's definition
  .more            the next rows of the last result
  .help  .quit"""


class Prompt:
    def __init__(self, session: Session, form: RowFormat) -> None:
        self._session, self._form = session, form
        self._rest = session.query("SELECT 1 WHERE false")

    def run(self) -> None:
        schema = self._session.schema()
        _edit_lines({*schema, *recipes(), *(name for columns in schema.values() for name, _ in columns)})
        print(_HELP, file=sys.stderr)
        while True:
            try:
                text = _read_entry()
                if text in (".quit", ".exit", ".q"):
                    return
                self._answer(text)
            except EOFError:
                print(file=sys.stderr)
                return
            except KeyboardInterrupt:
                print("\ncancelled", file=sys.stderr)
            except QueryError as error:
                print(f"error: {printable(str(error))}", file=sys.stderr)

    def _answer(self, text: str) -> None:
        match text.rstrip(";").split() if text.startswith(".") else None:
            case None:
                remember_query(text)
                self._rest = replace(self._rest, rows=iter(()))
                self._rest = self._session.query(text)
                self._page()
            case [".more"]:
                self._page()
            case [".tables"]:
                print("\n".join(map(printable, self._session.schema())))
            case [".schema"]:
                for view, columns in self._session.schema().items():
                    print(printable(f"{view}({', '.join(name for name, _ in columns)})"))
            case [".schema", view] if view in (schema := self._session.schema()):
                print("\n".join(printable(f"{name:16} {kind}") for name, kind in schema[view]))
            case [".recipes"]:
                print("\n".join(f"-- {recipe.purpose}\n{recipe.example};" for recipe in recipes().values()))
            case [".recipes", name] if name in recipes():
                print(recipes()[name].definition.strip())
            case [".schema" | ".recipes" as command, name]:
                raise QueryError(f"there is no `{name}`. {command} alone lists them.")
            case _:
                print(_HELP, file=sys.stderr)

    def _page(self) -> None:
        rows = list(islice(self._rest.rows, _PAGE_ROWS))
        print_rows(replace(self._rest, rows=iter(rows)), self._form, sys.stdout)
        sys.stdout.flush()
        if len(rows) == _PAGE_ROWS:
            print(f"({_PAGE_ROWS} rows; .more shows any others)", file=sys.stderr)


def _read_entry() -> str:
    text = ""
    while not (text.startswith(".") or tokens(text)[-1:] == [";"]):
        prompt = "     ...> " if text else "racetrace> "
        if not sys.stdout.isatty():  # input() would put the prompt among the rows.
            print(prompt, end="", file=sys.stderr, flush=True)
            prompt = ""
        line = input(prompt).encode(errors="replace").decode()
        text = f"{text}\n{line}".lstrip()
    return text.strip()


def _edit_lines(names: Iterable[str]) -> None:
    words = sorted(names)

    def complete(start: str, index: int) -> str | None:
        return next(islice((word for word in words if word.startswith(start)), index, None), None)

    with suppress(ImportError):  # Python may have been built without it.
        import readline

        for query in earlier_queries():
            readline.add_history(printable(query))
        readline.set_completer(complete)
        readline.set_completer_delims(" \t\n,.()=<>+-*/")
        readline.parse_and_bind("bind ^I rl_complete" if "libedit" in (readline.__doc__ or "") else "tab: complete")
