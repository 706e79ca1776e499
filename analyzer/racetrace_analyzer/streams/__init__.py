"""The search for races between launches, copies, memsets and stream-ordered frees."""
