"""An instruction's modifiers, which its lowering consumes. One that nothing asks for makes it unsupported."""

from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

_Meaning = TypeVar("_Meaning")


class UnsupportedError(Exception):
    """The instruction may be valid PTX, but the executor does not implement it."""


class Modifiers:
    """Each question consumes one word at most, so a repeated or contradictory word is left over too."""

    def __init__(self, words: Iterable[str]) -> None:
        self._unread = list(words)

    def choice(self, *words: str) -> str | None:
        """The first modifier that is one of `words`, if there is any."""
        found = next((word for word in self._unread if word in words), None)
        if found is not None:
            self._unread.remove(found)
        return found

    def flag(self, word: str) -> bool:
        return self.choice(word) is not None

    def allow(self, *words: str) -> None:
        """For those that change nothing here."""
        for word in words:
            self.flag(word)

    def required(self, *words: str) -> str:
        """As `choice`, for a modifier that the syntax demands."""
        if (found := self.choice(*words)) is None:
            raise UnsupportedError
        return found

    def one_of(self, meanings: Mapping[str, _Meaning], default: _Meaning | None = None) -> _Meaning:
        """What the first modifier in `meanings` stands for. With no `default`, there must be one."""
        if (found := self.choice(*meanings)) is not None:
            return meanings[found]
        if default is None:
            raise UnsupportedError
        return default

    def each(self, words: Collection[str]) -> list[str]:
        """Every modifier that is one of `words`, in order: for those that go by position, as an mma's types do."""
        found = [word for word in self._unread if word in words]
        self._unread = [word for word in self._unread if word not in words]
        return found

    def rest(self) -> tuple[str, ...]:
        """Hands over what is left, to an opcode's description that consumes it in turn."""
        words, self._unread = tuple(self._unread), []
        return words

    def finish(self) -> None:
        if self._unread:
            raise UnsupportedError
