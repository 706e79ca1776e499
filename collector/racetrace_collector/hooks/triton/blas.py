"""Stands in for Triton's wrapper of cuBLAS, from which its examples take their reference results."""

from importlib import import_module
from typing import Any

_TILE_ROWS, _TILE_COLUMNS = 128, 4
_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_E8M0_BIAS = 127


class Blas:
    def __init__(self, workspace: object) -> None:
        """There is nothing to set up."""

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        out.copy_(a.float() @ b.float().T)

    def gemm(self, a: Any, b: Any, c: Any, out: Any, alpha: float, beta: float) -> None:
        out.copy_(alpha * a.float() @ b.float().T + beta * c.float())

    def block_scaled_matmul_mxfp8(self, a: Any, b: Any, out: Any, a_scales: Any, b_scales: Any) -> None:
        self.matmul(_mxfp8(a, a_scales), _mxfp8(b, b_scales), out)

    def block_scaled_matmul_nvfp4(self, a: Any, b: Any, out: Any, a_scales: Any, b_scales: Any) -> None:
        self.matmul(_nvfp4(a, a_scales), _nvfp4(b, b_scales), out)


def _mxfp8(values: Any, scales: Any) -> Any:
    exponents = scales.view(import_module("torch").uint8).float() - _E8M0_BIAS
    return _scaled(values.float(), exponents.exp2(), block=32)


def _nvfp4(pairs: Any, scales: Any) -> Any:
    torch = import_module("torch")
    codes = torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten(1)
    numbers = torch.tensor([*_E2M1, *(-number for number in _E2M1)])
    return _scaled(numbers[codes.long()], scales.view(torch.float8_e4m3fn).float(), block=16)


def _scaled(values: Any, scales: Any, block: int) -> Any:
    """cuBLAS keeps scales in padded tiles. In each, rows that are 32 apart lie side by side."""
    rows, columns = values.shape
    across = -(-columns // (block * _TILE_COLUMNS))
    tiles = scales.reshape(-1, across, 32, _TILE_ROWS // 32, _TILE_COLUMNS)
    by_row = tiles.permute(0, 3, 2, 1, 4).reshape(-1, across * _TILE_COLUMNS)
    return values * by_row.repeat_interleave(block, dim=1)[:rows, :columns]
