"""Sends the PTX that Triton and Gluon compile to racetrace's device."""
