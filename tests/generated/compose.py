"""Build a program from its choices: first the function's body, then (in layout.py) the files around it."""

import ast
import random
import re
from dataclasses import replace

from .catalogue import parts
from .choices import TABLES, choose
from .draft import Draft, nested, with_danger
from .inputs import ROLES, is_real
from .layout import Function, lay_out
from .spelling import Speller, operand, sites

_WALK_STARTS = ("other.sigmoid()", "other.clamp(0, 2)", "other.tanh()", "other.softmax(-1)", "(other > 0).float()")
_WALK_STEPS = ("side - 0.75", "side * 2", "-side", "1 - side", "side * side", "side / 4", "side + side.mean()")
_WALK_STEPS += ("side.abs() + 1", "side.cumsum(-1)", "side.clamp(min=0.25)", "side.half().float()", "side.floor()")


def generate(seed, index, **overrides):
    """The program for a seed and an index. `overrides` replaces some of its choices, and leaves the rest alone."""
    name, choices = f"{seed}/{index}", choose(seed, index) | overrides
    return replace(_Composer(name, choices).program(), choices=choices, name=name)


def names_in(code):
    """The variables that a block of code mentions, in order of appearance."""
    found = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)]
    return list(dict.fromkeys(node.id for node in sorted(found, key=lambda node: (node.lineno, node.col_offset))))


class _Composer:
    def __init__(self, name, choices):
        self.name, self.choices, self.draft = name, choices, Draft()
        self.formula = self.part("hazard").get()
        self.inputs = [name for name in names_in(self.formula) if name in ROLES and ROLES[name].is_tensor]
        # The subject is the input that a caller would check.
        marked = [(danger, value.id) for danger, value in sites(self.formula) if getattr(value, "id", "") in ROLES]
        self.danger, self.subject = marked[0] if marked else ("LARGE", self.inputs[0])
        self.values = {}  # what is written in place of an input's name
        self.annotations = {}
        self.locals = set()  # inputs that are computed, and so are not parameters
        self.around = "$out"

    def part(self, dimension):
        return parts(TABLES[dimension])[self.choices[dimension]]

    def draw(self, purpose):
        """A source of randomness for one purpose, so that changing one choice leaves the rest of the program alone."""
        return random.Random(f"{self.name}/{purpose}")

    def guarding(self, part, danger):
        return with_danger(part, danger, self.choices["strength"], self.draw("danger"))

    def program(self):
        self.draft.steps.append(self.part("imports").get())
        terms = self.add_walk()
        self.add_source()
        terms += self.add_second_hazard()
        opening = self.draft.take_steps()
        body = nested([opening, self.hazard_and_consumer(terms)])
        parameters = [name for name in names_in(body) if name in ROLES and name not in {*self.locals, "act"}]
        caller = self.guarding(self.part("caller").filled(subject=self.subject), self.danger)
        if self.subject not in parameters and "$subject" in self.part("caller").get():
            caller = parts("callers")["passes it on"]
        function = Function(body, parameters, self.annotations, self.subject if "batch" in parameters else "")
        return lay_out(function, self.draft, self.choices, caller)

    def add_walk(self):
        """Returns the terms that the walk adds to the result."""
        walk, draw = self.part("walk"), self.draw("walk")
        if not walk.get():
            return []
        self.draft.define_all(walk)
        self.draft.steps.append(f"side = {draw.choice(_WALK_STARTS)}")
        self.draft.steps.append(re.sub("STEP", lambda _: f"side = {draw.choice(_WALK_STEPS)}", walk.get()))
        return ["side.mean()"]

    def add_source(self):
        source = self.part("source")
        if "packed" in source.tags:
            self.draft.add(self.guarding(source.filled(subject=self.subject), self.danger))
            self.values[self.subject], self.annotations["batch"] = f"batch.{self.subject}", "Batch"
            return
        reals = [name for name in self.inputs if ROLES[name] == ROLES["raw"]]
        for name in reals if "each" in source.tags else reals[:1]:
            part = source.filled(v=name)
            self.draft.add(part)
            if part.get("value"):
                self.values[name] = part.get("value")
            elif "replaces" in part.tags:
                self.locals.add(name)
            if part.get("annotation"):
                self.annotations[name] = part.get("annotation")
        if source.get("annotation"):
            self.annotations |= {name: "torch.Tensor" for name in self.inputs if name not in reals}

    def add_second_hazard(self):
        """Returns the terms that the second hazard adds to the result."""
        if self.choices["second"] == "none":
            return []
        speller = Speller(self.draft, self.draw("second"), "mixed", "one expression", stem="aside")
        term = operand(speller.spell(parts("hazards")[self.choices["second"]].get())) + ".mean()"
        if self.choices["joined"] == "same line":
            return [term]
        self.draft.steps.append(f"extra = {term}")
        fed = next((name for name in self.inputs if is_real(name) and name not in self.values), None)
        if self.choices["joined"] == "feeding" and fed:
            self.draft.steps.append(f"{fed} = {fed} * extra")
            return []
        return ["extra"]

    def guard(self, danger, name):
        """Add the guard for the variable `name`. Returns the expression that the hazard goes on with."""
        route = self.part("route").filled(v=name)
        guard = self.guarding(self.part("guard").filled(v=route.get("handle") or name), danger)
        self.draft.add(route)
        self.draft.add(guard)
        self.around = guard.get("around") or self.around
        return route.get("value") or name

    def hazard(self, terms):
        """Add the hazard's statements. Returns its last expression, to which `terms` will be added."""
        self.draft.define_all(self.part("hazard"))
        dangers = [danger for danger, _ in sites(self.formula)] if self.choices["guard"] != "none" else []
        guarded = dangers[0 if self.choices["site"] == "innermost" else -1] if dangers else None
        between = self.part("between")
        split = "every step" if between.get() and self.choices["split"] == "one expression" else self.choices["split"]
        speller = Speller(
            self.draft,
            self.draw("spelling"),
            self.choices["spelling"],
            split,
            values=self.values,
            guarded=guarded,
            guard=self.guard,
        )
        last = self.around.replace("$out", operand(speller.spell(self.formula)))
        self.add_between(between, speller.names, " + ".join([last, *terms]))
        return ast.parse(last, mode="eval").body

    def add_between(self, between, steps, last):
        """Put `between` after a step that is drawn at random, if there is one that it can follow."""
        first = next((name for name in self.inputs if name not in self.values and is_real(name)), None)
        lines = self.draft.steps
        places = [(at, name) for at, line in enumerate(lines) for name in steps if re.match(rf"{name}\b[:, ]", line)]
        if not places or (first is None and "$input" in between.get()):
            return
        at, step = self.draw("between").choice(places)
        is_repeated = bool(re.search(r"(?m)^(for|while) ", self.part("context").get()))
        is_read_again = is_repeated or re.search(rf"\b{first}\b", "\n".join([*lines, last][at + 1 :]))
        if "deletes" in between.tags and is_read_again:
            return
        between = between.filled(input=first, last=step)
        self.draft.define_all(between)
        lines.insert(at + 1, between.get())

    def hazard_and_consumer(self, terms):
        """The code from the hazard's first step to the end of the function."""
        last = self.hazard(terms)
        if terms:
            last = ast.parse(" + ".join([operand(last), *terms]), mode="eval").body
        context, consumer = self.part("context"), self.part("consumer")
        self.draft.define_all(context)
        self.draft.define_all(consumer)
        is_wrapped = self.choices["split"] == "wrapped lines"
        text = f"(\n    {ast.unparse(last)}  # the last step\n)" if is_wrapped else ast.unparse(last)
        can_inline = not context.get() and consumer.get().count("$out") == 1 and "$out =" not in consumer.get()
        if can_inline and self.draw("inline").random() < 0.5:
            is_bare = is_wrapped or consumer.get().endswith(" $out")
            self.draft.steps.append(consumer.filled(out=text if is_bare else operand(last)).get())
            return self.draft.take_steps()
        self.draft.steps.append(f"out = {text}")
        return f"{nested([context.get(), self.draft.take_steps()])}\n{consumer.filled(out='out').get()}"
