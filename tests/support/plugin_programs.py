"""Random programs over literal sizes, and the comparison of mypy's verdict with the run time's.

Run it alone for a long check: `cd tests; python -m support.plugin_programs COUNT [SEED]`.
"""

import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import typedtensor as tt
from support.plugin import Mypy

HEADER = """\
import typedtensor as tt
from typedtensor import bf16, bool_, f32, f64, i32, i64, nn, u8
"""
DTYPES = ["f32"] * 8 + ["f64", "bf16", "i64", "i64", "i32", "u8", "bool_"]
UNARY = """relu exp tanh abs square sign gelu softmax cumsum tril flip clone trace trace detach
sin cos log sigmoid sqrt rsqrt erf silu softplus leaky_relu log_softmax triu dropout log1p expm1
floor ceil round isnan isfinite cumprod argsort sum_last_dim max_last_dim traced duplicate"""
REDUCTIONS = "sum mean max min var std norm prod argmax argmin any all logsumexp"
OPERATORS = ["+", "-", "*", "/", "**", "<", ">=", "==", "!=", "&", "|", "^"]
ACTIVATIONS = "ReLU ReLU6 LeakyReLU ELU GELU SiLU Mish Sigmoid Tanh Softplus Dropout Identity"
LOSSES = "mse_loss l1_loss huber_loss smooth_l1_loss kl_div binary_cross_entropy_with_logits"
CODES = {tt.DTypeError: "dtype", tt.TapeError: "tape"}


class Writer:
    """Writes expressions that usually fit the tensors made so far, and sometimes do not."""

    def __init__(self, random):
        self.random, self.tensors = random, {}

    def pick(self, *options):
        return self.random.choice(options)

    def flag(self):
        return self.pick(True, False)

    def size(self):
        return self.pick(1, 1, 2, 2, 3, 4, 6)

    def near(self, size):
        return size if self.random.random() < 0.92 else self.size()

    def written(self, size):
        size = self.near(size)
        return self.pick(str(size), str(size), f"{size + 1} - 1", f"{2 * size} // 2")

    def sizes(self, shape):
        return "".join(f"{self.written(size)}, " for size in shape)

    def axis(self, x, extra=0):
        rank = x.ndim + extra
        return self.random.randrange(-rank, rank) if rank and self.near(0) == 0 else rank

    def fresh(self, shape, dtype):
        dtype = dtype if self.near(0) == 0 else self.pick(*DTYPES)
        return f"tt.ones({self.sizes(shape)}dtype={dtype}){self.pick('', '', '', '.trace()')}"

    def first(self):
        shape = [self.size() for _ in range(self.pick(0, 1, 2, 2, 2, 3, 3, 4, 4))]
        dtype, size = self.pick(*DTYPES), self.written(self.size())
        return self.pick(
            *[self.fresh(shape, dtype)] * 12,
            f"tt.{self.pick('rand', 'randn', 'zeros')}({self.sizes(shape)}dtype={dtype})",
            f"tt.full({self.sizes(shape)}value={self.pick('2', '0.5', 'True')})",
            f"tt.randint({self.sizes(shape)}high=2)",
            f"tt.arange({self.pick(0, 1)}, {size}, {self.pick(1, 2)}, dtype={dtype})",
            self.pick(f"tt.eye({size})", f"tt.linspace(0, 1, {size})", f"tt.randperm({size})"),
            f"tt.tensor([[{self.pick('1', '1.5', 'True')}] * ({size}) for _ in range(2)])",
        )

    def partner(self, x):
        shape = [self.pick(size, size, 1) for size in x.shape][self.pick(0, 0, 1, 2) :]
        return self.pick(self.fresh(shape, x.dtype), self.fresh(shape, x.dtype), *self.tensors)

    def expression(self):
        name = self.pick(*self.tensors, list(self.tensors)[-1])
        kinds = self.elementwise, self.reduction, self.layout, self.indexing, self.joining
        kinds += self.product, self.layer, self.sliding, self.loss
        return self.pick(*kinds)(name, self.tensors[name])

    def elementwise(self, v, x):
        operator, other = self.pick(*OPERATORS), self.partner(x)
        scalar = self.pick("2", "0.5", "300", "True")
        return self.pick(
            f"{v}.{self.pick(*UNARY.split())}()",
            f"{v} {operator} {other}",
            f"{other} {operator} {v}",
            f"{v} {operator} {scalar}",
            f"{scalar} {self.pick('+', '-', '*', '/')} {v}",
            self.pick(f"-{v}", f"~{v}", f"abs({v})", f"tt.zeros_like({v})", f"tt.randn_like({v})"),
            f"{v} {self.pick('//', '%')} {self.pick('2', '0.5', self.fresh(x.shape[1:], x.dtype))}",
            f"{v}.astype({self.pick(*DTYPES)})",
            f"{v}.clamp({self.pick('min', 'max')}={self.pick(scalar, other)})",
            f"nn.{self.pick(*ACTIVATIONS.split())}()({v})",
            f"nn.{self.pick('Softmax', 'LogSoftmax')}({self.axis(x)})({v})",
            f"tt.where({self.fresh(x.shape[1:], 'bool_')}, {v}, {self.pick(other, '0')})",
            f"{v}.masked_fill({self.fresh(x.shape[-1:], 'bool_')}, 1)",
            f"tt.{self.pick('maximum', 'minimum')}({v}, {other})",
            f"{v}.tape_like({other})",
        )

    def reduction(self, v, x):
        axis = self.pick(self.axis(x), self.axis(x), None, (0, self.axis(x)))
        name = self.pick(*REDUCTIONS.split())
        axis = self.axis(x) if name.startswith("arg") else axis
        return self.pick(
            f"{v}.{name}(axis={axis}, keepdims={self.flag()})",
            f"{v}.{name}()",
            f"{v}.{self.pick('cumsum', 'cumprod', 'argsort', 'softmax', 'flip')}({self.axis(x)})",
            f"{v}.sort({self.axis(x)}).{self.pick('values', 'indices')}",
            f"{v}.topk({self.pick(1, 2)}, axis={self.axis(x)}).{self.pick('values', 'indices')}",
        )

    def layout(self, v, x):
        order = self.random.sample(range(x.ndim), x.ndim)
        return self.pick(
            f"{v}.reshape({self.sizes(x.shape[i] for i in order)})",
            f"{v}.reshape({self.sizes(x.shape[:1])}-1)",
            f"{v}.reshape(*{v}.shape[:-1], -1, {self.pick(1, 2)})",
            f"{v}.permute({self.sizes(order)})",
            f"{v}.swapaxes({self.axis(x)}, {self.axis(x)})",
            f"{v}.flatten({self.axis(x)})",
            f"{v}.squeeze({self.axis(x)})",
            f"{v}.unsqueeze({self.axis(x, 1)})",
            f"{v}.{self.pick('T', 'mT')}",
            f"{v}.broadcast_to(2, {self.sizes(x.shape)})",
            f"{v}.pad((1, {self.pick(0, 2)}), mode={self.pick('constant', 'reflect')!r})",
            f"{v}.roll(1, {self.axis(x)})",
            f"{v}.tile({self.sizes([self.pick(1, 2)] * self.pick(1, 2, 3))})",
            f"{v}.repeat_interleave(2, axis={self.pick(None, self.axis(x))})",
            f"{v}.reshape({v}.numel(), *[1] * {v}.ndim)",
            f"tt.rearrange({v}, '... (a b) -> b ... a', b={self.pick(1, 2)})",
        )

    def indexing(self, v, x):
        ids = f"tt.zeros({self.sizes([self.size()])}dtype=i64)"
        items = ("0", "-1", "1", ":", ":", "1:", ":-1", "::2", "::-1", "2:5", "None", ids, "[0, 0]")
        key = [self.pick(*items) for _ in range(self.random.randint(1, max(x.ndim, 1)))]
        if self.pick(True, False, False):
            key.insert(self.random.randrange(len(key) + 1), "...")
        gathered = f"tt.zeros({self.sizes(x.shape[:-1])}1, dtype=i64)"
        source = self.fresh((*x.shape[:-1], 1), x.dtype)
        return self.pick(
            *[f"{v}[{', '.join(key)}]"] * 8,
            f"{v}.gather({gathered})",
            f"{v}.gather_last_dim(tt.zeros({self.sizes(x.shape[:-1])}dtype=i64))",
            f"{v}.scatter_add({gathered}, {source})",
            f"{v}.with_slice({source}, axis=-1, start={self.pick(0, 1)})",
            f"tt.data.one_hot(tt.zeros_like({v}), {self.written(self.size())})",
        )

    def joining(self, v, x):
        other = self.pick(self.fresh(x.shape, x.dtype), v)
        return self.pick(
            f"tt.concat([{v}, {other}], axis={self.axis(x)})",
            f"tt.stack(({other}, {v}, {v}), axis={self.axis(x, 1)})",
            f"{v}.split({self.pick(1, 2, 4)}, axis={self.axis(x)})[-1]",
            f"{v}.chunk({self.pick(1, 2)}, axis={self.axis(x)})[0]",
            f"{v}.unbind({self.axis(x)})[-1]",
            f"tt.concat([{v}] + [{other} for _ in range({self.pick(1, 2)})], {self.axis(x)})",
        )

    def product(self, v, x):
        right = self.fresh((*x.shape[-1:], self.size())[: self.pick(1, 2, 2)], x.dtype)
        return self.pick(
            f"{v} @ {right}",
            f"{v} @ {v}.mT" if x.ndim > 1 else f"{v} @ {v}",
            f"tt.einsum('...i,ij->j...', {v}, {right})",
            f"nn.attention({v}, {v}, {self.fresh((*x.shape[:-1], 2), x.dtype)})",
        )

    def layer(self, v, x):
        if x.dtype is not tt.f32:  # A parameter's dtype is not known statically.
            return f"{v}.astype(f32)"
        before, last = (self.written(size) for size in (2, 2, *x.shape)[-2:])
        channels, hidden = self.written((*x.shape, 2, 2)[1]), self.size()
        layers = [
            f"nn.Linear({last}, {hidden})",
            f"nn.{self.pick('LayerNorm', 'RMSNorm')}({self.pick(last, f'({before}, {last})')})",
            f"nn.GroupNorm({self.pick(1, 2)}, {channels})",
            f"nn.BatchNorm{self.pick(1, 2, 3)}d({channels}).eval()",
            f"nn.PReLU({channels})",
            f"nn.MultiheadAttention({last}, {self.pick(1, 2)})",
            f"nn.TransformerEncoderLayer({last}, {self.pick(1, 2)}, 4)",
            f"nn.GRUCell({last}, {hidden})",
            f"nn.Sequential(nn.Linear({last}, {hidden}), nn.ReLU(), "
            f"nn.Linear({self.written(hidden)}, 2))",
            f"nn.Residual(nn.Linear({last}, {last}))",
            "nn.Flatten()",
        ]
        rnn = f"nn.{self.pick('GRU', 'LSTM')}({last}, {hidden}, bidirectional={self.flag()})"
        results = [f"{layer}({v})" for layer in layers]
        return self.uncut(self.pick(*results, f"{rnn}({v})[0]"), x)

    def sliding(self, v, x):
        if x.dtype is not tt.f32:
            return f"{v}.astype(f32)"
        rank = self.near(min(max(x.ndim - self.pick(1, 2, 2), 1), 3)) % 4 or 1
        channels = self.written((2, 2, 2, 2, *x.shape)[-rank - 1])
        kernel, stride, padding = self.pick(1, 2, 3), self.pick(1, 2), self.pick(0, 0, 1)
        options = self.pick(f"stride={stride}", f"dilation={stride}", f"groups={stride}")
        weight = self.fresh((2, (2, 2, 2, 2, *x.shape)[-rank - 1], *[kernel] * rank), "f32")
        pool = self.pick("Max", "Avg")
        layer = self.pick(
            f"nn.Conv{rank}d({channels}, 2, {kernel}, {options}, padding={padding})",
            f"nn.Conv{rank}d({channels}, 2, {kernel}, {options}, padding='same')",
            f"nn.ConvTranspose{rank}d({channels}, 2, {(kernel, 2, 1)[:rank]}, {options})",
            f"nn.{pool}Pool{rank}d({kernel}, {stride}, {padding}, ceil_mode={self.flag()})",
            f"nn.Adaptive{pool}Pool{rank}d({self.size()})",
            f"nn.Upsample(scale_factor={stride})",
        )
        return self.pick(
            *[self.uncut(f"{layer}({v})", x)] * 6,
            f"nn.conv{rank}d({v}, {weight}, stride={stride}, padding={padding})",
            f"nn.{pool.lower()}_pool{rank}d({v}, {kernel})",
            f"nn.interpolate({v}, size={self.size()})",
        )

    def uncut(self, result, x):
        """What a layer gives without a tape is cut, which only the run time knows."""
        return result if x._owns_tape else f"{result}.detach()"

    def loss(self, v, x):
        loss, reduction = self.pick(*LOSSES.split()), self.pick("'mean'", "'none'")
        labels = f"tt.zeros({self.sizes(x.shape[:-1])}dtype={self.pick('i64', 'i64', 'f32')})"
        return self.pick(
            f"nn.{loss}({v}, {self.fresh(x.shape, x.dtype)}, reduction={reduction})",
            f"nn.{self.pick('cross_entropy', 'nll_loss')}({v}, {labels}, reduction={reduction})",
            f"nn.embedding({labels}, {v})",
            f"({self.pick(v, f'{v}.sum()')}.backward(keep=True), {v})[1]",
        )


def type_of(x):
    rest = f"{'OwnsTape' if x._owns_tape else 'NoTape'}, {x.dtype}"
    sizes = "".join(f"Literal[{size}], " for size in x.shape)
    return (
        f"Tensor{x.ndim}D[{sizes}{rest}]" if x.ndim < 7 else f"Tensor[tuple[{sizes[:-2]}], {rest}]"
    )


def write(random):
    """A program's lines, each with what the run time makes of it: a type, or a final error."""
    writer, scope, lines = Writer(random), {}, []
    exec(HEADER, scope)
    for number in range(random.randint(2, 7)):
        expression = writer.expression() if writer.tensors else writer.first()
        try:
            with warnings.catch_warnings(action="ignore"):
                x = eval(expression, scope)
        except (tt.TypedTensorError, IndexError) as error:
            code = next((code for cls, code in CODES.items() if isinstance(error, cls)), "shape")
            return [*lines, (f"v{number} = {expression}", f"{error}  [{code}]")]
        lines.append((f"v{number} = {expression}; reveal_type(v{number})", type_of(x)))
        if 0 in x.shape or x.data().size > 5000:  # Whether an index fits an empty axis is a value.
            break
        scope[f"v{number}"] = writer.tensors[f"v{number}"] = x
    return lines


def generate(count, number):
    found = []

    @seed(number)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def collect(random):
        found.append(write(random))

    collect()
    return found


def _short(text):
    for module in ("_tensor.ranks", "_tensor.tensor", "_tensor.core", "_devices.dtypes"):
        text = text.replace(f"typedtensor.{module}.", "")
    return text.removeprefix('Revealed type is "').removesuffix('"')


def disagreements(programs, mypy):
    """The programs in which mypy says of some line anything but what the run time says."""
    source, starts = HEADER.splitlines(), []
    for number, program in enumerate(programs):
        source.append(f"def program{number}() -> None:")
        starts.append(len(source) + 1)
        source += [f"    {line}" for line, _ in program]
    said = {}
    for line, text in mypy.check({"generated": "\n".join(source)})["generated"]:
        said.setdefault(line, []).append(_short(text))
    found = []
    for start, program in zip(starts, programs, strict=True):
        for at, (_, expected) in enumerate(program):
            if said.get(start + at) != [expected]:
                code = "\n".join(line.partition(";")[0] for line, _ in program[: at + 1])
                found.append(f"{code}\n  run time: {expected}\n  mypy: {said.get(start + at)}")
                break
    return found


if __name__ == "__main__":
    programs = generate(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
    with TemporaryDirectory() as folder:
        wrong = disagreements(programs, Mypy(Path(folder)))
    refused = sum(program[-1][1].endswith("]") and "  [" in program[-1][1] for program in programs)
    print(*wrong, sep="\n\n")
    print(f"{len(programs)} programs, {refused} refused at run time, {len(wrong)} disagreements")
    sys.exit(bool(wrong))
