"""The conflict search: DuckDB discards what cannot race, and a sweep checks the rest exactly."""
