"""Errors that a user can cause and mend."""


class RacetraceError(Exception):
    """Bad usage or bad input. The message names the cause and is shown without a traceback."""


class TraceError(RacetraceError):
    """A folder cannot be read or written as a trace."""


class QueryError(RacetraceError):
    """DuckDB refused a user's query."""


def pass_on_interrupt(error: BaseException) -> None:
    """DuckDB and other native modules turn Ctrl-C into an error of their own. This raises the interrupt again."""
    cause: BaseException | None = error
    while cause := cause and (cause.__cause__ or cause.__context__):
        if isinstance(cause, KeyboardInterrupt | SystemExit):
            raise cause from None
