"""What the two hardware backends share: the link to the traced process, and its host timeline."""
