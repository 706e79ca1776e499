"""Turns the instructions that the core runs itself, such as branches, accesses and barriers, into its steps."""
