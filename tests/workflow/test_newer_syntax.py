"""Syntax that is newer than the running Python costs nothing around it."""

from pathlib import Path

import pytest

from numlint.engine.file_check import analyse
from numlint.model.finding import Options

from .support import SIGMOID

IMPORT = "from torch import log as ln, sigmoid as squash"
LOSS = "def loss(logits):\n    return -ln(squash(logits)).mean()\n"


@pytest.mark.parametrize("new", ["type Pair = int", 'name = f"{"a"}"', 'text = t"{x}"', "flat = [*a for a in b]"])
@pytest.mark.parametrize(
    "layout",
    [
        "if ready:\n    {new}\n    {imports}",
        "if a:\n    pass\nelif b:\n    {new}\nelse:\n    if c: {new}; {imports}",
        "try:\n    {imports}\nexcept ImportError:\n    {new}",
        "try:\n    {new}\nexcept A, B:\n    pass\nfinally:\n    {imports}",
        "with open(f'{{'a'}}') as file, other:\n\t{new}\n\ttext = '''\nflush left'''\n\t{imports}",
        "for a, b in pairs:\n    while a:\n        {new}\n        {imports}",
        "{new}; {imports}",
        "{imports}\n@wraps(f'{{'a'}}')\nclass Box[T](Base[T]):\n    '''Text.'''\n    async def get[U](self): {new}",
    ],
)
def test_imports_beside_new_syntax_are_kept(layout, new):
    text = f"{layout.format(new=new, imports=IMPORT)}\n{LOSS}"
    [finding] = analyse(text, Path("loss.py"), Options()).findings
    assert (finding.rule, finding.span.line) == (SIGMOID, text.count("\n"))
