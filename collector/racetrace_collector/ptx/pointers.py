"""Which variables and pointer parameters an address may derive from, within one function.

This only chooses names and lines for a report, so it ignores the order of instructions and may know nothing.
"""

from collections import defaultdict
from collections.abc import Sequence

from racetrace_collector.ptx.syntax import Address, Instruction, Operand, Register, Symbol, Variable, leaves

_ALL, _FIRST, _LAST = slice(1, None), slice(1, 2), slice(-1, None)
_CARRIERS = {
    **dict.fromkeys(("mov", "cvt", "cvta", "add", "and", "or", "xor", "selp"), _ALL),
    **dict.fromkeys(("sub", "mapa", "shfl"), _FIRST),
    "mad": _LAST,
}
"""For each instruction whose result may be an address, the operands that it may have that from."""


def addresses_of(instruction: Instruction) -> list[Address]:
    return [operand for operand in instruction.operands if isinstance(operand, Address)]


class Pointers:
    """A root is a variable, or the `Address` from which a parameter was loaded."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        feeds: dict[Operand, list[Operand]] = defaultdict(list)
        for instruction in instructions:
            if instruction.name in _CARRIERS:
                carried = instruction.operands[_CARRIERS[instruction.name]]
                sources = [leaf for operand in carried for leaf in leaves(operand)]
            elif instruction.name == "ld" and any(word.startswith("param") for word in instruction.modifiers):
                sources = list(addresses_of(instruction))
            else:
                continue
            for source in sources:
                feeds[source] += leaves(instruction.operands[0])
        self._roots: dict[Operand, set[Operand]] = defaultdict(set)
        for root in (node for node in feeds if isinstance(node, Variable | Symbol | Address)):
            pending = list(feeds[root])
            while pending:
                if root not in self._roots[register := pending.pop()]:
                    self._roots[register].add(root)
                    pending += feeds.get(register, ())

    def parameters(self, instruction: Instruction, among: Sequence[Variable | Register]) -> list[int]:
        """The positions of those that its addresses may derive from."""
        loaded = {root.base for root in self.roots(instruction) if isinstance(root, Address)}
        return [index for index, parameter in enumerate(among) if parameter in loaded]

    def roots(self, instruction: Instruction) -> set[Operand]:
        """Of all its addresses."""
        found: set[Operand] = set()
        for address in addresses_of(instruction):
            found |= self._roots[address.base] if isinstance(address.base, Register) else {address.base}
        return found
