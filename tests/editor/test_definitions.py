"""A definition is checked again after just those edits that can change what is found in it."""

import gc
import sys
import weakref

import pytest
from support.findings import findings
from support.plugin import CASES, programs

from typedtensor._analysis import Project, Source
from typedtensor._editor.engine import definitions
from typedtensor._editor.engine.answers import Answers
from typedtensor._editor.records import Question

START = "from dataclasses import dataclass\nimport typedtensor as tt\nfrom typedtensor import nn\n"
MODEL = f"""{START}

class Block(nn.Module):
    def __init__(self, dim):
        self.up, self.down = nn.Linear(dim, 8), nn.Linear(8, dim)

    def forward(self, x):
        return x + self.down(self.up(x).gelu())


class Model(nn.Module):
    def __init__(self, dim):
        self.block, self.head = Block(dim), nn.Linear(dim, 3)

    def forward(self, x):
        return self.head(self.block(x))


def accuracy(logits, labels):
    return (logits.argmax(axis=-1) == labels).astype(tt.f32).mean()


for step in range(10):
    y = Model(4)(tt.zeros(2, 4))
"""
# The last definition stays as it is. With the first part it is right, and with the second wrong.
CAUSES = {
    "a constant": ("N = {}\n\n\ndef f():\n    return tt.zeros(N) + tt.zeros(3)", "3", "4"),
    "a name that was missing": (
        "{}\n\n\ndef f():\n    return tt.zeros(N) + tt.zeros(3)",
        "",
        "N = 4",
    ),
    "what a callee calls": (
        "def g():\n    return {}\n\n\ndef h():\n    return g()\n\n\n"
        "def f():\n    return tt.zeros(h()) + tt.zeros(3)",
        "3",
        "4",
    ),
    "a callee's default": (
        "N = {}\n\n\ndef g(n=N):\n    return n\n\n\n"
        "def f():\n    return tt.zeros(g()) + tt.zeros(3)",
        "3",
        "4",
    ),
    "a flag for a number": (
        "N = {}\n\n\ndef f():\n    return tt.zeros(2 if N is True else 3) + tt.zeros(3)",
        "1",
        "True",
    ),
    "a field of a global": (
        "@dataclass\nclass Config:\n    dim: int\n\n\ncfg = Config({})\n\n\n"
        "def f():\n    return tt.zeros(cfg.dim) + tt.zeros(3)",
        "3",
        "4",
    ),
    "an attribute that a class is given": (
        "class Config:\n    pass\n\n\nN = {}\n\n\nclass Big(Config):\n    dim = N\n\n\n"
        "def f():\n    return tt.zeros(Big.dim) + tt.zeros(3)",
        "3",
        "4",
    ),
    "a global layer": (
        "layer = nn.Linear({}, 2)\n\n\ndef f():\n    return layer(tt.zeros(3))",
        "3",
        "4",
    ),
    "one list under two names": (
        "a = [3]\nb = {}\n\n\ndef f():\n    (c := a).append(2)\n    return tt.zeros(3).reshape(*b)",
        "[3]",
        "a",
    ),
    "a closure": (
        "def make(n):\n    return lambda: tt.zeros(n)\n\n\ng = make({})\n\n\n"
        "def f():\n    return g() + tt.zeros(3)",
        "3",
        "4",
    ),
    "an alias in an annotation that the top level has read": (
        "from typing import Literal\nRow = tt.Tensor1D[Literal[{}]]\n\n\n"
        "def f(x: Row):\n    return x + tt.zeros(3)\n\n\nf(unknown())",
        "3",
        "4",
    ),
    "an alias in an annotation that another check has read": (
        "from typing import Literal\nRow = tt.Tensor1D[Literal[{}]]\n\n\n"
        "def g(x: Row):\n    return x\n\n\ndef f():\n    return g(tt.zeros(3))",
        "3",
        "4",
    ),
    "what the top level has asserted": (
        "n = int(input())\n{}\n\n\ndef f():\n    return tt.zeros(n) + tt.zeros(3)",
        "",
        "assert n == 4",
    ),
    "a subclass": (
        "class A:\n    def width(self):\n        return 4\n\n"
        "    def f(self):\n        return tt.zeros(self.width()) + tt.zeros(3)\n\n\n{}",
        "class B(A):\n    def width(self):\n        return 3",
        "",
    ),
    "an assignment elsewhere": (
        "{}\n\n\nclass A:\n    def __init__(self):\n        self.n = 4\n\n"
        "    def f(self):\n        return tt.zeros(self.n) + tt.zeros(3)",
        "def g(a):\n    a.n = 3",
        "",
    ),
    "a name that is looked up in the module": (
        "def g():\n    return tt.zeros({})\n\n\n"
        "def f():\n    return globals()['g']() + tt.zeros(3)",
        "3",
        "4",
    ),
}


class Session:
    def __init__(self, folder, monkeypatch):
        self.folder, self.checked, self._answers = folder, [], Answers()
        check = definitions.check_apart

        def noted(m, defined, memories):
            self.checked.append(defined.name)
            check(m, defined, memories)

        monkeypatch.setattr(definitions, "check_apart", noted)

    def edit(self, text):
        """The survey, once it is seen to have what a fresh one has."""
        path = str(self.folder / "model.py")
        self.checked.clear()
        found = self._answers._result(Question(path, {path: text})).survey
        fresh = Project(self._on_disk).survey(Source("model", path, found.source.text))
        assert findings(found) == findings(fresh)
        return found

    def _on_disk(self, module):
        path = self.folder / f"{module}.py"
        return Source(module, str(path), path.read_text()) if path.exists() else None


@pytest.fixture
def session(tmp_path, monkeypatch):
    return Session(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("old", "new", "checked"),
    [
        ("range(10)", "range(20)", []),
        ("from dataclasses", "# A model.\n\nfrom dataclasses", []),
        ("axis=-1", "axis=1", ["accuracy"]),
        ("nn.Linear(dim, 3)", "nn.Sequential(nn.Linear(dim, 5))", ["Model"]),
        (".gelu()", ".relu()", ["Block", "Model"]),
    ],
)
def test_an_edit_checks_its_definition_and_the_users_of_that(session, old, new, checked):
    session.edit(MODEL)
    session.edit(MODEL.replace(old, new))
    assert session.checked == checked


def test_so_does_one_that_leaves_its_line_half_typed(session):
    session.edit(MODEL.replace("return (logits", "x = (\n    return (logits"))
    assert session.edit(MODEL.replace("return (logits", "y = (\n    return (logits")).records.seen
    assert session.checked == ["accuracy"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
def test_type_parameters_stay_the_same_where_their_line_moves(session):
    text = f"{START}\n\ndef f[B: int](x: tt.Tensor1D[B]):\n    y = x + 1\n"
    session.edit(text)
    session.edit(f"\n{text}")
    assert session.checked == []


@pytest.mark.parametrize("name", CAUSES)
def test_a_change_elsewhere_is_seen(session, name):
    code, right, wrong = CAUSES[name]
    for part in right, wrong, right, wrong:
        assert bool(session.edit(f"{START}{code.format(part)}\n").problems) == (part == wrong)


@pytest.mark.parametrize(
    "imports", ["import sizes\n\n\ndef f():\n", "def f():\n    import sizes\n"]
)
def test_so_is_a_module_that_appears_or_changes(session, imports):
    text = f"{START}{imports}    return tt.zeros(sizes.N) + tt.zeros(3)\n"
    assert not session.edit(text).problems
    for size in 4, 3, 4:
        (session.folder / "sizes.py").write_text(f"N = {size}\n")
        assert bool(session.edit(text).problems) == (size == 4)


def test_a_mistake_that_is_kept_moves_with_its_lines(session):
    text = MODEL.replace("nn.Linear(8, dim)", "nn.Linear(9, dim)")
    [before] = session.edit(text).problems
    lines = before.node.lineno, before.made.node.lineno
    [after] = session.edit(f"\n\n{text}").problems
    assert session.checked == []
    assert (after.node.lineno - 2, after.made.node.lineno - 2) == lines


def test_a_function_has_its_own_numbers_once_the_top_level_no_longer_calls_it(session):
    steps = "    x = x + 1\n" * 50
    text = f"{START}\n\ndef g(x):\n{steps}\n\ndef main():\n    g(tt.zeros(5))\n\n\n"
    session.edit(f"{text}main()\n")
    found = session.edit(f"{text}pass\n")
    assert found.shown(found.source.tree.body[3].body[0].value) == "[5]"


@pytest.mark.parametrize("path", sorted(CASES.glob("*.txt")), ids=lambda path: path.stem)
def test_the_checkers_cases_give_the_same(session, path):
    """Each faulty twin is an edit to the text before it."""
    for program in programs(path):
        session.edit(program.source)


def test_what_is_kept_holds_no_model_of_an_earlier_run(session):
    text = f"{MODEL}\n\nmodel = Model(4)\n"
    found = session.edit(text)
    model = weakref.ref(found.records.seen[found.source.tree.body[-1].value][0])
    del found
    session.edit(f"{text}steps = 3\n")
    gc.collect()
    assert session.checked == [] and model() is None
