"""A check that replays expressions finds all that a fresh one does, and only that."""

import gc
import weakref
from functools import partial

import pytest
from support.findings import findings
from support.plugin import CASES, programs

from typedtensor._analysis import Project, Source
from typedtensor._analysis.library import calls
from typedtensor._editor.engine.answers import Answers
from typedtensor._editor.engine.definitions import Checks
from typedtensor._editor.engine.replaying import Replaying, Traces
from typedtensor._editor.records import Question

START = "import typedtensor as tt\nfrom typedtensor import nn\n"
MODEL = """
class Block(nn.Module):
    def __init__(self, dim):
        self.norm, self.up, self.down = nn.LayerNorm(dim), nn.Linear(dim, 8), nn.Linear(8, dim)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).gelu())

y = Block({dim})(tt.zeros(2, {dim})).sum(axis=0)
"""
# In each, the same code gets values that differ in one way. Only the second has a mistake.
TWINS = {
    "a flag and a number": ("tt.zeros(2, 3).sum(axis=0, keepdims={})[0, 0]", "True", "False"),
    "the order in an axis": (
        "def f(x: tt.Tensor3D[B, T, D]):\n    b, t, d = x.shape\n    y = x{}.flatten(0, 1)\n"
        "    return y.reshape(b, t, d)",
        "",
        ".swapaxes(0, 1)",
    ),
    "the largest id": ("ids = tt.arange(4) + {}\nnn.Embedding(4, 2)(ids)", "0", "1"),
    "ids that are written to": (
        "ids = tt.arange(5)\n{}\nnn.Embedding(4, 2)(ids)",
        "ids[4] = 0",
        "",
    ),
    "a layer's dtype": (
        "layer = nn.Linear(2, 2, dtype=tt.{})\nx = tt.zeros(2)\nlayer(x)",
        "f32",
        "f64",
    ),
    "a layer in a list": (
        "layers = [nn.Linear(2, 3), nn.Linear({}, 2)]\nx = tt.zeros(3)\nlayers[1](x)",
        "3",
        "4",
    ),
    "a field of a config": (
        "class Config:\n    def __init__(self):\n        self.dim = {}\n"
        "cfg = Config()\ntt.zeros(6).reshape(cfg.dim, 2)",
        "3",
        "4",
    ),
    "what has been asserted": (
        "def f(n: int, m: int):\n    assert n == 3 and m == {}\n"
        "    return tt.zeros(n) + tt.zeros(m)",
        "3",
        "4",
    ),
    "a list that an earlier use has changed": (
        "def f(x):\n    parts = list((x, x))\n    parts.append(x)\n    return tt.concat(parts)\n"
        "f(tt.zeros(1)) + f(tt.zeros(1)) + tt.zeros({})",
        "3",
        "4",
    ),
}


def survey(text, traces=None):
    machine = [] if traces is None else [partial(Replaying, traces, Checks())]
    return Project(lambda _: None, *machine).survey(Source("model", "model.py", text))


@pytest.mark.parametrize("path", sorted(CASES.glob("*.txt")), ids=lambda path: path.stem)
def test_the_checkers_cases_give_the_same(path):
    """A faulty twin comes after its program, so it is replayed from that one's traces."""
    traces = Traces()
    for program in programs(path):
        text = program.source
        assert findings(survey(text, traces)) == findings(survey(text)), program.name
    assert any(traces.young.values())


@pytest.mark.parametrize("name", TWINS)
def test_values_that_differ_in_one_way_are_told_apart(name):
    code, right, wrong = TWINS[name]
    traces = Traces()
    for part in right, wrong, right, wrong:
        text = f"{START}from typedtensor.sizes import B, D, T\n{code.format(part)}\n"
        replayed = survey(text, traces)
        assert bool(replayed.problems) == (part == wrong)
        assert findings(replayed) == findings(survey(text))


def test_a_layer_is_made_at_the_line_where_its_call_now_stands():
    traces = Traces()
    for lines in 0, 3:
        text = START + "\n" * lines + "layer = nn.Linear(2, 3)\nlayer(tt.zeros(4))\n"
        [problem] = survey(text, traces).problems
        assert problem.made.node.lineno == 3 + lines


def test_a_list_of_like_layers_is_reversed_each_time():
    text = f"""{START}
layers = [
    nn.Linear(2, 3),
    nn.Linear(2, 3),
]
def turn(parts):
    parts.reverse()
turn(layers)
layers[0](tt.zeros(4))
"""
    traces = Traces()
    for _ in range(2):
        [problem] = survey(text, traces).problems
        assert problem.made.node.lineno == 6


def test_an_edit_calls_the_library_only_for_what_it_changes(tmp_path, monkeypatch):
    path, called, call = str(tmp_path / "model.py"), [], calls.call
    text, answers = START + MODEL.format(dim=4), Answers()
    answers.report(Question(path, {path: text}))
    monkeypatch.setattr(calls, "call", lambda m, f, x: called.append(f.name) or call(m, f, x))
    edited = text.replace("        return", "        z = x.tanh()\n        return")
    assert answers.report(Question(path, {path: edited})).hints
    assert set(called) == {"tanh", "sum"}  # `sum` stands with a call of the user's.


@pytest.mark.parametrize("path", sorted(CASES.glob("*.txt")), ids=lambda path: path.stem)
def test_no_trace_and_no_cache_keeps_a_run_alive(path):
    traces = Traces()
    sources = {x.name: weakref.ref(survey(x.source, traces).source) for x in programs(path)}
    gc.collect()
    assert traces.young and [name for name, source in sources.items() if source()] == []


@pytest.mark.parametrize("test", ["mode is Mode.SUM", "mode == Mode.SUM", "isinstance(mode, Mode)"])
def test_nor_does_a_test_against_a_class_or_an_enums_member(test):
    text = f"import enum\nclass Mode(enum.Enum):\n    SUM = 1\ndef f(mode):\n    assert {test}\n"
    source = weakref.ref(survey(text).source)
    gc.collect()
    assert source() is None


def test_traces_that_are_no_longer_used_are_dropped():
    traces, counts = Traces(), []
    for dim in range(10, 58):
        survey(START + MODEL.format(dim=dim), traces)
        traces.count_a_check()
        counts.append(len(traces.young) + len(traces.old))
    assert max(counts[32:]) == max(counts[16:32])
