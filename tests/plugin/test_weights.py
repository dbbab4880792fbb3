"""Lost gradients and a layer's dtype: the checker refuses only what the run time does."""

from itertools import product
from random import Random

import pytest

import typedtensor as tt
from benchmarks.mutation.observing import check

HEADER = """\
import copy
import typedtensor as tt
from typedtensor import nn
data, constant, weight = tt.rand(4, 4), tt.ones(4, 4), nn.parameter(tt.rand(4, 4))
cut, traced = weight * data, tt.rand(4, 4).trace()
ids, steps = tt.randint(4, 4, high=4), tt.zeros(4, 4, dtype=tt.i64)
"""
KINDS = ["data", "constant", "weight", "cut", "traced"]
LAYERS = """
    Linear(4,4)(a) LayerNorm(4)(a) LayerNorm(4,elementwise_affine=False)(a) RMSNorm(4)(a) ReLU()(a)
    BatchNorm1d(4)(a) BatchNorm1d(4,affine=False)(a) BatchNorm1d(4,1e-5,0.1,False)(a) PReLU()(a)
    GroupNorm(2,4)(a) Dropout(0.1)(a) GRUCell(4,4)(a) Residual(nn.Linear(4,4))(a)
    Conv1d(4,4,1)(a[None]) ConvTranspose1d(4,4,1)(a[None]) InstanceNorm1d(4)(a[None])
    InstanceNorm1d(4,affine=True)(a[None]) MultiheadAttention(4,2)(a[None]) LSTM(4,4)(a[None])[0]
    TransformerEncoderLayer(4,2,8)(a[None]) Linear(4,4,dtype=tt.f64)(a) Linear(4,4).double()(a)
    Linear(4,4).to(tt.f16)(a) Linear(4,4).to("cpu")(a) Linear(4,4).freeze()(a)
""".split()  # noqa: SIM905
OPS = """
    a.T a[ids] a[steps] a.exp() a.detach() a.duplicate() a.clone() a.trace() a.round() a.dropout()
    a.argmax(0).astype(tt.f32) a.chunk(2)[0] a.topk(2)[0] a.topk(2)[1].astype(tt.f32) list(a)[0]
    tt.zeros_like(a) tt.rand_like(a) tt.tensor(a) tt.tensor(a.numpy()) nn.buffer(a) nn.parameter(a)
    copy.deepcopy(a) tt.compile(abs)(a) tt.recompute(abs)(a) tt.vmap(tt.maximum)(a,b) a.tape_like(b)
    next(iter(tt.data.batches(a,size=2))) nn.embedding(ids,a) nn.embedding(steps,a) a+b a@b
    (a>b).astype(tt.f32) tt.where(ids>0,a,b) tt.concat([a,b]) a.clamp(min=b) a.scatter(ids,b)
    nn.mse_loss(a,b) nn.cross_entropy(a,ids[0],b[0]) nn.layer_norm(a,4,b[0]) nn.GRUCell(4,4)(a,b)
    nn.batch_norm(a,b[0].clone(),b[1].clone(),training=True) nn.attention(a[None],b[None],b[None])
    tt.distributions.Normal(a,1.0).log_prob(b) tt.meshgrid(a[0],b[0],indexing="ij")[0]
""".split()  # noqa: SIM905
USES = ["y.sum() * traced", "y.sum() * weight * traced", "y.sum() * data * traced"]


def verdicts(programs, error):
    """For each program that raises this error or none: whether it does, and is refused."""
    for program in programs:
        try:
            exec(HEADER + program, {})
        except tt.TypedTensorError as found:
            if not isinstance(found, error):
                continue
            yield program, True, bool(check(HEADER + program).problems)
        else:
            yield program, False, bool(check(HEADER + program).problems)


def assert_agreement(found, least):
    assert [program for program, raises, is_refused in found if is_refused and not raises] == []
    refused = [is_refused for _, raises, is_refused in found if raises]
    assert sum(refused) > least * len(refused) > 0


def test_a_lost_gradient_is_found():
    every = product([*OPS, *(f"nn.{layer}" for layer in LAYERS)], KINDS, KINDS, USES)
    chosen = Random(0).sample(list(every), 600)
    programs = (f"a, b = {a}, {b}\ny = {op}\n{use}" for op, a, b, use in chosen)
    assert_agreement(list(verdicts(programs, tt.TapeError)), least=0.7)


def test_an_input_of_another_dtype_than_its_layer_is_found():
    every = product(LAYERS, ["f16", "bf16", "f32", "f64"])
    programs = (f"a = data.astype(tt.{dtype})\nnn.{layer}" for layer, dtype in every)
    assert_agreement(list(verdicts(programs, tt.DTypeError)), least=0.7)


@pytest.mark.parametrize(
    "program",
    [
        """
class Norm(nn.Module):
    def __init__(self):
        self.mean, self.gain = nn.buffer(tt.zeros(4)), nn.parameter(tt.ones(4))
    def forward(self, x):
        self.mean = x.detach().mean(axis=0)
        return x - self.gain * self.mean
Norm()(traced)
""",
        """
layer = nn.Linear(4, 4, bias=False)
layer.weight = nn.buffer(tt.ones(4, 4, dtype=tt.f64))
layer(data.astype(tt.f64)) * traced.astype(tt.f64)
""",
        "copy.deepcopy([cut])[0].sum() * traced",
        """
def step(target, learns):
    return target(data) * traced if learns else target(data)
for layer in [nn.Linear(4, 4)]:
    step(layer, False)
    getattr(layer, "freeze")()
    step(layer, True)
""",
    ],
    ids=["a buffer is replaced", "a weight is replaced", "a copy", "frozen by name"],
)
def test_a_change_in_place_is_no_alarm(program):
    exec(HEADER + program, {})
    assert check(HEADER + program).problems == []
