"""What the panes show, read from the trace. These functions run in the background and know no widgets."""
