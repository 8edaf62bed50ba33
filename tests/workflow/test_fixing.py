"""--fix, --unsafe-fixes and --diff."""

import json
import os
import stat
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numlint.documents.notebook import Notebook
from numlint.documents.script import Script
from numlint.model.finding import Edit, Finding, Fix, Span
from numlint.runner.fixing import independent_edits

from .support import LOG_SIGMOID, MASKED_MEAN, ROOT_AT_ZERO, needs_git, needs_linux, notebook, with_sigmoid_fixed

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def test_a_fix_changes_no_other_byte_and_only_once(project):
    commented = f"# coding: {{}}\n{LOG_SIGMOID}\n\f\ntry :\n\tname = 'é'  # é\nexcept KeyError :\n\tpass"

    def saved(text):
        utf8 = text.format("utf-8")
        return {
            "bom.py": utf8.replace("\n", "\r\n").encode("utf-8-sig"),
            "latin.py": text.format("latin-1").replace("\n", "\r").encode("latin-1"),
            "mixed.py": utf8.replace("\n", "\r\n", 3).encode(),
            "nb.ipynb": notebook("%ls", utf8).encode(),
            "compact.ipynb": notebook(utf8, indent=None, ensure_ascii=True).encode(),
        }

    paths = [project.write(name, content) for name, content in saved(commented).items()]
    done = project.check("--fix")
    assert (done.returncode, done.stdout) == (0, "Fixed 5 findings. No findings in 5 files.\n")
    assert {path.name: path.read_bytes() for path in paths} == saved(with_sigmoid_fixed(commented))
    stamps = [path.stat().st_mtime_ns for path in paths]
    assert project.check("--fix", "--exit-non-zero-on-fix").returncode == 0
    assert [path.stat().st_mtime_ns for path in paths] == stamps


def test_an_unsafe_fix_needs_its_flag_and_a_passed_test(project):
    project.write("loss.py", ROOT_AT_ZERO)
    assert project.check("--fix", "--unsafe-fixes").returncode == 1
    assert "1 with --fix --unsafe-fixes" in project.check("--fix", confirm=True).stdout
    assert project.read("loss.py") == ROOT_AT_ZERO
    done = project.check("--fix", "--unsafe-fixes", "--exit-non-zero-on-fix", confirm=True)
    assert (done.returncode, done.stdout) == (1, "Fixed 1 finding. No findings in 1 file.\n")


def test_fixes_on_one_line_take_several_rounds(project):
    twice = LOG_SIGMOID.replace("):", ", other: torch.FloatTensor):")
    project.write("loss.py", twice.replace(".mean()", " - torch.log(other.sigmoid())"))
    assert project.check("--fix").stdout.startswith("Fixed 2 findings.")
    assert project.read("loss.py").endswith("-F.logsigmoid(logits) - F.logsigmoid(other)\n")


def test_two_fixes_that_add_the_same_import_add_it_once():
    added = Edit(Span(2, 1, 2, 1), "import torch.nn.functional as F\n")

    def finding(line):
        span = Span(line, 5, line, 9)
        return Finding("rule", "a.py", span, "", fixes=(Fix("", (added, Edit(span, "x")), equivalent=True),))

    edits, fixes = independent_edits([finding(5), finding(5), finding(8)])
    assert (fixes, [edit.span.line for edit in edits]) == (2, [2, 5, 8])


def test_suppressed_and_accepted_findings_are_not_fixed(project):
    project.write("accepted.py", LOG_SIGMOID)
    project.check("--update-baseline")
    project.write("ignored.py", f"# numlint: ignore-file\n{LOG_SIGMOID}")
    project.check("--fix")
    assert "logsigmoid" not in project.read("accepted.py") + project.read("ignored.py")


@needs_git
def test_diff_writes_nothing_and_can_be_applied(project):
    original = LOG_SIGMOID.replace("\n", "\r\n").rstrip()
    project.write("src/loss.py", original)
    done = project.check("--diff")
    assert (done.returncode, project.read("src/loss.py")) == (1, original)
    assert project.run("git", "apply", "-p0", stdin=done.stdout).returncode == 0
    assert project.read("src/loss.py") == with_sigmoid_fixed(original)
    project.write("unfixable.py", ROOT_AT_ZERO)
    assert project.check("--diff").returncode == 0


def test_fixing_stdin_prints_only_the_source(project):
    project.write("loss.py", MASKED_MEAN)
    done = project.check("--fix", "--stdin-filename", "loss.py", stdin=LOG_SIGMOID)
    assert (done.stdout, "Fixed 1" in done.stderr) == (with_sigmoid_fixed(LOG_SIGMOID), True)
    assert project.read("loss.py") == MASKED_MEAN
    assert project.check("--fix", "-", stdin="def (\n").stdout == "def (\n"
    assert project.check("--fix", "--force-exclude", "--stdin-filename", "venv/a.py", stdin="x\n").stdout == "x\n"


@needs_linux
def test_a_fix_follows_links_and_keeps_the_mode(project):
    target = project.write("real/loss.py", LOG_SIGMOID)
    target.chmod(0o750)
    link = project.root / "link.py"
    link.symlink_to(target)
    project.check("--fix", "link.py")
    assert (link.is_symlink(), stat.S_IMODE(target.stat().st_mode)) == (True, 0o750)
    assert target.read_text() == with_sigmoid_fixed(LOG_SIGMOID)
    assert [path.name for path in target.parent.iterdir()] == ["loss.py"]


@needs_linux
@pytest.mark.parametrize("links", [[], ["twin.py"]])
def test_a_fix_keeps_hard_links_and_the_owner(project, links):
    path = project.write("loss.py", LOG_SIGMOID)
    path.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    for name in links:
        os.link(path, project.root / name)
    before = path.stat()
    done = project.check("--fix")
    assert (done.returncode, done.stderr) == (0, "")
    for after in (path, *(project.root / name for name in links)):
        assert after.read_text() == with_sigmoid_fixed(LOG_SIGMOID)
        for field in ("st_nlink", "st_mode", "st_uid", "st_gid"):
            assert getattr(after.stat(), field) == getattr(before, field)


KILLED_AT_A_STEP = """
import itertools
from numlint.documents.saving import save
steps = itertools.count()
def watch(frame, event, _):
    if frame.f_code.co_filename == save.__code__.co_filename and next(steps) == last:
        os.kill(os.getpid(), signal.SIGKILL)
    return watch
for last in itertools.count():
    open("loss.py", "w").write(old)
    if not (child := os.fork()):
        sys.settrace(watch)
        save("loss.py", new.encode())
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    print((os.listdir(), open("loss.py").read().rstrip()))
    if not status:
        break
"""


@needs_linux
@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize(("old", "new"), [("short", "a longer text"), ("a longer text", "short")])
def test_a_kill_at_any_step_leaves_the_old_text_or_the_new_and_no_other_file(project, tmp_path, is_linked, old, new):
    path = project.write("loss.py", old)
    if is_linked:
        os.link(path, tmp_path / "twin.py")
    program = f"import os, signal, sys\nold, new = {old!r}, {new!r}\n{KILLED_AT_A_STEP}"
    seen = project.run(sys.executable, "-c", program, env={"TMPDIR": str(tmp_path)}).stdout.splitlines()
    assert set(seen) == {str((["loss.py"], text)) for text in (old, new)}


@needs_linux
def test_a_file_that_cannot_grow_is_left_as_it_was(project):
    path = project.write("loss.py", "old")
    program = (
        "import resource; from numlint.documents.saving import _overwrite\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5, 5))\n"
        "try: _overwrite('loss.py', b'new and longer')\nexcept OSError: print('refused')"
    )
    assert (project.run(sys.executable, "-B", "-c", program).stdout, path.read_text()) == ("refused\n", "old")


def patching_analysis(body):
    """`body` may act on `result`, the real analysis of `text`."""
    return (
        "import dataclasses, numlint.engine.file_check as engine\n"
        "from numlint.model.finding import *\nreal = engine.analyse\n"
        f"def analyse(text, path, *rest):\n result = real(text, path, *rest)\n {body}\n return result\n"
        "engine.analyse = analyse"
    )


@needs_linux
def test_a_file_saved_during_the_check_is_left_alone(project):
    project.write("loss.py", LOG_SIGMOID)
    done = project.run(*project.sabotaged(patching_analysis("path.write_text('saved')"), "--fix", "--no-confirm"))
    assert (done.returncode, project.read("loss.py")) == (1, "saved")
    assert "changed during the check" in done.stderr


@needs_linux
def test_a_fix_that_breaks_the_file_or_never_settles_is_not_written(project):
    project.configure('ignore = ["syntax-error"]')
    project.write("loss.py", LOG_SIGMOID)
    for inserted, complaint in (("(", "would break it"), ("#\n", "do not settle")):
        fix = f"Fix('', (Edit(Span(1, 1, 1, 1), {inserted!r}),), True)"
        body = f"result = Analysis(tuple(dataclasses.replace(f, fixes=({fix},)) for f in result.findings))"
        done = project.run(*project.sabotaged(patching_analysis(body), "--fix", "--no-confirm", "--no-cache"))
        assert (done.returncode, complaint in done.stderr, project.read("loss.py")) == (2, True, LOG_SIGMOID)


words = st.text(alphabet='aé😀 \t\f\u2028"\\', max_size=5)


@seeded
@given(st.lists(st.tuples(words, st.sampled_from(["\n", "\r\n", "\r"]))), words, words, st.booleans())
def test_an_edit_to_a_script_touches_only_its_span(lines, left, right, has_bom):
    before = "\ufeff" * has_bom + "".join(f"{line}.{end}" for line, end in lines) + left
    span = Span(len(lines) + 1, len(left) + 1, len(lines) + 1, len(left) + 4)
    patched = Script(f"{before}old{right}\r\nlast".encode()).patched([Edit(span, "né\nw")])
    assert patched == f"{before}né\r\nw{right}\r\nlast".encode()


@seeded
@given(st.lists(words, max_size=3), words, st.sampled_from([None, 1, 4, "\t"]), st.booleans(), st.booleans())
def test_an_edit_to_a_notebook_is_saved_as_its_writer_would_have(others, left, indent, escapes, as_string):
    def saved(word):
        document = json.loads(notebook(*others, "", "z = 1"))
        lines = ["x = 1\n", f"#{left}{word}"]
        document["cells"][-2]["source"] = "".join(lines) if as_string else lines
        return json.dumps(document, indent=indent, ensure_ascii=escapes).encode()

    source = Notebook(saved("old"))
    line = source.listing.cells[-2].line + 1
    assert source.patched([Edit(Span(line, len(left) + 2, line, len(left) + 5), "né")]) == saved("né")
