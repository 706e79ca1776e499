"""Streams, events, graphs and the rules for waiting. Every backend decodes API calls, and records them here."""
