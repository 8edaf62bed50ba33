"""The pieces of code that programs are made from, read from the text files in parts/.

In a file, `== name [tags]` starts a part and `-- section` starts one of its sections. The first has no heading, and
holds statements for the function's body. These sections mean the same in every file:

    helpers      definitions, which may be moved to a sibling module
    top          definitions that stay in the file
    constructor  parameters of `__init__`
    init         statements for `__init__`
    methods      other methods

A `tame` part guards nothing and is not exotic. A `common` or `fixable` one is drawn more often.
The first part in a file is the simplest.
"""

import re
from functools import cache
from pathlib import Path
from string import Template
from typing import NamedTuple

_FOLDER = Path(__file__).parent / "parts"


class Part(NamedTuple):
    name: str
    tags: frozenset[str]
    sections: dict[str, str]

    def get(self, section="body"):
        """A section's text, which is empty if the part has no such section."""
        return self.sections.get(section, "")

    def filled(self, **placeholders):
        """This part with the given `$placeholders` replaced in every section."""
        sections = {name: Template(text).safe_substitute(placeholders) for name, text in self.sections.items()}
        return self._replace(sections=sections)


@cache
def parts(table):
    """The parts in one file, by name."""
    found = {}
    for entry in re.split(r"(?m)^== ", (_FOLDER / f"{table}.txt").read_text(encoding="utf-8"))[1:]:
        heading, _, text = entry.partition("\n")
        name, _, tags = heading.partition(" [")
        pieces = ["body", *re.split(r"(?m)^-- (.*)\n", text)]
        sections = {section: code.strip("\n") for section, code in zip(pieces[::2], pieces[1::2], strict=True)}
        found[name] = Part(name, frozenset(tags.rstrip("]").split()), sections)
    return found
