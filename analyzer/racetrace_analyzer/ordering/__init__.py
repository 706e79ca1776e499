"""Happens-before: replays synchronisation events into clocks. One module for each family of rules."""
