"""The versions of each framework that the hooks were tried with. They rest on private interfaces, which move."""

import re
from dataclasses import dataclass
from functools import reduce

from . import link


@dataclass(frozen=True)
class Framework:
    name: str
    oldest: tuple[int, int]
    newest: tuple[int, int]

    @property
    def supported(self) -> str:
        versions = dict.fromkeys(f"{major}.{minor}" for major, minor in (self.oldest, self.newest))
        return f"{self.name} {' to '.join(versions)}"

    def warn_if_untested(self, version: str) -> None:
        if not self.oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= self.newest:
            link.warn(f"{self.name} {version} is untested. racetrace supports {self.supported}.")

    def refusal(self, version: str, root: object, hooks: tuple[str, ...]) -> str | None:
        """Why this version cannot be used, if it lacks one of the dotted names in `hooks`."""
        for hook in hooks:
            if reduce(lambda owner, name: getattr(owner, name, None), hook.split("."), root) is None:
                return f"{self.name} {version} cannot be checked, as it has no `{hook}`. Use {self.supported}"
        return None


TRITON = Framework("Triton", (3, 5), (3, 9))
TORCH = Framework("PyTorch", (2, 13), (2, 13))
JAX = Framework("JAX", (0, 12), (0, 12))
