"""What lowering makes of each construct, as a printed graph."""

from pathlib import Path

import pytest

from numlint.engine.file_check import FileCheck
from numlint.ir.kinds import Not, Sink
from numlint.ir.printer import printed
from numlint.ir.verifier import faults
from numlint.model.finding import Options

from ..programs import PRELUDE, PROGRAMS, sections
from ..support import NOWHERE

LOWERINGS = dict(sections(Path(__file__).with_name("lowering.txt")))


def graphs_of(text):
    check = FileCheck(text, NOWHERE, Options())
    return [check.lower(block) for block in check.file.outline.functions]


@pytest.mark.parametrize("title", LOWERINGS)
def test_the_last_function_is_lowered_as_shown(title):
    code, _, expected = LOWERINGS[title].partition("---\n")
    assert printed(graphs_of(PRELUDE + code)[-1]) == expected.strip()


def test_every_graph_is_well_formed():
    assert [fault for program in PROGRAMS for graph in graphs_of(program.text) for fault in faults(graph)] == []


def test_the_verifier_sees_a_wrong_operand_count_and_a_cycle():
    [graph] = graphs_of("def f(x):\n    return not x\n")
    negation = next(node for node in graph.nodes if isinstance(node, Not))
    negation.raw.append(next(node for node in graph.nodes if isinstance(node, Sink)))
    wrong_count, cycle = faults(graph)
    assert "is a Not with 2 operands" in wrong_count
    assert "computed from one another" in cycle
