"""Builds a trace. Every backend records through this package, and it needs no executor."""
