"""What `typedtensor lsp` shows: errors, hints, hovers and quick fixes."""

import pytest
from lsprotocol import types

START = "import typedtensor as tt\nfrom typedtensor import nn\n"
ATTENTION = """\
from dataclasses import dataclass

from typedtensor import Tensor3D, nn
from typedtensor.sizes import B, D, T, Tp


@dataclass
class Config:
    dim: int
    heads: int


class Attention(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.heads = cfg.heads
        self.qkv = nn.Linear(cfg.dim, 3 * cfg.dim)

    def forward(self, x: Tensor3D[B, T, D, Tp]):
        qkv = self.qkv(x)
        q, k, v = qkv.chunk(3, axis=2)
        scores = q @ k.mT
        return scores.softmax(axis=-1) @ v
"""
NET = f"""{START}

class Net(nn.Module):
    def __init__(self, width: int) -> None:
        self.head = nn.Linear(width, 10)

    def forward(self, x):
        return self.head(x)
"""
TRAIN = f"{START}from net import Net\n\nlogits = Net(64)(tt.zeros(32, 64))\n"


def test_each_assignment_has_its_shape_and_each_axis_its_name(editor):
    editor.open("model.py", ATTENTION)
    assert editor.errors("model.py") == []
    assert editor.hinted("model.py") == [
        "qkv = self.qkv(x) «[B, T, 3 * cfg.dim]»",
        "q, k, v = qkv.chunk(3, axis=2 «3 * cfg.dim») «[B, T, cfg.dim] each»",
        "scores = q @ k.mT «[B, T, T]»",
        "return scores.softmax(axis=-1 «T») @ v «[B, T, cfg.dim]»",
    ]


def test_hints_follow_loops_tuples_and_dtypes(editor):
    code = """\
x, n = tt.zeros(4, 3), 5
for row in x:  # a remark
    row += 1
best = x.argmax(axis=1)
both = tt.stack([x, x], axis=0)
count = len(x)
"""
    editor.open("a.py", START + code)
    assert editor.hinted("a.py") == [
        "x, n = tt.zeros(4, 3), 5 «x: [4, 3]»",
        "for row «[3]» in x:  # a remark",
        "row += 1 «[3]»",
        "best = x.argmax(axis=1 «size 3») «[4] i64»",
        "both = tt.stack([x, x], axis=0 «size 2») «[2, 4, 3]»",
    ]


def test_one_hint_has_the_shapes_of_several_calls(editor):
    code = """\
def halves(x):
    y = x * 2
    return y, y.T

conv = nn.Conv2d(3, 8, 5, stride=2)
_ = [halves(tt.zeros(n, 3).trace()) for n in (4, 5)], halves(tt.zeros(4, 3))
"""
    editor.open("a.py", START + code)
    assert editor.hinted("a.py")[:2] == [
        "y = x * 2 «[4|5, 3]»",
        "return y, y.T «([4|5, 3], [3, 4|5])»",
    ]
    assert editor.hover("a.py", "return ").value.startswith("y: [4, 3] f32 OwnsTape or [5, 3]")
    assert editor.hover("a.py", "\nco").value == "conv: Conv2d(3, 8, 5, stride=2)"


@pytest.mark.parametrize(
    ("before", "shown"),
    [
        ("forward(self, ", "x: [B, T, D] f32 Tp"),
        ("scores = q @ k.", "k.mT: [B, cfg.dim, T]"),
        ("scores = q ", "[B, T, T]"),
        ("return scores.", "[B, T, T]"),
        ("qkv = self.", "self.qkv: Linear[cfg.dim, 3 * cfg.dim]"),
    ],
)
def test_hover_gives_a_tensor_or_a_layer_as_plain_text(editor, before, shown):
    editor.open("model.py", ATTENTION)
    found = editor.hover("model.py", before)
    assert found.kind == types.MarkupKind.PlainText and found.value.startswith(shown)


@pytest.mark.parametrize(
    "line", ["scores = q @ k.mT", "for row in q.unbind(0):", "if q.shape[0] > 1:", "print('a', q)"]
)
def test_the_other_lines_keep_their_hints_while_one_is_typed(editor, line):
    editor.open("model.py", ATTENTION.replace("scores = q @ k.mT", "scores = v\n        TYPED"))
    before, start = editor.hinted("model.py")[:2], editor.texts["model.py"].index("TYPED")
    editor.replace("model.py", "TYPED", "")
    for at, character in enumerate(line, start):
        editor.splice("model.py", at, at, character)
        assert editor.hinted("model.py")[:2] == before, line[: at + 1 - start]


def test_what_a_half_typed_line_assigns_is_unknown(editor):
    editor.open("a.py", f"{START}x = tt.zeros(4, 3)\nx = x.reshape(3,\ny = x.T\nz = tt.ones(2)\n")
    assert editor.hinted("a.py") == ["x = tt.zeros(4, 3) «[4, 3]»", "z = tt.ones(2) «[2]»"]


def test_other_things_have_no_hover(editor):
    editor.open("model.py", ATTENTION)
    assert editor.hover("model.py", "from dataclasses import ") is None


def test_only_the_three_codes_are_reported(editor):
    code = """\
import no_such_module
number: int = "text"
print(undefined)
tt.zeros(2, 3) @ tt.zeros(2, 3)
tt.zeros(2) + tt.zeros(2, dtype=tt.f64)
tt.zeros().backward()
tt.zeros(2) + tt.zeros(3)  # type: ignore[shape]
tt.zeros(2) + tt.zeros(4)  # type: ignore
tt.zeros(2) + tt.zeros(5)  # type: ignore[dtype]
"""
    editor.open("a.py", START + code)
    found = [(error.range.start.line, error.code) for error in editor.errors("a.py")]
    assert found == [(5, "shape"), (6, "dtype"), (7, "tape"), (10, "shape")]


def test_an_error_links_to_the_line_that_made_the_layer(editor):
    editor.save("net.py", NET)
    editor.open("train.py", TRAIN.replace("Net(64)", "Net(128)"))
    [error] = editor.errors("train.py")
    places = [(x.location.uri, x.location.range.start.line) for x in error.related_information]
    assert (editor.uri("net.py"), 6) in places


def test_an_unsaved_edit_reaches_the_files_that_import_it(editor):
    editor.save("net.py", NET)
    editor.open("train.py", TRAIN)
    editor.open("net.py", NET)
    assert editor.hinted("train.py") == ["logits = Net(64)(tt.zeros(32, 64)) «[32, 10]»"]
    editor.client.refreshes.clear()
    editor.replace("net.py", "10", "7")
    editor.settle()
    assert editor.client.refreshes
    assert editor.hinted("train.py") == ["logits = Net(64)(tt.zeros(32, 64)) «[32, 7]»"]
    editor.replace("net.py", "(width,", "(width + 1,")
    assert editor.marked("train.py") == ["Net(64)(tt.zeros(32, 64))"]
    editor.close("net.py")
    assert editor.errors("train.py") == []


def test_an_imported_file_has_its_errors_while_it_is_imported(editor):
    editor.save("lib/layers.py", f"{START}x = tt.zeros(2) + tt.zeros(3)\n")
    editor.open("a.py", "from lib import layers\n")
    assert [error.code for error in editor.errors("lib/layers.py")] == ["shape"]
    editor.replace("a.py", "from lib import layers", "")
    assert editor.errors("lib/layers.py") == []


@pytest.mark.parametrize("folder", ["pkg", "src/pkg"])
@pytest.mark.parametrize("module", [".net", "pkg.net"])
def test_imports_within_a_package(editor, folder, module):
    editor.save(f"{folder}/__init__.py", "")
    editor.save(f"{folder}/net.py", NET)
    editor.open(f"{folder}/train.py", TRAIN.replace("from net", f"from {module}"))
    assert editor.hinted(f"{folder}/train.py")[0].endswith("«[32, 10]»")


def test_a_script_finds_a_package_in_src(editor):
    editor.save("src/pkg/net.py", NET)
    editor.open("scripts/train.py", TRAIN.replace("from net", "from pkg.net"))
    assert editor.hinted("scripts/train.py")[0].endswith("«[32, 10]»")


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("y = x @ x", "y = x @ x.T"),
        ("y = batch @ batch", "y = batch @ batch.mT"),
        ("y = x @ (x + 1)", "y = x @ (x + 1).T"),
        ("y = x - x.mean(axis=1)", "y = x - x.mean(axis=1, keepdims=True)"),
        ("top = x.max(1)\ny = x - top", "top = x.max(1, keepdims=True)\ny = x - top"),
        ("y = x * x.argmax(axis=0)", "y = x * x.argmax(axis=0).astype(tt.f32)"),
        ("y = x.argmax(axis=0).mean()", "y = x.argmax(axis=0).astype(tt.f32).mean()"),
        ("y = tt.concat([x, x[:, :2]])", "y = tt.concat([x, x[:, :2]], axis=1)"),
    ],
)
def test_a_quick_fix_cures_the_error(editor, wrong, right):
    start = f"{START}x, batch = tt.zeros(4, 3), tt.zeros(2, 4, 3)\n"
    editor.open("a.py", f"{start}{wrong}\n")
    editor.apply(editor.fixes("a.py")[0])
    assert editor.texts["a.py"] == f"{start}{right}\n"
    assert editor.errors("a.py") == []


def test_a_quick_fix_imports_the_dtype_that_it_needs(editor):
    editor.open("a.py", "from typedtensor import arange\n\ny = arange(3).mean()\n")
    editor.apply(editor.fixes("a.py")[0])
    exec(editor.texts["a.py"], names := {})
    assert names["y"].item() == 1.0


def test_there_is_no_quick_fix_without_a_sure_cure(editor):
    editor.open("a.py", f"{START}y = tt.zeros(2, 3) @ tt.zeros(4, 5)\n")
    assert editor.fixes("a.py") == []


def test_cells_are_checked_in_their_order(editor):
    cells = f"%matplotlib inline\n{START}", "!ls\nx = tt.zeros(4, 3)", "%%time\ny = x @ x"
    editor.open_notebook("n.ipynb", *cells)
    assert editor.hinted("n.ipynb#1") == ["x = tt.zeros(4, 3) «[4, 3]»"]
    assert editor.marked("n.ipynb#2") == ["x @ x"]
    editor.insert_cell("n.ipynb#new", 2, "x = x[:3]")
    assert editor.hinted("n.ipynb#2") == ["y = x @ x «[3, 3]»"]
    editor.delete_cell("n.ipynb#new", 2)
    editor.apply(editor.fixes("n.ipynb#2")[0])
    assert editor.hinted("n.ipynb#2") == ["y = x @ x.T «[4, 4]»"]
    assert editor.errors("n.ipynb#2") == []


def test_an_error_in_a_cell_links_to_the_cell_that_made_the_layer(editor):
    editor.open_notebook("n.ipynb", START, "\nhead = nn.Linear(8, 2)", "head(tt.zeros(4, 3))")
    [error] = editor.errors("n.ipynb#2")
    note, link = error.related_information
    assert "made at line 2 of another cell" in note.message
    made = link.location
    assert (made.uri, made.range.start.line) == (editor.uri("n.ipynb#1"), 1)


def test_a_cell_that_was_pasted_with_its_indentation(editor):
    editor.open_notebook("n.ipynb", START, "    x = tt.zeros(4, 3)\n    y = x @ x")
    assert editor.marked("n.ipynb#1") == ["x @ x"]
    editor.apply(editor.fixes("n.ipynb#1")[0])
    assert editor.hinted("n.ipynb#1")[1] == "y = x @ x.T «[4, 4]»"


def test_a_broken_cell_costs_only_its_own_names(editor):
    cells = START, "x = y = tt.zeros(4, 3)", "x = tt.zeros(3, 3", "x @ x", "y @ y"
    editor.open_notebook("n.ipynb", *cells)
    assert (editor.marked("n.ipynb#3"), editor.marked("n.ipynb#4")) == ([], ["y @ y"])
