"""The user's own SQL: sessions, history, ready-made queries and the views of findings."""
