"""Some of PyTorch's CPU kernels sum less exactly than a GPU's, so a program would fail its own check against them.

Those that keep a sum of 16-bit floats in 16 bits compute in single precision here. Those that add up a whole row of
32-bit floats in one vector register, where a GPU shares it among a block's threads, compute in double precision.
"""

import warnings
from functools import cache, partial
from typing import Any

import torch

_NARROW = (torch.float16, torch.bfloat16)
_RESULT_TYPES: dict[str, tuple[int | None, ...]] = {
    "native_layer_norm": (0, None, None),
    "native_layer_norm_backward": (1, 5, 6),
    "_log_softmax": (0,),
    "nll_loss_forward": (0, 0),
    "embedding_dense_backward": (0,),
    "convolution_backward": (1, 2, 2),
}
"""For each result of an operator, the argument whose type it has. None leaves it in single precision."""
_ROW_SUMS = ("_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data")


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.dtype in _NARROW else value


def _in_single_precision(kernel: Any, likes: tuple[int | None, ...], keys: Any, *arguments: Any) -> Any:
    if arguments[0].dtype not in _NARROW:
        return kernel(keys, *arguments)
    wide = kernel(keys, *map(_widened, arguments))
    if isinstance(wide, torch.Tensor):
        return wide.to(arguments[0].dtype)
    return tuple(
        result if result is None or like is None else result.to(arguments[like].dtype)
        for result, like in zip(wide, likes, strict=True)
    )


def _doubled(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype == torch.float32:
        return value.double()
    return torch.float64 if value is torch.float32 else value


def _in_double_precision(kernel: Any, keys: Any, *arguments: Any) -> Any:
    if arguments[0].dtype != torch.float32:
        return kernel(keys, *arguments)
    return kernel(keys, *map(_doubled, arguments)).float()


def _replacement(name: str) -> Any:
    kernel = torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed
    if name in _ROW_SUMS:
        kernel = partial(_in_double_precision, kernel)
    if name in _RESULT_TYPES:
        kernel = partial(_in_single_precision, kernel, _RESULT_TYPES[name])
    return kernel


@cache
def install() -> Any:
    """Returns the registrations, which last while they are held."""
    library = torch.library.Library("aten", "IMPL")
    if hasattr(torch.library, "get_kernel"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name in {*_RESULT_TYPES, *_ROW_SUMS}:
                library.impl(name, _replacement(name), "CPU", with_keyset=True)
    return library
