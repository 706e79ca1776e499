"""The outlines of a trace's source files, in whichever language."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.findings import Frame
from racetrace_analyzer.fixes.cuda_outline import CudaFile
from racetrace_analyzer.fixes.outline import Body, Language, Statement
from racetrace_analyzer.fixes.ptx_outline import basic_block
from racetrace_analyzer.fixes.triton_outline import triton_function
from racetrace_analyzer.sites import Site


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
        return self.anchor + 1 if self.after else self.anchor

    @property
    def statement(self) -> Statement:
        return self.body.statements[self.anchor]

    @property
    def beside(self) -> int:
        """The statement's line that is next to the place."""
        return self.statement.last if self.after else self.statement.first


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
                point = Point(frame.file, self.language(frame), body, index, after)
                if body.has_room(point.index):
                    yield point

    def _function(self, file: str, line: int) -> Body | None:
        lines, language = self.lines(file), self.language(Frame(file, line, ""))
        if language == Language.CUDA:
            if file not in self._cuda:
                if quoted := self._strings.get(file):
                    lines = [text if number in quoted else "" for number, text in enumerate(lines, 1)]
                self._cuda[file] = CudaFile(lines)
            return self._cuda[file].function_at(line)
        known = (body for (other, _), body in self._functions.items() if other == file and body)
        if body := next((body for body in known if body.index_of(line) is not None), None):
            return body
        return triton_function(lines, line) if language == Language.TRITON else basic_block(lines, line)
