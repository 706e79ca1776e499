"""Errors that a user can cause and mend."""


class RacetraceError(Exception):
    """Bad usage or bad input. The message names the cause and is shown without a traceback."""


class TraceError(RacetraceError):
    """A folder cannot be read or written as a trace."""


class QueryError(RacetraceError):
    """DuckDB refused a user's query."""
