"""PyTorch's own samples of its ops give its values and gradients here, or a clear error.

By default a few samples of each op are run. `TYPEDTENSOR_SAMPLES=100000` runs them all.
"""

import os
import warnings
from itertools import islice

import pytest

import typedtensor as tt

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")
with warnings.catch_warnings(action="ignore"):
    from torch.testing._internal.common_methods_invocations import op_db

from support.opinfo import judge  # noqa: E402
from support.opinfo_mappings import MAPPINGS  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

COUNT = int(os.environ.get("TYPEDTENSOR_SAMPLES", "6"))
TOLERANCES = {torch.float64: 1e-8, torch.float32: 1e-3, torch.int64: 1e-4, torch.bool: 1e-4}


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """On samples this small, PyTorch's threads would only spin."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def label(info):
    return f"{info.name}/{info.variant_test_name}"


def mapping(info):
    return MAPPINGS.get(label(info), MAPPINGS.get(info.name))


MAPPED = [info for info in op_db if mapping(info)]


def samples(info, dtype):
    """Up to `COUNT` small ones, spread over the first of PyTorch's."""
    if dtype not in info.supported_dtypes("cpu"):
        return []
    gradients = dtype.is_floating_point and info.supports_autograd
    torch.manual_seed(0)
    # `info.sample_inputs` would inspect the whole stack, which takes longer than the test.
    made = islice(info.sample_inputs_func(info, "cpu", dtype, gradients), 10 * COUNT)
    small = [x for x in made if getattr(x.input, "numel", int)() <= 100_000]
    return small[:: -(-len(small) // COUNT) | 1]  # An even step would miss options that alternate.


def is_documented(name, sample, detail):
    """Whether the manual gives this difference."""
    x = sample.input
    has_ties = torch.is_tensor(x) and x.detach().unique().numel() < x.numel()
    if name in ("max", "min", "median"):  # Ties share the gradient.
        return has_ties and detail.startswith("gradient")
    if name in ("sort", "argsort", "topk"):  # Ties keep their order.
        return has_ties and (name == "argsort" or not detail.startswith("result 0"))
    # The mean over no labels is zero.
    return name.endswith(("nll_loss", "cross_entropy")) and detail.endswith("0.0, not nan")


@pytest.mark.parametrize("info", MAPPED, ids=label)
def test_an_op_agrees_or_refuses(info):
    verdicts = []
    for dtype, tolerance in TOLERANCES.items():
        for sample in samples(info, dtype):
            verdict = judge(info, mapping(info), sample, tolerance)
            if verdict.kind == "differs":
                assert is_documented(info.name, sample, verdict.detail), (verdict, dtype, sample)
            verdicts.append(verdict)
    assert any(verdict.kind == "agrees" for verdict in verdicts), set(verdicts)


def test_the_mappings_name_enough_real_ops():
    assert len({info.name for info in MAPPED}) >= 280
    assert MAPPINGS.keys() - {name for x in MAPPED for name in (x.name, label(x))} == set()


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: x.exp() * 1.001,
        lambda x: x.exp().astype(tt.f32),
        lambda x: x.exp()[None],
        lambda x: x.exp().detach() + x * 0,
    ],
    ids=["value", "dtype", "shape", "gradient"],
)
def test_a_wrong_op_is_noticed(wrong):
    info = next(info for info in op_db if info.name == "exp")
    assert judge(info, wrong, samples(info, torch.float64)[0], 1e-8).kind == "differs"
