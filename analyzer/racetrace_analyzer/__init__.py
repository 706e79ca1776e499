"""The offline happens-before analyzer. See docs/ordering.md and docs/analyzer.md."""
