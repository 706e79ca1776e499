"""PyTorch's matrix products take `out_dtype` only on a GPU. This gives the CPU those forms."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")


def _in_single_precision(product: Callable[..., Any], *arguments: Any, out: Any = None, **factors: Any) -> Any:
    *operands, dtype = arguments
    wide = torch.promote_types(dtype, torch.float32)
    result = product(*(operand.to(wide) for operand in operands), **factors).to(dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)


@cache
def install() -> Any:
    """Returns the registrations, which last while they are held."""
    library = torch.library.Library("aten", "IMPL")
    for name in _PRODUCTS:
        for overload in ("dtype", "dtype_out"):
            if overload in getattr(torch.ops.aten, name).overloads():
                library.impl(f"{name}.{overload}", partial(_in_single_precision, getattr(torch, name)), "CPU")
    return library
