"""A model that its file never calls is tried on its default sizes and on inputs of each rank."""

from textwrap import dedent, indent

import pytest

from benchmarks.mutation.__main__ import MODELS, library
from benchmarks.mutation.observing import check, run
from typedtensor._analysis import Project, Source

TEMPLATE = """\
from dataclasses import dataclass
import typedtensor as tt
from typedtensor import nn

@dataclass
class Config:
    vocabulary: int = -1
    width: int = 24
    heads: int = 4

class Net(nn.Module):
    def __init__(self, config):
        self.heads = config.heads
        self.embed = nn.Embedding(config.vocabulary, config.width)
        self.linear = nn.Linear(config.width, config.width)
        self.rows = nn.Linear(config.width, 7)
        self.down = nn.Conv2d(3, 3, 3, stride=2, padding=1)
        self.pool = nn.MultiheadAttention(config.width, 2)
        self.cell = nn.LSTMCell(config.width, 5)
        self.positions = nn.parameter(tt.zeros(7, config.width))

    def forward(self, {}):
{}
"""
IDS, FEATURES, IMAGES = "tt.randint(2, 7, high=9)", "tt.ones(2, 7, 24)", "tt.ones(2, 3, 8, 8)"
ATTENTION = """
    b, t = x.shape
    q = self.embed(x).reshape(b, t, self.heads, -1).swapaxes(1, 2)
    return ((q @ q{}) @ q).swapaxes(1, 2).reshape(b, t, -1)
"""
RIGHT = {
    "attention": ("x", ATTENTION.format(".mT"), IDS),
    "a fixed length": ("x", "h = self.embed(x)\nreturn self.rows(h) @ h", IDS),
    "a length that a weight has fixed": (
        "x",
        "h = self.embed(x)\nreturn (h + self.positions) @ h.mT + h @ h.mT",
        IDS,
    ),
    "one input as keys and values": ("x", "return self.pool(x, x, x)", FEATURES),
    "a size of 1 that is broadcast": (
        "x",
        "return nn.Linear(25, 2)(tt.concat([x, x * self.positions[:1]], -1))",
        "tt.ones(2, 1)",
    ),
    "a list": ("xs", "return self.linear(xs[0]), self.down(xs[1])", f"[{FEATURES}, {IMAGES}]"),
    "a pair as a state": (
        "x, state",
        "return self.cell(x, state)",
        "tt.ones(2, 24), (tt.ones(2, 5), tt.ones(2, 5))",
    ),
    "an optional input that is needed": (
        "x, more=None",
        "h = self.rows(x)\nreturn self.linear(h if more is None else tt.concat([h, more], -1))",
        f"{FEATURES}, tt.ones(2, 7, 17)",
    ),
    "a number": ("x, n", "return self.linear(x).reshape(n, -1) * n", f"{FEATURES}, 2"),
    "a branch for other inputs": (
        "x, flat",
        "h = self.down(x)\nreturn h[:, :, :, :, 0] if flat else h",
        f"{IMAGES}, False",
    ),
}
WRONG = {
    "a missing transpose": ("x", ATTENTION.format(""), IDS),
    "a missing axis": ("x", "b, t = x.shape\nh = self.embed(x)\nreturn h * h.sum(-1)", IDS),
    "a stride on one path": ("x", "return x + self.down(x)", IMAGES),
    "a shift by one": ("x", "b, t = x.shape\nreturn self.embed(x[:, 1:]) + self.embed(x)", IDS),
    "the second input": (
        "x, mask",
        "b, t, d = x.shape\nreturn self.linear(mask.mT) + self.rows(mask.mT)",
        f"{FEATURES}, tt.ones(2, 24, 7)",
    ),
}


def written(parameters, body, call):
    source = TEMPLATE.format(parameters, indent(dedent(body), " " * 8))
    return source, run(f"{source}\nNet(Config(9))({call})").error


@pytest.mark.parametrize("name", RIGHT)
def test_a_model_that_takes_some_input_passes(name):
    source, error = written(*RIGHT[name])
    assert error is None
    assert [problem.message for problem in check(source).problems] == []


@pytest.mark.parametrize("name", WRONG)
def test_a_model_that_takes_no_input_is_refused(name):
    source, error = written(*WRONG[name])
    assert type(error).__name__ == "ShapeError"
    [problem] = check(source).problems
    assert problem.code == "shape"


def test_the_message_names_the_input():
    [problem] = check(written(*WRONG["a missing transpose"])[0]).problems
    assert problem.message.startswith(
        "with the default sizes, no input fits Net.forward; with `x` of rank 2 it fails at line 26"
    )


@pytest.mark.parametrize(
    "sizes", ["def small(**options):\n    return Net({}, **options)", "SIZES = {}"]
)
def test_sizes_come_from_a_function_or_a_dict(sizes):
    source = dedent("""
        from typedtensor import nn
        class Net(nn.Module):
            def __init__(self, sizes):
                self.up, self.down = nn.Linear(sizes["a"], sizes["b"]), nn.Linear(sizes["c"], 2)
            def forward(self, x):
                return self.down(self.up(x))
    """)
    assert not check(source + sizes.format({"a": 3, "b": 4, "c": 4})).problems
    assert check(source + sizes.format({"a": 3, "b": 4, "c": 5})).problems


@pytest.mark.parametrize("path", sorted(MODELS.parent.glob("*models/*.py")), ids=lambda x: x.stem)
def test_a_model_of_the_benchmark_passes_without_its_driver(path):
    assert [problem.message for problem in check(library(path.read_text())).problems] == []


def test_the_config_and_the_mistake_may_be_in_other_files():
    parts = TEMPLATE.format("x", indent("return x.mT @ x.mT", " " * 8)).replace("Net", "Part")
    model = dedent("""
        from typedtensor import nn
        from parts import Config, Part
        class Net(nn.Module):
            def __init__(self, config):
                self.embed, self.part = nn.Embedding(9, config.width), Part(config)
            def forward(self, ids):
                return self.part(self.embed(ids))
    """)

    def problems(parts):
        find = {"parts": Source("parts", "parts.py", parts)}.get
        return Project(find).survey(Source("model", "model.py", model)).problems

    assert not problems(parts.replace("x.mT @", "x @"))
    [problem] = problems(parts)
    assert "fails at parts.py:23: cannot matmul" in problem.message
