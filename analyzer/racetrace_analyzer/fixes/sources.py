"""The outlines of a trace's source files, in whichever language."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from racetrace_analyzer.catalog import Catalog, Site
from racetrace_analyzer.findings import Frame
from racetrace_analyzer.fixes.cuda_outline import CudaFile
from racetrace_analyzer.fixes.outline import Body, Language, Statement

_PTX_FLOW = re.compile(r"\b(bra|brx|ret|exit|trap|call)\b|\w:(?!:)")


@dataclass(frozen=True)
class Point:
    """A place between two statements, named after the one that it precedes or follows."""

    file: str
    language: Language
    body: Body
    anchor: int
    after: bool

    @property
    def index(self) -> int:
        return self.anchor + self.after

    @property
    def statement(self) -> Statement:
        return self.body.statements[self.anchor]


class Sources:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._cuda: dict[str, CudaFile] = {}
        self._strings: dict[str, set[int]] = {}
        self._functions: dict[tuple[str, int], Body | None] = {}

    def lines(self, file: str) -> list[str]:
        return self._catalog.source(file)

    def language(self, frame: Frame) -> Language:
        lines = self.lines(frame.file)
        if frame.file.endswith(".py"):
            return Language.CUDA if frame.line in self._quoted(frame.file) else Language.TRITON
        return Language.PTX if any(line.startswith(".version") for line in lines[:64]) else Language.CUDA

    def _quoted(self, file: str) -> set[int]:
        """The lines of a Python file that lie wholly inside a string that holds a kernel, as for NVRTC."""
        if file not in self._strings:
            nodes = ast.walk(ast.parse("\n".join(self.lines(file))))
            kernels = [n for n in nodes if isinstance(n, ast.Constant) and "__global__" in str(n.value)]
            self._strings[file] = {line for n in kernels for line in range(n.lineno + 1, n.end_lineno or 0)}
        return self._strings[file]

    def function(self, frame: Frame) -> Body | None:
        key = (frame.file, frame.line)
        if key not in self._functions:
            try:
                self._functions[key] = self._function(*key) if 0 < frame.line <= len(self.lines(frame.file)) else None
            except (SyntaxError, ValueError, RecursionError):
                self._functions[key] = None
        return self._functions[key]

    def around(self, frame: Frame) -> list[tuple[Body, int]]:
        """The statements that hold a line, outermost first."""
        return list(body.around(frame.line)) if (body := self.function(frame)) else []

    def points(self, site: Site, after: bool) -> Iterator[Point]:
        """The places just before or after each statement that holds the site, outermost first."""
        for frame in reversed(site.stack):
            for body, index in self.around(frame):
                if body.has_room(index + after):
                    yield Point(frame.file, self.language(frame), body, index, after)

    def _function(self, file: str, line: int) -> Body | None:
        lines, language = self.lines(file), self.language(Frame(file, line, ""))
        if language == Language.CUDA:
            if file not in self._cuda:
                kept = self._strings.get(file)
                self._cuda[file] = CudaFile([text * (not kept or n in kept) for n, text in enumerate(lines, 1)])
            return self._cuda[file].function_at(line)
        known = (body for (other, _), body in self._functions.items() if other == file and body)
        if body := next((body for body in known if body.index_of(line) is not None), None):
            return body
        return _triton_function(lines, line) if language == Language.TRITON else _basic_block(lines, line)


def _basic_block(lines: list[str], line: int) -> Body | None:
    """In PTX, the straight run of lines around one."""
    code = [text.partition("//")[0].strip() for text in lines]

    def plain(number: int) -> bool:
        text = code[number - 1]
        whole = text.endswith(";") and text.count("{") == text.count("}") and not code[number - 2].endswith(",")
        return not text or text.startswith(".loc") or (whole and not _PTX_FLOW.search(text.replace("::", "")))

    runs = (list(run) for is_plain, run in groupby(range(1, len(lines) + 1), plain) if is_plain)
    if not (numbers := next((run for run in runs if line in run), None)):
        return None
    statements = [Statement(n, n, guarded="@" in code[n - 1]) for n in numbers if code[n - 1]]
    start = re.search(r"\.entry\b[^{]*\{$", "\n".join(code[: numbers[0] - 1])) is not None
    return Body(statements, numbers[0] - 1, numbers[-1] + 1, outermost=start, once=start, uniform=start)


def _triton_function(lines: list[str], line: int) -> Body | None:
    """All threads of a Triton program take the same branches."""
    functions = [
        node
        for node in ast.walk(ast.parse("\n".join(lines)))
        if isinstance(node, ast.FunctionDef) and node.body[0].lineno <= line <= (node.end_lineno or 0)
        if any("triton.jit" in ast.unparse(decorator) for decorator in node.decorator_list)
    ]
    if not functions:
        return None
    body = _python_body(functions[-1].body, functions[-1].lineno, once=True)
    body.outermost = True
    return body


def _python_body(nodes: list[ast.stmt], opens: int, once: bool) -> Body:
    statements = []
    for node in nodes:
        statement = Statement(node.lineno, node.end_lineno or node.lineno, loops=isinstance(node, ast.For | ast.While))
        statement.jumps = any(isinstance(inner, ast.Return) for inner in ast.walk(node))
        statement.guarded = True  # Any load or store may have a mask.
        if isinstance(node, ast.For | ast.While | ast.If):
            parts = [part for part in (node.body, node.orelse) if part]
            heads = [node.lineno, node.body[-1].end_lineno or 0]
            statement.bodies = [
                _python_body(part, head + (head != node.lineno), once and not statement.loops)
                for part, head in zip(parts, heads, strict=False)
            ]
        statements.append(statement)
    return Body(statements, opens, statements[-1].last + 1, once=once, uniform=True)
