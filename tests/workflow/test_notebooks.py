"""Notebooks: all that IPython accepts, broken cells, written files, fixes beside magics, and places in the JSON."""

import ast
import json
import random
import re
import textwrap

import pytest
from IPython.core.inputtransformer2 import TransformerManager

from numlint.documents.magics import without_magics
from numlint.documents.notebook import Notebook
from numlint.model.finding import Edit, Span

from .support import COUNT, LOG_SIGMOID, MASKED_MEAN, SIGMOID, notebook, with_sigmoid_fixed

# Each statement of Python calls `keep`, by which it is told from what a magic turns into.
PYTHON = (
    *("keep(1)", "x = keep(a %b)  # why?", "keep(a\n  % b\n  != c)", "x = keep(1) \\\n  % 2", "await keep(2)"),
    *('keep("""\n%d = !\n!?\n""")', "keep('= !', '?')", "time //= keep(3)", "ls if a else keep(4)", "# 100%", ""),
    *("run = keep(5)", "keep(f'{x=!r}')", "if x: keep(6)", "keep(7);", "def f(a=keep(8)): ..."),
)
MAGICS = (
    *("!ls", "!!ls -l", "!echo it's", "!echo {x} $y \\\n  more", "%matplotlib inline", "%timeit -n 1 f(x)", "%"),
    *("d['a'] = !ls", "files: list = !ls", "a, b = %sx ls", "x = % pwd", "d['='].e=!ls", "x = \\\n  !ls"),
    *("x[0]?", "torch.log??", "?torch", "*int*?", "%time?", "%%time?", "x = y?", "?", "%time for i in x: f(i)"),
    *("/print 1", ",print a b", ";print a b", "if x: y = !ls", "%time x = 1", "d[\n 1] = !ls", "%env A=%B", "%cd 'a"),
    *("x = %time 1", "x = %time !ls"),
)


def random_cell(chance):
    def block(depth):
        statements = []
        for _ in range(chance.randint(1, 3)):
            if depth < 2 and chance.random() < 0.25:
                header = chance.choice(["if x:", "for i in x:", "def f(x):"])
                statements.append(f"{header}\n{textwrap.indent(block(depth + 1), '    ')}")
            else:
                statements.append(chance.choice(chance.choice([PYTHON, MAGICS])))
        return "\n".join(statements)

    first, others = chance.choice([("", "")] * 4 + [("  ", "  "), ("\t", "\t"), (">>> ", "... "), (" >>> ", " >>> ")])
    if chance.random() < 0.1:
        first, others = "In [1]: ", "   ...: "
    return chance.choice(["", "", "\n"]) + first + block(0).replace("\n", f"\n{others}")


def kept(python):
    """Each call of `keep`, with the kinds of statement around it."""

    def calls(node, around):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "keep":
            yield around, ast.unparse(node)
        for child in ast.iter_child_nodes(node):
            yield from calls(child, (*around, type(node).__name__))

    return list(calls(ast.parse(python), ()))


@pytest.mark.filterwarnings("ignore")
def test_every_cell_that_ipython_accepts_gives_the_same_python():
    chance, accepted = random.Random(0), 0
    for cell in [*PYTHON, *MAGICS, *(random_cell(chance) for _ in range(1500))]:
        try:
            expected = kept(TransformerManager().transform_cell(cell))
        except SyntaxError:
            continue
        accepted += 1
        for header in ("", "%%time\n"):
            source = Notebook(notebook(header + cell).encode())
            [module] = source.modules
            assert kept(module.text) == expected, cell
            assert module.text.count("\n") == (header + cell).count("\n") + 1, cell
    assert accepted > 1000


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("files = !ls\n", "files = get_ipython()\n"),
        ("if x:\n    !cp $a {b.c[d]} e\n", "if x:\n    get_ipython(a, b, d)\n"),
        ("%timeit f(p.sum()) if q else 1e3\n", "get_ipython(f, p, q)\n"),
        ("%time x = f(x)\ny = %time g(x)\n", "pass; x = f(x)\ny =       g(x)\n"),
        ("!echo it's \\\n  long (\nx = 1\n", "\n\nx = 1\n"),
        ("torch.log?\npip install -q torch\ncd ..\nls *.py\n%load_ext autoreload\n", "\n\n\n\n\n"),
    ],
)
def test_a_magic_is_replaced_by_the_names_that_it_may_use(cell, python):
    assert without_magics(cell) == python


def test_findings_name_the_cell_and_the_line_and_column_as_typed(project):
    cells = [
        ("markdown", "# Title\n1 / mask.sum()"),
        "%matplotlib inline\n!pip install torch\nimport torch",
        "%%bash\nfor f in *; do echo $f; done",
        "%%time\ndef masked_mean(values, mask):\n    !ls\n    return (values * mask).sum() / mask.sum()",
        "  x = 1\n  y = 2",
        textwrap.indent(MASKED_MEAN.replace("masked", "indented"), "  "),
        ">>> def pasted(values, mask):\n...     return values / mask.sum()",
    ]
    project.write("nb.ipynb", "\ufeff" + notebook(*cells).replace("\n", "\r\n"))
    in_r = json.loads(notebook("f <- function(x) { x }")) | {"metadata": {"kernelspec": {"language": "R"}}}
    project.write("r.ipynb", json.dumps(in_r))
    assert project.found("cell", "line", "column") == [(4, 4, 12), (6, 5, 14), (7, 2, 16)]
    assert "--> nb.ipynb:cell 6:5:14\n" in project.check().stdout


def test_a_broken_cell_costs_only_itself_and_a_written_file_is_a_module_of_its_own(project):
    start, end = LOG_SIGMOID.split("    return")
    cells = [
        "y = 2\nz = = 3",
        "text = '''",
        MASKED_MEAN,
        "'''\nf(",
        f"%%writefile loss.py\n{start}",
        f"%%writefile -a loss.py\n    return{end}",
        "%%writefile notes.txt\nnot Python at all",
        "%%writefile old.py\nprint 'x'",
        "%%python\nimport numpy as torch",
    ]
    project.write("nb.IPYNB", notebook(*cells))
    findings = project.findings(confirm=True)
    hazards = [(f["cell"], f["line"], f["rule"], f["verdict"]) for f in findings if f["rule"] != "syntax-error"]
    assert hazards == [(3, 5, COUNT, "confirmed"), (6, 2, SIGMOID, "confirmed")]
    errors = [finding for finding in findings if finding["rule"] == "syntax-error"]
    assert [(error["cell"], error["line"]) for error in errors] == [(1, 2), (2, 1), (4, 1), (8, 2)]
    assert all(f"cell {error['cell']} was not checked" in error["message"] for error in errors)


def test_fixes_reach_pasted_cells_and_written_files_beside_a_broken_cell(project):
    def cells(source):
        return "f(", textwrap.indent(source, "  "), f"%%writefile loss.py\n{source}"

    project.write("nb.ipynb", notebook(*cells(LOG_SIGMOID)))
    assert "Fixed 1 finding." in project.check("--fix").stdout
    # The notebook can import the file that it writes, and rely on the result there.
    assert "Fixed 1 finding." in project.check("--fix", "--unsafe-fixes", confirm=True).stdout
    assert project.read("nb.ipynb") == notebook(*cells(with_sigmoid_fixed(LOG_SIGMOID)))


@pytest.mark.parametrize("magic", ["%timeit p.sum()", "!echo {p}", "p?"])
def test_a_fix_keeps_a_variable_that_a_magic_reads(project, magic):
    kept_lines = f"def f(x: torch.FloatTensor):\n    p = torch.sigmoid(x)\n    {magic}\n"
    imports = "import torch\nimport torch.nn.functional as F"
    project.write("nb.ipynb", notebook(imports, f"{kept_lines}    return -torch.log(p).mean()"))
    assert project.found("rule") == [SIGMOID]
    project.check("--fix")
    assert "".join(json.loads(project.read("nb.ipynb"))["cells"][1]["source"]).startswith(kept_lines)


def test_no_fix_is_offered_on_the_line_of_a_magic(project):
    project.write("nb.ipynb", notebook(LOG_SIGMOID.replace("return ", "%time loss = ") + "    return loss"))
    assert project.found("rule", "line", "fix") == [(SIGMOID, 6, None)]


def test_an_added_import_stays_in_its_module_and_cell_and_below_a_magic():
    def saved(a="", b="", c="", d=""):
        return notebook("pip install torch", f"{a}import torch{b}", f"%%time\n{c}x = 1", f"%%writefile a.py\n{d}y = 1")

    source = Notebook(saved().encode())
    own, written = source.modules

    def added(name, line, module):
        return source.placed((Edit(Span(line, 1, line, 1), f"import {name}\n"),), module)

    edits = added("a", 1, own) + added("b", 4, own) + added("c", 5, own) + added("d", 1, written)
    assert source.patched(edits).decode() == saved("import a\n", "\nimport b", "import c\n", "import d\n")
    assert source.placed((Edit(Span(3, 1, 6, 1), ""),), own) is None


@pytest.mark.parametrize("layout", [{}, {"indent": None, "ensure_ascii": True}])
def test_ci_reports_point_at_the_code_in_the_json(project, layout):
    cell = textwrap.indent(MASKED_MEAN.replace("return ", '_ = "é😀\\t"; return '), " ")
    saved = project.write("nb.ipynb", notebook(("markdown", "# Title"), cell, cell, **layout)).read_text("utf-8")
    code = "(values * mask).sum() / mask.sum()"
    rows = enumerate(saved.split("\n"), 1)
    places = [(row, found.start() + 1) for row, text in rows for found in re.finditer(re.escape(code), text)]
    assert len(places) == 2

    def report(name):
        return project.check("--output-format", name).stdout

    results = json.loads(report("sarif"))["runs"][0]["results"]
    regions = [tuple(result["locations"][0]["physicalLocation"]["region"].values()) for result in results]
    assert regions == [(row, column, row, column + len(code)) for row, column in places]
    assert [issue["location"]["lines"]["begin"] for issue in json.loads(report("gitlab"))] == [row for row, _ in places]
    assert re.findall(r",line=(\d+)", report("github")) == [str(row) for row, _ in places]
