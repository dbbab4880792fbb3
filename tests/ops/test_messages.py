"""The exact words of each refusal."""

import math

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import ConfigError, DeviceError, DTypeError, ShapeError, TapeError

NAMES = {
    "tt": tt,
    "np": np,
    "inf": math.inf,
    "x": tt.zeros(3, 4),
    "v": tt.zeros(3),
    "s": tt.zeros(),
    "n": tt.zeros(3, 4, dtype=tt.i64),
    "mask": tt.zeros(3, 4, dtype=tt.bool_),
}

REFUSALS = [
    (
        "tt.zeros(3, 4, 5, 6) * x",
        ShapeError,
        "cannot multiply [3, 4, 5, 6] with [3, 4]: 5 is not 3; "
        "`[..., None, None]` on [3, 4] would fit",
    ),
    (
        "tt.zeros(2, 5, 6) @ tt.zeros(3, 4, 5)",
        ShapeError,
        "cannot matmul [2, 5, 6] with [3, 4, 5]: 6 is not 4; the leading axes differ too, so check "
        "the order of the axes",
    ),
    (
        "x + v",
        ShapeError,
        "cannot add [3, 4] with [3]: 4 is not 3; keep the last axis of [3] with "
        "`keepdims=True`, or `.unsqueeze(-1)`",
    ),
    (
        "x[:, :1] - v",
        ShapeError,
        "cannot subtract [3, 1] with [3]: [3] has fewer axes and would enlarge [3, 1]; "
        "`.squeeze(1)` on [3, 1] would fit",
    ),
    (
        "x[:, None] - x[:2]",
        ShapeError,
        "cannot subtract [3, 1, 4] with [2, 4]: [2, 4] has fewer axes and would enlarge [3, 1, 4]; "
        "if you mean every pairing, `[None]` on [2, 4] gives it as many axes",
    ),
    ("x + x.T", ShapeError, "cannot add [3, 4] with [4, 3]: 3 is not 4; `.T` on one would fit"),
    ("x + n", DTypeError, "add cannot mix f32 with i64; convert one with `.astype(f32)`"),
    (
        "n * 0.5",
        DTypeError,
        "multiply cannot mix i64 with a float; convert the tensor with `.astype(f32)`",
    ),
    (
        "n / n",
        DTypeError,
        "divide needs a float tensor but gets i64; convert it with `.astype(f32)`",
    ),
    ("n ** -1", DTypeError, "a negative power of integers is no integer; use `.astype(f32)`"),
    ("n.astype(tt.u8) + 300", DTypeError, "add: 300 does not fit u8; convert with `.astype(i64)`"),
    (
        "mask + mask",
        DTypeError,
        "add needs numbers but gets bool_; convert with `.astype(f32)`, or combine masks with "
        "`&`, `|` and `~`",
    ),
    ("x & x", DTypeError, "logical-and needs a bool_ mask but gets f32; make one with `!= 0`"),
    ("x == [1, 2]", DTypeError, "cannot compare a tensor with a list; convert it with `tt.tensor`"),
    (
        "x @ x",
        ShapeError,
        "cannot matmul [3, 4] with [3, 4]: 4 is not 3; `.T` on the right would fit",
    ),
    ("s @ x", ShapeError, "cannot matmul [] with [3, 4]: a scalar has no axis; use `*`"),
    (
        "n.exp()",
        DTypeError,
        "exp needs a float tensor but gets i64; convert it with `.astype(f32)`",
    ),
    ("x.clamp(2, 1)", ConfigError, "clamp needs min <= max but gets 2 and 1"),
    ("x.dropout(1.5)", ConfigError, "dropout needs a probability in [0, 1] but gets 1.5"),
    (
        "x.masked_fill(x, 0)",
        DTypeError,
        "masked_fill needs a bool_ mask but gets f32; make one with `!= 0`",
    ),
    (
        "tt.where(x, x, x)",
        DTypeError,
        "where needs a bool_ mask but gets f32; make one with `!= 0`",
    ),
    ("x.sum(2)", ShapeError, "sum: axis 2 is out of range for [3, 4]; use -2 to 1"),
    (
        "x.sum(0, 1)",
        ShapeError,
        "sum needs True or False for keepdims but gets 1; several axes go in a tuple, as in "
        "`axis=(0, 1)`",
    ),
    ("x.sum((0, -2))", ShapeError, "sum: (0, -2) names an axis of [3, 4] twice"),
    ("x[:0].max()", ShapeError, "max has no answer over an empty axis of [0, 4]"),
    ("x.any()", DTypeError, "any needs a bool_ mask but gets f32; make one with `!= 0`"),
    (
        "x.reshape(5, 2)",
        ShapeError,
        "cannot reshape [3, 4] to [5, 2]: 12 elements are not 10",
    ),
    (
        "x.reshape(-1, 5)",
        ShapeError,
        "cannot reshape [3, 4] to [-1, 5]: 12 elements are not a multiple of 5",
    ),
    (
        "x.reshape((4, 3))",
        ShapeError,
        "reshape needs integer sizes, each an argument, but gets (4, 3); unpack it with `*`",
    ),
    (
        "x.permute(0, 0)",
        ShapeError,
        "permute needs each of the 2 axes of [3, 4] once but gets (0, 0)",
    ),
    ("x.squeeze(0)", ShapeError, "cannot squeeze axis 0 of [3, 4]: its size is 3, not 1"),
    (
        "x[None].T",
        ShapeError,
        "`.T` needs at most 2 axes but gets [1, 3, 4]; `.mT` swaps the last two",
    ),
    (
        "x.broadcast_to(3, 5)",
        ShapeError,
        "broadcast_to needs a tensor that broadcasts to [3, 5] but gets [3, 4]",
    ),
    ("x[3]", IndexError, "index 3 is out of range for axis 0 of [3, 4]; use -3 to 2"),
    ("x[:, [-5]]", IndexError, "index -5 is out of range for size 4; use 0 to 3"),
    ("x[0, 0, 0]", IndexError, "too many indices for [3, 4]: it has 2 axes but gets 3"),
    ("x[..., ...]", IndexError, "an index can hold only one `...`"),
    (
        "x[1.5]",
        DTypeError,
        "an index holds integers, slices, None, `...`, integer tensors, lists and masks, not float",
    ),
    (
        "x[v]",
        DTypeError,
        "indexing needs integer indices or a bool_ mask but gets f32; convert with `.astype(i64)`",
    ),
    ("x[: 3 / 2]", DTypeError, "a slice needs integer bounds but gets 1.5; `//` keeps integers"),
    ("x[::0]", ShapeError, "a slice needs a step other than 0"),
    (
        "x[mask.T]",
        IndexError,
        "indexing [3, 4] from axis 0 needs a mask of shape [3, 4] but gets [4, 3]",
    ),
    (
        "x[[0, 1], [0, 1, 2]]",
        IndexError,
        "index tensors of shapes [2] and [3] do not broadcast: 2 is not 3; `rows[:, None], "
        "columns` takes every pair",
    ),
    ("list(s)", ShapeError, "cannot iterate over a scalar; `.item()` gives its number"),
    (
        "x.item()",
        ShapeError,
        "`item()` needs one element but gets [3, 4]; reduce it first, as with `.mean()`, "
        "`.any()` or `.all()`",
    ),
    (
        "bool(x)",
        ShapeError,
        "a truth value needs one element but gets [3, 4]; reduce it first, as with `.mean()`, "
        "`.any()` or `.all()`",
    ),
    (
        "tt.concat([x, v])",
        ShapeError,
        "cannot concat [3, 4] with [3]: their ranks differ; `.unsqueeze` adds an axis",
    ),
    (
        "tt.concat([x, x[:2]], axis=1)",
        ShapeError,
        "cannot concat [3, 4] with [2, 4] on axis 1: 3 is not 2; axis=0 would fit",
    ),
    (
        "tt.concat([x, n])",
        DTypeError,
        "concat cannot mix f32 with i64; convert one with `.astype(f32)`",
    ),
    (
        "tt.concat([s, s])",
        ShapeError,
        "cannot concat scalars, which have no axis; `tt.stack` makes one",
    ),
    ("tt.concat([])", ShapeError, "concat needs at least one tensor"),
    (
        "tt.concat(x, x)",
        DTypeError,
        "concat takes its tensors in a list, as in `tt.concat([a, b], axis=0)`",
    ),
    (
        "tt.stack([x, x.T])",
        ShapeError,
        "cannot stack [3, 4] with [4, 3]: the shapes must be the same; `tt.concat` joins along "
        "an axis that they have",
    ),
    (
        "tt.stack([1.0, 2.0])",
        DTypeError,
        "stack needs a tensor but gets float; convert it with `tt.tensor`",
    ),
    (
        "x.split([1, 1])",
        ShapeError,
        "cannot split axis 0 of [3, 4] into [1, 1]: they add up to 2, not 3",
    ),
    ("x.split(0)", ShapeError, "split needs a size of 1 or more but gets 0"),
    ("x.chunk(0)", ShapeError, "chunk needs a count of 1 or more but gets 0"),
    (
        "x.with_slice(x[:2], axis=0, start=2)",
        ShapeError,
        "with_slice: [2, 4] does not fit in axis 0 of [3, 4] from position 2",
    ),
    (
        "x.with_slice(x[:2], axis=0, start=tt.tensor(2))",
        IndexError,
        "with_slice: start 2 is out of range for size 2; use 0 to 1",
    ),
    (
        "x.with_slice(v, axis=1)",
        ShapeError,
        "with_slice needs a value that matches [3, 4] off axis 1 but gets [3]",
    ),
    (
        "x.pad((1, 2, 3))",
        ShapeError,
        "pad needs widths in pairs of (before, after) but gets (1, 2, 3)",
    ),
    (
        "x.pad([(1, 1)])",
        ShapeError,
        "pad needs a pair of widths for each of 2 axes of [3, 4] but gets 1; `axis=` says which"
        " axes are meant",
    ),
    (
        "x.pad((-3, -2))",
        ShapeError,
        "cannot pad an axis of size 4 in [3, 4] by (-3, -2): that crops more than there is",
    ),
    (
        'x.pad((4, 0), mode="reflect")',
        ShapeError,
        "cannot pad an axis of size 4 in [3, 4] by (4, 0): reflection needs widths below the size",
    ),
    (
        'x.pad((1, 1), mode="edge")',
        ConfigError,
        "pad takes a mode among constant, reflect, replicate, circular, not 'edge'",
    ),
    (
        "n.pad((1, 1), value=0.5)",
        DTypeError,
        "pad cannot mix i64 with a float; convert the tensor with `.astype(f32)`",
    ),
    (
        "x.roll((1, 2), 0)",
        ShapeError,
        "roll needs an axis for each shift but gets (1, 2) and axis=0",
    ),
    ("v.tril()", ShapeError, "tril needs at least 2 axes but gets [3]"),
    ("x.gather(1, n)", DTypeError, "gather takes the index first, then `axis=`"),
    (
        "x.gather(n.T)",
        ShapeError,
        "gather needs an index that matches [3, 4] off axis -1 but gets [4, 3]",
    ),
    ("x.gather(n + 4)", IndexError, "gather: index 4 is out of range for size 4; use 0 to 3"),
    (
        "x.gather_last_dim(n[:, 0] - 1)",
        IndexError,
        "gather_last_dim: index -1 is out of range for size 4; use 0 to 3",
    ),
    ("x.scatter_add(n, v)", ShapeError, "scatter_add needs a source of shape [3, 4] but gets [3]"),
    ("x.topk(5)", ShapeError, "topk needs k from 0 to 4 on axis -1 of [3, 4] but gets 5"),
    (
        "tt.categorical(n)",
        DTypeError,
        "categorical needs float logits but gets i64; convert it with `.astype(f32)`",
    ),
    (
        "tt.categorical(x - inf)",
        IndexError,
        "categorical has no class to draw from logits that hold NaN, inf or only -inf",
    ),
    (
        'tt.einsum("ij,jk->ik", x, x)',
        ShapeError,
        "einsum 'ij,jk->ik': j is 4 in [3, 4] but 3 in [3, 4]",
    ),
    ('tt.einsum("ijk", x)', ShapeError, "einsum 'ijk': 'ijk' names 3 axes but gets [3, 4]"),
    ('tt.einsum("ij,jk", x)', ShapeError, "einsum 'ij,jk' names 2 operands but gets 1"),
    ('tt.einsum("ij->k", x)', ShapeError, "einsum 'ij->k': the result's axis k is in no operand"),
    ('tt.einsum("ij->ii", x)', ShapeError, "einsum 'ij->ii': the result names axis i twice"),
    (
        'tt.einsum("i1", x)',
        ShapeError,
        "einsum 'i1' is malformed; write a letter for each axis, as in 'ij,jk->ik'",
    ),
    (
        'tt.rearrange(x, "a (b c) -> a b c", b=3)',
        ShapeError,
        "rearrange 'a (b c) -> a b c' cannot split axis 1 of [3, 4]: 4 is not a multiple of 3",
    ),
    (
        'tt.rearrange(x, "a (b c) -> a b c")',
        ShapeError,
        "rearrange 'a (b c) -> a b c' cannot tell b from c; give a size, as in `b=`",
    ),
    (
        'tt.rearrange(x, "a b -> a")',
        ShapeError,
        "rearrange 'a b -> a': b is on one side only; it cannot add or drop an axis",
    ),
    (
        'tt.rearrange(x, "a b c -> c b a")',
        ShapeError,
        "rearrange 'a b c -> c b a' names 3 axes but gets [3, 4]",
    ),
    (
        'tt.rearrange(x, "a b -> b a", a=4)',
        ShapeError,
        "rearrange 'a b -> b a' needs axis 0 of [3, 4] to be 4, but it is 3",
    ),
    (
        'tt.rearrange(x, "a b -> b a", c=4)',
        ShapeError,
        "rearrange 'a b -> b a' has no axis named c",
    ),
    (
        'tt.rearrange(x, "a (b 2) -> a b 2")',
        ShapeError,
        "rearrange 'a (b 2) -> a b 2' takes no number but 1; name the axis and pass its size by"
        " keyword",
    ),
    (
        "tt.zeros((3, 4))",
        ShapeError,
        "zeros needs integer sizes, each an argument, but gets (3, 4); unpack it with `*`",
    ),
    ("tt.zeros(-1)", ShapeError, "zeros needs sizes of zero or more but gets [-1]"),
    (
        "tt.zeros(3, dtype=np.float32)",
        DTypeError,
        "<class 'numpy.float32'> is not a dtype of typedtensor; use one of its f16, bf16, f32, "
        "f64, i32, i64, u8, bool_",
    ),
    (
        'tt.zeros(3, device="tpu")',
        DeviceError,
        'there is no device \'tpu\'; use "cpu", "cuda" or a card such as "cuda:1"',
    ),
    (
        "tt.rand(3, dtype=tt.i64)",
        DTypeError,
        "rand draws floats, not i64; `randint` draws integers",
    ),
    ("tt.randn(3, rng=0)", ConfigError, "rng= takes a `numpy.random.default_rng(seed)`, not 0"),
    ("tt.randint(3, high=0)", ConfigError, "randint needs low < high but gets 0 and 0"),
    (
        "tt.arange(0, 1, 0.1)",
        DTypeError,
        "arange counts in integers; pass `dtype=f32` for floats and scale them, or use "
        "`tt.linspace(start, stop, steps)`",
    ),
    (
        "tt.tensor([1.5], dtype=tt.i64)",
        DTypeError,
        "cannot make i64 from floats without losing their fractions; make a float tensor and "
        "call `.astype(i64)` if you mean that",
    ),
    (
        'tt.tensor(["a"])',
        DTypeError,
        "a tensor holds real numbers or truth values, not <U1; convert the data first, as with "
        "`numpy.asarray(data, dtype=float)`",
    ),
    (
        "tt.tensor(np.zeros(2, np.int16))",
        DTypeError,
        "typedtensor has no int16; pass `dtype=tt.i64` to convert",
    ),
    (
        "x.assign(v)",
        ShapeError,
        "assign needs a value of shape [3, 4] but gets [3]; it does not broadcast, so use "
        "`.broadcast_to` or a plain number",
    ),
    ("x.randomize(0.5)", ConfigError, "randomize needs a `tt.Distribution` first but gets 0.5"),
    ("x.to(tt.f64)", DeviceError, "`to` takes a device; for a dtype write `.astype(f64)`"),
    (
        "x.sum().backward()",
        TapeError,
        "backward needs a tensor that owns a tape but gets NoTape; call `.trace()` on the "
        "input, and do not `.detach()` on the way",
    ),
    (
        "x.trace().backward()",
        ShapeError,
        "backward needs a scalar but gets [3, 4]; reduce it with `.mean()` or `.sum()`",
    ),
    ("x.sum(dim=0)", TypeError, "sum has no `dim=`; write `axis=`"),
    ("x.mean(0, keepdim=True)", TypeError, "mean has no `keepdim=`; write `keepdims=`"),
    ("x.unsqueeze(dim=0)", TypeError, "unsqueeze has no `dim=`; write `axis=`"),
    ("tt.concat([x, x], dim=1)", TypeError, "concat has no `dim=`; write `axis=`"),
    (
        "tt.randn(3, requires_grad=True)",
        TypeError,
        "randn has no `requires_grad=`; `x = x.trace()` asks for a gradient, and "
        "`nn.parameter(x)` makes a parameter",
    ),
    (
        "x.trace().sum().backward(retain_graph=True)",
        TypeError,
        "backward has no `retain_graph=`; write `keep=True`",
    ),
    ("x.view(12)", AttributeError, "a tensor has no `view`; use `.reshape`"),
    (
        "x.transpose(0, 1)",
        AttributeError,
        "a tensor has no `transpose`; use `.swapaxes(a, b)`, `.permute(...)`, `.T` or `.mT`",
    ),
    (
        "x.size(0)",
        AttributeError,
        "a tensor has no `size`; use `.shape`, `.shape[axis]` or `.numel()`",
    ),
    (
        "x.grad",
        AttributeError,
        "a tensor has no `grad`; gradients are a value: `grads = loss.backward()`, then `grads[x]`",
    ),
    (
        "x.requires_grad = True",
        AttributeError,
        "a tensor has no `requires_grad`; `x = x.trace()` asks for a gradient, and "
        "`nn.parameter(x)` makes a parameter; `layer.freeze()` stops a layer's training, and "
        "`nn.VarStore.of(model).trainable_variables()` lists what is not frozen",
    ),
    ("x.long()", AttributeError, "a tensor has no `long`; use `.astype(tt.i64)`"),
]


@pytest.mark.parametrize(("code", "error", "message"), REFUSALS, ids=[row[0] for row in REFUSALS])
def test_refusal(code, error, message):
    with pytest.raises(error) as caught:
        exec(code, dict(NAMES))
    assert str(caught.value) == message


def test_numpy_takes_a_scalar_for_one_that_cannot_be_iterated():
    """matplotlib asks this of each element of what it plots."""
    assert not np.iterable(tt.zeros())
    assert np.iterable(tt.zeros(2))
