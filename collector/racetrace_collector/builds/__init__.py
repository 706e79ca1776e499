"""Runs a user's own build so that its programs can be traced."""
