"""Edits that leave every statement as it is. Each takes the text of a case and returns a project."""

import ast
import io
import tokenize

from .projects import MARKER, alone
from .trees import DEFINITIONS, IMPORTS, nodes, parse, unparse


def with_comments(text, words):
    """The case with a comment above each line."""
    lines = []
    for line in text.splitlines():
        if line:
            lines.append(f"{line.removesuffix(line.lstrip())}# {words}")
        lines.append(line)
    return alone("\n".join(lines) + "\n")


def with_docstrings(text, words):
    """The case with `words` in the docstring of the module and of each definition."""
    tree = parse(text)
    for node in nodes(tree, (ast.Module, *DEFINITIONS)):
        if ast.get_docstring(node):
            node.body[0].value.value += f" {words}"
        else:
            node.body.insert(0, ast.Expr(ast.Constant(words)))
    return alone(unparse(tree))


def without_spaces(text):
    """The case with no blank line, and no space that Python can do without."""
    return alone(_respaced(text, indent=" ", gap="", after_bracket=""))


def spread_out(text):
    """The case with tabs, spaces around every dot and bracket, and a new line after each opening bracket."""
    return alone(_respaced(text, indent="\t", gap=" ", after_bracket="\n"))


def _respaced(text, indent, gap, after_bracket):
    """The tokens of `text`, written with other white space."""
    lines, line, depth = [], "", 0
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type in (tokenize.INDENT, tokenize.DEDENT):
            depth += 1 if token.type == tokenize.INDENT else -1
        elif token.type == tokenize.NEWLINE:
            lines.append(indent * depth + line.lstrip())
            line = ""
        elif token.string == MARKER.strip():
            line += MARKER
        elif token.type not in (tokenize.NL, tokenize.COMMENT, tokenize.ENDMARKER):
            would_merge = _is_word(line[-1:]) and _is_word(token.string[:1])
            # From Python 3.12 an f-string is many tokens, and a space between them would be part of the string.
            is_in_string = line.count('"') % 2 == 1
            if is_in_string:
                line += token.string
            else:
                line += (" " if would_merge else gap) + token.string
                line += after_bracket if token.string in ("(", "[") else ""
    return "\n".join(lines) + "\n"


def _is_word(character):
    return character.isalnum() or character == "_"


def with_import(text, line):
    """The case with one more import, which nothing uses."""
    return alone(f"{line}\n{text}")


def in_reverse_order(text):
    """The case with its imports reversed, and also its functions, classes, constants and methods."""
    tree = parse(text)
    for owner in nodes(tree, ast.ClassDef):
        methods = [node for node in owner.body if isinstance(node, ast.FunctionDef)]
        owner.body = [node for node in owner.body if node not in methods] + methods[::-1]
    imports = [node for node in tree.body if isinstance(node, IMPORTS)]
    others = [node for node in tree.body if node not in imports]
    # A default is computed when its function is defined, so what it reads must stay above.
    in_defaults = {name.id for each in nodes(tree, ast.arguments) for name in nodes(each, ast.Name)}
    needed = [node for node in others if getattr(node, "name", None) in in_defaults]
    tree.body = imports[::-1] + needed + [node for node in reversed(others) if node not in needed]
    return alone(unparse(tree))
