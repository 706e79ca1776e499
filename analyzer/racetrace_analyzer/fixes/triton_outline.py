"""Outlines a Triton function."""

import ast

from racetrace_analyzer.fixes.outline import Body, Statement


def triton_function(lines: list[str], line: int) -> Body | None:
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
            inner_once = once and not statement.loops
            statement.bodies = [_python_body(node.body, node.lineno, inner_once)]
            if node.orelse:
                else_line = statement.bodies[0].closes
                statement.bodies.append(_python_body(node.orelse, else_line, inner_once))
        statements.append(statement)
    return Body(statements, opens, statements[-1].last + 1, once=once, uniform=True)
