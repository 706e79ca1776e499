"""Scripts turn Triton's interpreter on to get by without a GPU, and it would leave nothing to check.

Triton reads the setting while it is still being imported, so this comes before its other hooks.
"""

import sys


def install() -> None:
    if settings := getattr(sys.modules["triton.knobs"], "runtime", None):
        type(settings).interpret = property(lambda _: False, lambda _, value: None, lambda _: None)
