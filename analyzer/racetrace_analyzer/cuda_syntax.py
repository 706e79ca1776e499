"""Parses CUDA C++ with tree-sitter."""

import re
from collections.abc import Iterator

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

FUNCTIONS = ("function_definition", "lambda_expression")
_BARE_MACRO = re.compile(r"[ \t]*[A-Z][A-Z0-9_]+[ \t]*")


def parse(lines: list[str]) -> Node:
    # A macro alone on its line, such as CUTLASS_PRAGMA_UNROLL, would derail the parser.
    text = "\n".join("#pragma macro" if _BARE_MACRO.fullmatch(line) else line for line in lines)
    return Parser(Language(tree_sitter_cuda.language())).parse(text.encode(errors="replace")).root_node


def first_line(node: Node) -> int:
    return node.start_point[0] + 1


def last_line(node: Node) -> int:
    return node.end_point[0] + 1


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.named_children)


def function_lines(lines: list[str]) -> list[range]:
    """Those of every function and lambda."""
    return [range(first_line(node), last_line(node) + 1) for node in walk(parse(lines)) if node.type in FUNCTIONS]
