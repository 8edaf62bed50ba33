"""Files as people really save them, and files that cannot be checked."""

import os

from numlint.model.problems import MOST_SOURCE_BYTES

from .support import COUNT, MASKED_MEAN, needs_linux, notebook

ACCENTED = "# résumé\n" + MASKED_MEAN.replace("return ", "é = 'ü'; return ")


def test_encodings_and_line_ends_give_the_same_position(project):
    saved = {
        "plain": ACCENTED,
        "bom": f"\ufeff{ACCENTED}",
        "crlf": ACCENTED.replace("\n", "\r\n"),
        "cr": ACCENTED.replace("\n", "\r"),
        "latin1": ACCENTED.replace("résumé", "coding: latin-1").encode("latin-1"),
        "form feed": ACCENTED.replace("\n\n", "\n\f\n", 1).replace("résumé", "a\u2028b"),
        "unended": ACCENTED.rstrip(),
        "损失": ACCENTED,
    }
    for name, content in saved.items():
        project.write(f"{name}.py", content)
    project.write("tabs.py", ACCENTED.replace("    ", "\t"))
    expected = {(f"{name}.py", 6, 21) for name in saved} | {("tabs.py", 6, 18)}
    assert set(project.found("path", "line", "column")) == expected


@needs_linux
def test_each_bad_file_is_one_finding_and_the_rest_are_checked(project):
    project.write("good.py", MASKED_MEAN)
    project.write("syntax.py", "import torch\n\nx = = 1\n")
    project.write("bytes.py", b"x = 1\n\ny = '\xff'\n")
    project.write("utf16.py", MASKED_MEAN.encode("utf-16"))
    project.write("codec.py", "# coding: rot13\n")
    project.write("nul.py", "x = 1\0\n")
    project.write("huge.py", "#" * (MOST_SOURCE_BYTES + 1))
    project.write("cut.ipynb", notebook(MASKED_MEAN)[:100])
    project.write("cells.ipynb", '{"cells": [{"cell_type": "code", "source": 3}]}')
    project.write("deep.ipynb", "[" * 1_000_000)
    os.mkfifo(project.root / "pipe.py")
    for link, target in {"loop.py": "loop.py", "circle": ".", "alias.py": "good.py"}.items():
        (project.root / link).symlink_to(target)
    findings = project.findings(".", "missing.py")
    unreadable = ["bytes.py", "utf16.py", "codec.py", "cut.ipynb", "cells.ipynb", "deep.ipynb", "pipe.py", "loop.py"]
    expected = dict.fromkeys([*unreadable, "missing.py"], "unreadable-file")
    expected |= {"good.py": COUNT, "syntax.py": "syntax-error", "nul.py": "syntax-error", "huge.py": "file-too-large"}
    assert [(finding["path"], finding["rule"]) for finding in findings] == sorted(expected.items())
    by_path = {finding["path"]: finding for finding in findings}
    assert by_path["syntax.py"]["line"] == 3
    assert "line 3" in by_path["bytes.py"]["message"]
    assert "13 findings in 13 files" in project.check(".", "missing.py").stdout


def test_generated_code_is_checked_and_absurd_nesting_is_refused(project):
    def chain(terms):
        return MASKED_MEAN.replace("    return", f"    values = {' + '.join(['values'] * terms)}\n    return")

    branches = "".join(f"    elif kind == {n}:\n        values = values + {n}\n" for n in range(400))
    ladder = MASKED_MEAN.replace("mask):\n", f"mask, kind):\n    if kind is None:\n        pass\n{branches}")
    project.write("chain.py", chain(500))
    project.write("ladder.py", ladder)
    project.write("absurd.py", chain(100_000))
    assert project.found("path", "rule") == [("absurd.py", "syntax-error"), ("chain.py", COUNT), ("ladder.py", COUNT)]
