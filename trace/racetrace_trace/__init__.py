"""The trace format: all that a collector and the analyzer share. See docs/trace.md."""
