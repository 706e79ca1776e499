"""Runs PTX on the CPU, values included, and records what it does. See docs/executor.md."""
