"""Collectors: they run a program and write what its kernels did as a trace."""
