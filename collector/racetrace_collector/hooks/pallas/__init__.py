"""Checks that this JAX has the private interfaces that the Pallas hooks are built on, and installs them."""

import sys
from collections.abc import Callable
from importlib import import_module

import jax

from .. import link
from ..versions import JAX


def _for_scripts(name: str, value: Callable[[], object]) -> None:
    """Kernels size their grids by what a GPU says of itself. JAX's own code goes on seeing the CPU."""

    def answer(device: object) -> object:
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        if caller.startswith("jax.") and not caller.startswith("jax.experimental.pallas.ops."):
            raise AttributeError(name)
        return value()

    setattr(jax.Device, name, property(answer))


def install() -> None:
    jax.config.update("jax_platforms", "cpu")  # A CUDA plugin would find the stand-in driver.
    JAX.warn_if_untested(jax.__version__)
    try:
        import_module(".kernels", __package__).install()
        _for_scripts("core_count", lambda: link.attribute(link.Attribute.MULTIPROCESSORS))
        _for_scripts("compute_capability", lambda: ".".join(map(str, link.capability())))
    except (ImportError, AttributeError) as error:
        link.refuse(f"JAX {jax.__version__} cannot be checked: {error}. Use {JAX.supported}")
