"""racetrace: a race analyzer for GPU kernels."""
