"""Some of PyTorch's CPU kernels keep a sum of 16-bit floats in 16 bits, where a GPU's use 32.

A program that takes its reference from them would fail its own check, so they compute in single precision here.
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


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.dtype in _NARROW else value


def _in_single_precision(kernel: Any, likes: tuple[int | None, ...], keys: Any, *arguments: Any) -> Any:
    if arguments[0].dtype not in _NARROW:
        return kernel.call_boxed(keys, *arguments)
    wide = kernel.call_boxed(keys, *map(_widened, arguments))
    if isinstance(wide, torch.Tensor):
        return wide.to(arguments[0].dtype)
    return tuple(
        result if result is None or like is None else result.to(arguments[like].dtype)
        for result, like in zip(wide, likes, strict=True)
    )


@cache
def install() -> Any:
    """Returns the registrations, which last while they are held."""
    library = torch.library.Library("aten", "IMPL")
    if hasattr(torch.library, "get_kernel"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name, likes in _RESULT_TYPES.items():
                kernel = torch.library.get_kernel(f"aten::{name}", "CPU")
                library.impl(name, partial(_in_single_precision, kernel, likes), "CPU", with_keyset=True)
    return library
