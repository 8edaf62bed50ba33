"""Short programs, each with its findings marked by `# expect: rule`. Any other finding is a failure."""

import re
from pathlib import Path
from typing import NamedTuple

PRELUDE = "import math\n\nimport numpy as np\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n\n"


class Program(NamedTuple):
    title: str
    text: str
    expected: list


def sections(file):
    """The title and the body of each `### title` in a file."""
    return re.findall(r"^### (.*)\n((?:(?!### ).*\n)*)", file.read_text(), re.MULTILINE)


def _programs():
    for file in sorted(Path(__file__).parent.glob("*.txt")):
        for title, body in sections(file):
            lines = (PRELUDE + body).split("\n")
            marks = [(number, line.partition("# expect: ")[2]) for number, line in enumerate(lines, 1)]
            text = re.sub(r"  # expect: .*", "", "\n".join(lines))
            yield Program(f"{file.stem}: {title}", text, [mark for mark in marks if mark[1]])


PROGRAMS = list(_programs())
