"""On programs that run, the checker's shapes are known, and are those of the run."""

from random import Random
from textwrap import dedent

import pytest
from support import model_programs

import typedtensor as tt
from benchmarks.mutation.__main__ import MODELS, reported, score
from benchmarks.mutation.observing import check, contradictions, is_known, run, tensor_expressions

HEADER = """\
import argparse, collections, dataclasses
import numpy as np
import typedtensor as tt
from typedtensor import Tensor2D, Tensor3D, nn
from typedtensor.sizes import B, D, T
"""
PROGRAMS = {
    "texts as keys": """
        sizes = {"a%d" % 1: 2, "a{}".format(2): 3, "a{n:02d}".format(n=3): 4}
        x = tt.ones(sizes["a1"], sizes["a2"], sizes["a03"], ["p", "q"].index("q"))
    """,
    "a slice is assigned to": """
        sizes = [2, 3, 4]
        sizes[1:] = [5] * 3
        x = tt.ones(*sizes)
    """,
    "named tuples and default dicts": """
        Pair = collections.namedtuple("Pair", "left, right", defaults=[3])
        rows = collections.defaultdict(list)
        for size in Pair(2):
            rows["all"].append(tt.ones(size))
        x = tt.concat(rows["all"]) * tt.ones(Pair(5).left)
    """,
    "a config from a dict": """
        @dataclasses.dataclass
        class Config:
            width: int
        given = {"width": 3, "name": "small"}
        x = tt.ones(Config(**{f.name: given[f.name] for f in dataclasses.fields(Config)}).width)
    """,
    "a dict whose items are attributes": """
        class Options(dict):
            __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__
        cfg = Options({"width": 3}, depth=2)
        cfg.heads = 4
        x = tt.ones(cfg.width, cfg["depth"], cfg["heads"])
    """,
    "attributes that are set together": """
        class Net(nn.Module):
            def __init__(self, **sizes):
                self.__dict__.update(sizes, depth=2)
        x = tt.ones(Net(width=3).width, Net().depth)
    """,
    "layers by their names": """
        def wide(size):
            return nn.Linear(size, 2 * size)
        x = eval("nn.Linear")(6, 5)(globals()["wide"](3)(tt.ones(4, 3)))
    """,
    "NumPy": """
        a, b = np.arange(6).reshape(2, 3), np.linspace(0, 1, 4)
        grid = np.stack(np.meshgrid(b, np.arange(5.0)))
        table = np.concatenate([np.sin(np.outer(b, b)), np.eye(4, 2)], axis=1)
        x = tt.tensor(a[:, :, None] * b), tt.tensor(grid.transpose(1, 2, 0).mean(axis=0))
        y = tt.tensor(np.einsum("ij,ik->kj", table, table).ravel()), tt.tensor(a.T @ a)
        u = tt.tensor(np.tile(a.cumsum(), (2, 1)).repeat(3, axis=0).clip(0, 9)[None].squeeze())
        v = tt.tensor(np.maximum(np.cumprod(a, axis=1), 2))
        z = tt.tensor(np.expand_dims(np.zeros_like(a), 0).tolist())
    """,
    "a dataset": """
        class Images:
            def __len__(self):
                return 6
            def __getitem__(self, index):
                return {"pixels": np.zeros((4, 5), np.float32), "label": index}
        for batch in tt.data.batches(Images(), size=3):
            x = batch["pixels"][:, 0].T * batch["label"].astype(tt.f32)
        def joined(samples):
            return np.concatenate([sample["pixels"] for sample in samples])
        for pixels in tt.data.batches(Images(), size=2, collate=joined, drop_last=True):
            y = pixels.T
    """,
    "a convolution's weight": """
        x = nn.Conv2d(4, 6, (3, 5), groups=2).weight, nn.ConvTranspose1d(4, 6, 3, groups=2).weight
    """,
    "a part that may be missing": """
        class Net(nn.Module):
            def forward(self, x):
                return self.extra(x) if hasattr(self, "extra") else x.T
        x = Net()(tt.ones(2, 3))
    """,
    "a state that is not annotated": """
        class Net(nn.Module):
            def __init__(self):
                self.cell = nn.LSTMCell(3, 4)
            def forward(self, x, state):
                return self.cell(x, state)[0]
        x = Net()(tt.ones(2, 3), (tt.ones(2, 4), tt.ones(2, 4)))
    """,
    "a weight gives the width": """
        class Net(nn.Module):
            def __init__(self):
                self.gain = nn.parameter(tt.ones(3))
            def forward(self, x: Tensor2D[B, D]):
                return x * self.gain
        x = Net()(tt.ones(2, 3))
    """,
    "pieces of the input's width": """
        class Net(nn.Module):
            def __init__(self, width: int):
                self.qkv = nn.Linear(width, 3 * width)
            def forward(self, x: Tensor3D[B, T, D]):
                q, k, v = self.qkv(x).split(x.shape[2], axis=2)
                return q @ k.mT @ v
        x = Net(4)(tt.ones(2, 3, 4))
    """,
    "a shift of relative positions": """
        def shifted(x: Tensor3D[B, T, D]):
            b, t, d = x.shape
            return x.pad((1, 0)).reshape(b, d + 1, t)[:, 1:]
        x = shifted(tt.ones(2, 3, 5))
    """,
    "sizes that the elements decide": """
        x = (tt.arange(5) > 1).nonzero().T, tt.arange(5).unique()[None]
    """,
}
SEEDS_THAT_FOUND_FAULTS = (
    *(459, 532, 826, 990, 1093, 1683, 11448, 13329, 13779, 14852),
    *(50422, 51140, 62423, 62575, 106017, 117205, 117227, 706728, 1204469),
)
OPTIONS = """
parser = argparse.ArgumentParser()
parser.add_argument("--in-size", type=int, default=4)
parser.add_argument("-o", "--out", dest="width", type=int, {})
args = parser.parse_args()
nn.Linear(args.in_size, 2)(tt.ones(3, args.width))
"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_shape_is_known_and_right(name):
    source = HEADER + dedent(PROGRAMS[name])
    ran, survey = run(source), check(source)
    assert ran.error is None
    assert [problem.message for problem in survey.problems] == []
    assert [x.lineno for x in tensor_expressions(survey, ran) if not is_known(survey, x)] == []
    assert contradictions(survey, ran) == []


def test_a_wrong_shape_is_a_contradiction():
    source = HEADER + "x = tt.ones(2, {})"
    [found] = contradictions(check(source.format(3)), run(source.format(4)))[:1]
    assert found == "line 6: tt.ones(2, 3) is (2, 4), not [2, 3]"


def test_the_end_of_a_list_may_be_missing():
    source = HEADER + dedent("""
        sizes = [2, 3]
        while np.random.rand() > 2:
            sizes.append(4)
        for size in sizes:
            pass
        x = tt.ones(size)
    """)
    assert contradictions(check(source), run(source)) == []


def test_a_script_must_fit_its_default_options():
    [problem] = check(HEADER + OPTIONS.format("default=5")).problems
    assert problem.message.startswith("with the default options, Linear(4, 2) needs last axis 4")
    for other in "default=4", "default=5, required=True", "help='has no default'":
        assert not check(HEADER + OPTIONS.format(other)).problems


@pytest.mark.parametrize(
    ("call", "cure"), [("tt.zeros(x.shape)", "unpack it with `*`"), ("x.reshape(n / 2, 2)", "`//`")]
)
def test_sizes_of_the_wrong_kind_are_found_without_annotations(call, cure):
    source = HEADER + f"def f(x, n):\n    return {call}\nf(tt.ones(2, 3), 6)"
    [problem] = check(source).problems
    assert cure in problem.message and cure in str(run(source).error)


def test_the_windows_of_a_dataset_have_their_length():
    source = HEADER + dedent("""
        class Windows:
            def __len__(self):
                return 4
            def __getitem__(self, index):
                return tt.ones(9)[index : index + 5]
        for x in tt.data.batches(Windows(), size=2):
            x.pad((0, 1)) + x
    """)
    assert isinstance(run(source).error, tt.ShapeError) and reported(source) == {13}


def test_a_summary_calls_the_model():
    source = HEADER + "nn.Linear(3, 2).summary(tt.ones(5, 4))"
    assert isinstance(run(source).error, tt.ShapeError) and reported(source) == {6}


@pytest.mark.parametrize(
    "path", sorted(MODELS.parent.glob("*models/*.py")), ids=lambda path: path.stem
)
def test_a_model_of_the_benchmark_is_followed(path):
    source = path.read_text()
    ran, survey = run(source), check(source)
    assert ran.error is None
    assert [problem.message for problem in survey.problems] == []
    assert contradictions(survey, ran) == []
    known = [is_known(survey, node) for node in tensor_expressions(survey, ran)]
    has_sizes_from_data = path.stem in ("dino", "egnn", "fastspeech")
    least = 0.1 if has_sizes_from_data else 0.9 if path.parent == MODELS else 0.6
    assert sum(known) > least * len(known)


@pytest.mark.parametrize("name", ["raft", "stylegan"])
def test_a_model_without_its_driver_gets_no_alarm(name):
    source = (MODELS.with_name("later_models") / f"{name}.py").read_text()
    assert not check(source.partition("if __name__")[0]).problems


def test_a_guess_gives_way_to_a_call_with_numbers():
    source = HEADER + dedent("""
        def head(x{}, wide{}):
            return nn.Linear(4, 2)(tt.ones(4) if wide else tt.ones(3))
    """)
    plain, annotated = source.format("", ""), source.format(": int", ": bool")
    assert reported(plain) and reported(plain + "head(0, False)")
    assert reported(annotated + "head(0, True)") and not reported(plain + "head(0, True)")


def test_mutants_that_fail_are_found():
    counts = [score(MODELS / f"{name}.py", 8, 0)[0] for name in ("mixer", "seq2seq")]
    assert sum(x["found"] for x in counts) > 6 and not any(x["missed"] for x in counts)


def test_random_models_get_the_verdict_and_shapes_of_the_run_time():
    verdicts, reports = model_programs.compare([*range(200), *SEEDS_THAT_FOUND_FAULTS])
    assert reports == []
    assert verdicts["runs, accepted"] > 150 and verdicts["fails, found"] > 10


def test_a_false_alarm_on_a_random_model_is_reported():
    writer = model_programs.Writer(Random(0))
    source = writer.source() + "\ndef never_called():\n    tt.ones(2) + tt.ones(3)\n"
    writer.has_slipped = False
    assert model_programs.judge(source, writer)[0] == "runs, refused"


@pytest.mark.parametrize(
    ("body", "need"),
    [
        ("return x.chunk(2, 1)", "2 * (D // 2) = D"),
        ("return [x[i : i + 4] + x[i + 1 : i + 5] for i in starts]", "min(4, B - i) = min(4, B - "),
    ],
)
def test_what_a_cut_is_taken_to_give_is_an_obligation(body, need):
    survey = check(HEADER + f"def cut(x: Tensor2D[B, D], starts: list[int]):\n    {body}")
    assert not survey.problems
    assert f"this needs {need}" in survey.losses()[0].message
