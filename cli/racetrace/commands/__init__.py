"""One module for each command. Commands only parse and call."""
