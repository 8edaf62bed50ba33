"""One spelling for a piece of code, whatever a formatter has done to it."""

from __future__ import annotations

import ast
import contextlib
import warnings

from numlint.documents.lexing import TOKEN


def normalised(code: str) -> str:
    for candidate in (f"({code}\n)", code):  # an expression that may run over lines, or a statement
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.unparse(ast.parse(candidate))
    return "".join(TOKEN.sub(lambda token: "" if token["comment"] else token[0], code).split())
