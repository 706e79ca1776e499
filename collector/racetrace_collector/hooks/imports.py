"""Installs each framework's hooks when it has been imported. Every Python loads this, so it imports nothing."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_HOOKS = {
    "torch.utils.cpp_extension": "torch.extensions",
    "torch": "torch.device",
    "cuda.bindings.nvrtc": "nvrtc",
    "cuda.core": "nvrtc",
    "jax.experimental.pallas": "pallas",
    "triton.knobs": "triton.knobs",
    "triton": "triton.driver",
}
"""For each framework's module, the one in this package that hooks it."""


def _install(name: str) -> None:
    __import__(_HOOKS[name], globals(), fromlist=["install"], level=1).install()


class _Watcher:
    def find_spec(self, name: str, path: "Any", target: "ModuleType | None" = None) -> "ModuleSpec | None":
        if name not in _HOOKS:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Watcher))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        name = module.__name__
        module.__loader__ = module.__spec__.loader = self._loader
        if name in ("torch", "triton"):
            __import__("heap", globals(), level=1).leave_low_addresses()
        self._loader.exec_module(module)
        # A script of the user's own may be called triton.py.
        if "." in name or hasattr(module, "__path__"):
            _install(name)


def watch() -> None:
    sys.meta_path.insert(0, _Watcher())
    for name in _HOOKS:
        if name in sys.modules:
            _install(name)
