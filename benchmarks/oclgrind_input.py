"""Inputs that make oclgrind-kernel do the same work as the CUDA programs of the same names."""

from itertools import accumulate


def _mix(x: int) -> int:
    x = x * 2654435761 & 0xFFFFFFFF
    x = (x ^ x >> 15) * 2246822519 & 0xFFFFFFFF
    return x ^ x >> 13


def _filled(count: int, ctype: str, value: int) -> str:
    return f"<size={4 * count} {ctype} fill={value}>"


def _listed(values: list[int], ctype: str) -> str:
    return f"<size={4 * len(values)} {ctype}> " + " ".join(map(str, values))


def _launch(name: str, n: int) -> list[str]:
    """The global size, the group size and the buffers."""
    groups = -(-n // 256)
    if name == "matmul":
        return [f"{n} {n} 1", "16 16 1", *[_filled(n * n, "float", 1)] * 3]
    if name == "reduce":
        return [f"{groups * 256} 1 1", "256 1 1", _filled(n, "float", 1), _filled(groups, "float", 0)]
    if name == "hist":
        items = [_mix(i) & 255 for i in range(n)]
        return [f"{-(-n // 4096) * 256} 1 1", "256 1 1", _listed(items, "uint"), _filled(256, "uint", 0)]
    degrees = (5000 if v % 10000 == 77 else 1 + (_mix(v) >> 8) % (8 if _mix(v) % 32 else 128) for v in range(n))
    rows = [0, *accumulate(degrees)]
    columns = [_mix(e + 13) % n for e in range(rows[-1])]
    distances = [_mix(v + 7) % 1000 for v in range(n)]
    buffers = [_listed(values, "int") for values in (rows, columns, distances)]
    return [f"{groups * 256} 1 1", "256 1 1", *buffers, _filled(n, "int", 1 << 30)]


def oclgrind_input(name: str, size: int) -> str:
    """It is to be run in the folder of the kernels."""
    return "\n".join([f"{name}.cl", name, *_launch(name, size), _listed([size], "int"), ""])
