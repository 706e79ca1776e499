"""racetrace: a race analyzer for GPU kernels. docs/api.md describes what is exported here."""

TYPE_CHECKING = False  # The command cannot handle Ctrl-C until this file has run, so it imports nothing.

__all__ = [
    "Finding",
    "Kind",
    "RacetraceError",
    "Report",
    "Severity",
    "Side",
    "Trace",
    "analyze",
    "collect",
    "connect",
    "launch",
]

if TYPE_CHECKING:
    from racetrace.api import Report, Trace, analyze, collect, connect, launch
    from racetrace_analyzer.findings import Finding, Kind, Severity, Side
    from racetrace_trace.errors import RacetraceError
else:

    def __getattr__(name):
        """The command and the pytest plugin import this package too, and should not wait for the API."""
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'racetrace' has no attribute {name!r}")
        home = "racetrace_analyzer.findings" if name in ("Kind", "Severity", "Side") else "racetrace.api"
        return getattr(import_module(home), name)

    def __dir__():
        return __all__
