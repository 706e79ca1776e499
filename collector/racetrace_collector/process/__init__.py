"""The traced processes: how to talk to them, read their memory, follow their children and leave none behind."""
