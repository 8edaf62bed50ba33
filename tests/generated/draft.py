"""The code gathered so far for one program."""

import re
from collections import defaultdict
from textwrap import indent

from .catalogue import parts

_DEFINITIONS = ("helpers", "top", "constructor", "init", "methods", "parameters", "footer")
_MACROS = {"BAD": "bad", "GOOD": "good", "MEND": "mend", "IN_PLACE": "in place", "REFUSE": "refuse"}
_MACRO = re.compile(rf"\b({'|'.join(_MACROS)})\(([^()]*)\)")
_REST = re.compile(r"(?m)^( *)\$rest$")


class Draft:
    def __init__(self):
        self.steps = []  # pieces of the function's body, in order
        self.definitions = defaultdict(list)  # by the name of the section that they came from

    def define(self, section, text):
        if text and text not in self.definitions[section]:
            self.definitions[section].append(text)

    def define_all(self, part):
        """Take a part's definitions, and leave its body to the caller."""
        for section in _DEFINITIONS:
            self.define(section, part.get(section))

    def add(self, part):
        self.define_all(part)
        self.steps.append(part.get())

    def take_steps(self):
        """The steps as one block of code, which leaves the draft without any."""
        block, self.steps = nested(self.steps), []
        return block


def nested(steps):
    """One block of code, in which each step has those after it in place of its `$rest`, or else below it."""
    rest = ""
    for step in reversed([step for step in steps if step]):
        if place := _REST.search(step):
            rest = step[: place.start()] + indent(rest, place[1]) + step[place.end() :]
        else:
            rest = f"{step}\n{rest}".rstrip("\n")
    return rest


def with_danger(part, danger, strength, draw):
    """`part`, with its macros such as `BAD(t)` written out for one of the entries in dangers.txt."""
    entry = parts("dangers")[danger if strength == "effective" else f"{danger} weak"]
    drawn = {section: draw.choice(text.split("\n")) for section, text in entry.sections.items()}
    drawn.setdefault("good", f"not ({drawn['bad']})")
    drawn.setdefault("in place", f"$v.data = ({drawn['mend']}).data")
    drawn.setdefault("refuse", f"[0][int({drawn['bad']})]")

    def expand(macro):
        return drawn[_MACROS[macro[1]]].replace("$v", macro[2])

    return part._replace(sections={name: _MACRO.sub(expand, text) for name, text in part.sections.items()})
