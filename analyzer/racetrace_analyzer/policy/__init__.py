"""Which findings count for a project: its settings, its suppressions and its baseline. See docs/ci.md."""
