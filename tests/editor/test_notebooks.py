"""Notebook files: in a real kernel, and under `typedtensor check`."""

import nbformat
import psutil
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from support.editor import has_ended
from support.examples import EXAMPLES

from typedtensor._cli.main import main

START = "import typedtensor as tt\nfrom typedtensor import nn"


def test_the_example_runs_and_its_engine_ends_with_the_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_PLATFORM_DIRS", "1")
    notebook = nbformat.read(EXAMPLES / "checked_cells.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    saved = [cell.outputs for cell in cells]
    client = NotebookClient(notebook, timeout=120, shutdown_kernel="immediate")
    with client.setup_kernel(cwd=tmp_path):
        for index, cell in enumerate(notebook.cells):
            client.execute_cell(cell, index)
        [engine] = psutil.Process(client.km.provisioner.pid).children()
    assert has_ended(engine)

    for cell, outputs in zip(cells, saved, strict=True):
        assert [x.output_type for x in cell.outputs] == [x.output_type for x in outputs]
        if cell.source.startswith("%%shapes") or cell.metadata.get("tags"):
            assert cell.outputs == outputs
    [refusal] = [x for cell in cells for x in cell.outputs if x.output_type == "error"]
    assert refusal.ename == "CellRefused"
    assert float(cells[-1].outputs[-1].text.split()[-1]) > 0.9


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def check(*cells, options=()):
        if cells:
            code = [new_code_cell(cell) for cell in cells]
            nbformat.write(new_notebook(cells=[new_markdown_cell("# A"), *code]), "n.ipynb")
        status = main(["check", *options, "n.ipynb"])
        said = capsys.readouterr()
        return status, (said.out + said.err).splitlines()

    return check


def test_check_names_the_cell_and_the_line(check):
    status, lines = check(f"!ls\n{START}\nhead = nn.Linear(5, 2)", "%%time\nhead(tt.zeros(4, 3))")
    assert status == 1
    assert lines[0].startswith("n.ipynb:cell 3:2: error: Linear(5, 2)") and "[4, 3]" in lines[0]
    assert "cell 2:4" in "".join(lines)
    assert lines[-1] == "Found 1 error in 1 notebook (checked 1 notebook)"


def test_check_passes_over_other_languages_and_unchecked_cells(check):
    cells = START, "%%bash\nls (", "%%unchecked\ntt.zeros(2) + tt.zeros(3)", "tt.zeros?"
    assert check(*cells) == (0, ["Success: no issues found in 1 notebook"])


@pytest.mark.parametrize(
    "cell",
    [
        "pip install numpy\n",
        "cd /content/drive",
        "x[0]?",
        "names['here'] = %pwd",
        "files = !ls *.py \\\n    data",
        "if x.ndim:\n    !echo it's (",
        "%time for _ in range(3): y = x.T",
        "await x.ready()\nasync with x:\n    pass",
        "    y = x.T\n    if y.ndim:\n        y @ x",
        ">>> for row in x:\n...     x @ row",
    ],
)
def test_check_takes_what_ipython_takes(check, cell):
    _, lines = check(f"{START}\nx = tt.zeros(4, 3)", cell, "x @ x")
    assert len(lines) == 2 and lines[0].startswith("n.ipynb:cell 4:1: error: cannot matmul")


def test_check_reports_a_broken_cell_and_goes_on(check):
    status, lines = check(START, "x = (", "tt.zeros(2) + tt.zeros(3)")
    assert status == 1 and lines[0] == "n.ipynb:cell 3: error: invalid syntax  [syntax]"
    assert lines[1].startswith("n.ipynb:cell 4:1: error:")


def test_check_follows_a_notebooks_imports(check, tmp_path):
    (tmp_path / "data.py").write_text(f"{START}\nx = tt.zeros(4, 3)\n")
    _, lines = check("from data import x\ny = x.T", options=["--show-shapes"])
    assert "y = x.T  # [3, 4]" in lines


@pytest.mark.parametrize("option", ["--exclude=/old/", "--exclude-gitignore"])
def test_check_finds_the_notebooks_in_a_folder(tmp_path, monkeypatch, capsys, option):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".gitignore").write_text("old/\n")
    wrong = f"{START}\ntt.zeros(2) + tt.zeros(3)"
    cells = dict.fromkeys(["a", "more/b", "old/c", ".ipynb_checkpoints/a"], wrong) | {"d": "x = ("}
    for name, cell in cells.items():
        (path := tmp_path / "work" / f"{name}.ipynb").parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(new_notebook(cells=[new_code_cell(cell)]), path)
    assert main(["check", "work", "work/a.ipynb", *option.split("=")]) == 1
    *errors, summary = capsys.readouterr().out.replace("\\", "/").splitlines()
    assert [x.partition(":")[0] for x in errors] == ["work/a.ipynb", "work/more/b.ipynb"]
    assert summary == "Found 2 errors in 2 notebooks (checked 2 notebooks)"


def test_check_reports_lost_sizes_when_asked(check):
    cells = START, "import unknown\nx = tt.tensor(unknown.load())"
    assert check(*cells)[0] == 0
    status, lines = check(*cells, options=["--strict-shapes"])
    assert status == 1 and lines[0].startswith("n.ipynb:cell 3:2: error:")


@pytest.mark.parametrize("content", [None, "", "[]", '{"cells": [3]}', '{"cells": 3}', "[" * 10**5])
def test_check_says_what_is_wrong_with_a_file(check, tmp_path, content):
    if content is not None:
        (tmp_path / "n.ipynb").write_text(content)
    status, [line] = check()
    assert status == 2 and line.startswith("n.ipynb: error: ")
