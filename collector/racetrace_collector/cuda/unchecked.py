"""What the timeline does not show, in the words of a report."""

HOST_THREADS = "how host threads order each other: what one has waited for counts for all"
HOST_FUNCTIONS = "what host functions do, and what the host learns from them"
