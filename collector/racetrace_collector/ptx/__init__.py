"""A parser for PTX, the virtual instruction set that CUDA compilers emit."""
