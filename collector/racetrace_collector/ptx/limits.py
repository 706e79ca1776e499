"""PTX that is refused before it runs. Each limit is far above what compilers emit, and is in docs/executor.md."""

MAX_MODULE_BYTES = 256 << 20
MAX_NAMED_RANGE = 1 << 16
"""Variables or labels that a shorthand such as `x<4>` names. Registers cost nothing until they are used."""
MAX_NESTING = 100
"""Of braces, operands, expressions, initial values and an array's dimensions."""
MAX_LOOP_DEPTH = 500
MAX_VARIABLE_BYTES = 1 << 36
MAX_PADDED_ELEMENTS = 1 << 22
"""How far the zeros that complete the short rows of an initial value may reach."""
MAX_INLINE_DEPTH = 128
"""Deeper stacks are not refused: they lose frames in the middle."""
