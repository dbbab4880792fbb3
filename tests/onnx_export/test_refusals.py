"""What cannot be exported is an error that says why, and an export changes nothing."""

import random
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support.exporting import Exported

import typedtensor as tt
from typedtensor import Tensor1D, Tensor2D, nn, optim
from typedtensor.sizes import B, D


@pytest.fixture
def refused(tmp_path):
    def check(error, says, function, *examples):
        with pytest.raises(error, match=says):
            tt.export_onnx(tmp_path / "model.onnx", function, *examples)
        assert not list(tmp_path.iterdir())

    return check


def test_an_op_without_a_form_is_named_with_its_line(refused):
    def function(x):
        return tt.linalg.cholesky(x @ x.T + tt.eye(2))

    line = function.__code__.co_firstlineno + 1
    refused(tt.GraphError, f"cholesky has no ONNX form .*line {line}", function, tt.eye(2))
    in_a_loop = lambda x: tt.scan(lambda c, _: (c.lgamma(), c), x, length=2)  # noqa: E731
    refused(tt.GraphError, "lgamma has no ONNX form", in_a_loop, tt.ones(2))


def test_a_custom_op_is_named(refused):
    @tt.custom_op(forward=lambda x: x * 2, backward=lambda grad, out, x: grad * 2)
    def doubled(x: Tensor1D[D]) -> Tensor1D[D]:
        raise NotImplementedError

    refused(tt.GraphError, "doubled has no ONNX form", doubled, tt.ones(2))


def test_a_draw_is_refused_and_no_stream_moves(refused):
    wanted = tt.rand(3).tolist()
    tt.seed(0)
    refused(tt.GraphError, "random draw .*line", lambda x: x + tt.randn_like(x), tt.ones(2))
    refused(tt.GraphError, "draws from", lambda x: x * random.random(), tt.ones(2))
    assert tt.rand(3).tolist() == wanted


def test_an_export_is_for_inference_and_changes_nothing(tmp_path):
    layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    x, before = tt.randn(2, 3), {k: v.tolist() for k, v in layers.state_dict().items()}
    tt.seed(1)
    wanted = tt.rand(3).tolist()
    tt.seed(1)
    model = Exported(tmp_path, layers, x.trace())
    assert tt.rand(3).tolist() == wanted
    assert {k: v.tolist() for k, v in layers.state_dict().items()} == before
    model.agrees(x)
    assert layers(x.trace()).sum().backward()[layers[0].weight].shape == (4, 3)


class Stateful(nn.Module):
    def __init__(self):
        self.linear, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)
        self.calls, self.cache, self.seen, self.total = 0, None, [], tt.zeros(3)
        self.opt = None

    def counts(self, x):
        self.calls += 1
        return x

    def caches(self, x):
        self.cache = x if self.cache is None else tt.concat([self.cache, x])
        return self.cache

    def appends(self, x):
        self.seen.append(x)
        return x

    def adds(self, x):
        self.total.assign(self.total + x.sum(0))
        return x

    def normalises(self, x):
        return self.norm(x.trace()).detach()

    def counts_when_long(self, x: Tensor2D[B, D]):
        self.calls += int(x.shape[0] > 9)
        return x


@pytest.mark.parametrize(
    ("method", "says"),
    [
        ("counts", "changes `self.calls` .*line"),
        ("caches", "changes `self.cache` .*line"),
        ("appends", "changes `self.seen` .*line"),
        ("adds", "changes `total` .*line"),
        ("normalises", "changes `norm.running_"),
        ("counts_when_long", "depends on the dynamic size B"),
    ],
)
def test_a_function_that_updates_state_is_refused(method, says, refused):
    model = Stateful()
    refused(tt.GraphError, says, getattr(model, method), tt.randn(2, 3))
    assert (model.calls, model.cache, model.seen) == (0, None, [])
    assert model.total.tolist() == model.norm.running_mean.tolist() == [0, 0, 0]


def test_asking_for_the_type_of_a_size_is_refused(refused):
    def scaled(x: Tensor2D[B, D]):
        size = x.shape[0]
        return x * (2 if type(size) is int else 3)

    refused(tt.GraphError, "write `isinstance", scaled, tt.randn(2, 3))


def test_a_training_step_is_refused(refused):
    layer = nn.Linear(3, 1)
    opt, before = optim.Adam(layer, lr=0.1), layer.weight.tolist()

    def step(x):
        opt.step((loss := layer(x.trace()).sum()).backward())
        return loss.detach()

    refused(tt.GraphError, "no state", step, tt.randn(2, 3))
    assert layer.weight.tolist() == before and opt.steps == 0


def test_a_write_to_an_argument_is_refused(refused):
    def writes(cache, x):
        cache["keys"][0] = x
        return cache["keys"]

    def replaces(cache, x):
        cache["keys"] = cache["keys"] + x
        return x

    cache = {"keys": tt.zeros(2, 3)}
    refused(tt.GraphError, "changes `cache.keys`", writes, cache, tt.ones(3))
    refused(tt.GraphError, "changes `cache", replaces, cache, tt.ones(3))
    assert not cache["keys"].numpy().any()


def test_bad_arguments_and_results(refused):
    x = tt.ones(2)
    refused(tt.DTypeError, "`x` is a numpy.ndarray; convert", lambda x: x, np.ones(2))
    refused(tt.DTypeError, "would be constants", lambda a: a.x, SimpleNamespace(x=x))
    refused(tt.DTypeError, "missing a required argument: 'y'", lambda x, y: x, x)
    refused(tt.DTypeError, "returns a str as `output.1`", lambda x: (x, "text"), x)
    refused(tt.GraphError, "returns no tensor", lambda x: None, x)
    refused(tt.GraphError, "needs a value", lambda x: x if x.sum() > 0 else -x, x)
    refused(tt.ShapeError, "Linear", nn.Linear(3, 1), x)
    with pytest.raises(tt.DTypeError, match="takes a path, then a model"):
        tt.export_onnx(nn.Linear(2, 1), x, "model.onnx")


def test_onnx_is_loaded_only_by_an_export_and_its_absence_is_explained(tmp_path):
    code = """if True:
        import sys, typedtensor as tt
        export, x = tt.export_onnx, tt.ones(2)
        assert "onnx" not in sys.modules
        sys.modules["onnx"] = None
        export("model.onnx", abs, x)
    """
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "ModuleNotFoundError: export_onnx needs `pip install onnx`" in run.stderr
