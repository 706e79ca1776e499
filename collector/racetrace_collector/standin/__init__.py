"""The stand-in CUDA runtime: thin libraries in the traced process, and the server that gives their calls meaning."""
