"""Checks that this JAX has the private interfaces that the Pallas hooks are built on, and installs them."""

from importlib import import_module

import jax

from . import link
from .versions import JAX


def install() -> None:
    JAX.warn_if_untested(jax.__version__)
    try:
        import_module(".pallas_kernels", __package__).install()
    except (ImportError, AttributeError) as error:
        link.refuse(f"JAX {jax.__version__} cannot be checked: {error}. Use {JAX.supported}")
