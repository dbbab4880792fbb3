"""mypy must find these types, and running it must find the same shapes."""

from typing import Any, Generic, TypeVar, assert_type
from typing import Literal as L

import typedtensor as tt
from typedtensor import (
    Add,
    Div,
    Mul,
    NoTape,
    OwnsTape,
    Sub,
    Tape,
    Tensor0D,
    Tensor1D,
    Tensor2D,
    Tensor3D,
    Tensor4D,
    f64,
    i64,
    nn,
)

B = TypeVar("B", bound=int)
C = TypeVar("C", bound=int)
D = TypeVar("D", bound=int)
H = TypeVar("H", bound=int)
S = TypeVar("S", bound=int)
T = TypeVar("T", bound=int)
W = TypeVar("W", bound=int)
Tp = TypeVar("Tp", bound=Tape)

image = tt.randn(2, 3, 12, 10)
assert_type(nn.Conv2d(3, 8, 3)(image), Tensor4D[L[2], L[8], L[10], L[8]])
assert_type(nn.Conv2d(3, 8, (3, 5), (2, 1), (1, 0))(image), Tensor4D[L[2], L[8], L[6], L[6]])
assert_type(nn.Conv2d(3, 6, 3, dilation=2, groups=3)(image), Tensor4D[L[2], L[6], L[8], L[6]])
assert_type(nn.Conv2d(3, 8, 4, padding="same")(image), Tensor4D[L[2], L[8], L[12], L[10]])
assert_type(nn.Conv1d(12, 4, 3, stride=2)(image[0]), Tensor3D[L[3], L[4], L[4]])
assert_type(nn.ConvTranspose2d(3, 1, 3, 2, 1, 1)(image), Tensor4D[L[2], L[1], L[24], L[20]])
assert_type(nn.conv2d(image, tt.ones(5, 3, 2, 2), stride=2), Tensor4D[L[2], L[5], L[6], L[5]])
assert_type(nn.MaxPool2d(3, ceil_mode=True)(image), Tensor4D[L[2], L[3], L[4], L[4]])
assert_type(nn.AvgPool2d(3, 2, 1)(image.trace()), Tensor4D[L[2], L[3], L[6], L[5], OwnsTape])
assert_type(nn.max_pool2d(image, (2, 5)), Tensor4D[L[2], L[3], L[6], L[2]])
assert_type(nn.AdaptiveAvgPool2d((None, 4))(image), Tensor4D[L[2], L[3], L[12], L[4]])
assert_type(nn.AdaptiveMaxPool1d(1)(image[0]), Tensor3D[L[3], L[12], L[1]])
assert_type(nn.Upsample(scale_factor=2.0)(image), Tensor4D[L[2], L[3], L[24], L[20]])
assert_type(nn.Upsample((5, 7), mode="bilinear")(image), Tensor4D[L[2], L[3], L[5], L[7]])
assert_type(nn.interpolate(image, scale_factor=0.5), Tensor4D[L[2], L[3], L[6], L[5]])
assert_type(nn.BatchNorm2d(3)(image.trace()), Tensor4D[L[2], L[3], L[12], L[10], OwnsTape])
assert_type(nn.GroupNorm(1, 3)(image), Tensor4D[L[2], L[3], L[12], L[10]])
assert_type(nn.LayerNorm([12, 10])(image), Tensor4D[L[2], L[3], L[12], L[10]])
assert_type(nn.RMSNorm(10)(image[0, 0]), Tensor2D[L[12], L[10]])

text = tt.randn(2, 5, 8)
assert_type(nn.Embedding(9, 4)(tt.arange(3).trace()), Tensor2D[L[3], L[4], OwnsTape, Any])
assert_type(nn.MultiheadAttention(8, 2)(text, causal=True), Tensor3D[L[2], L[5], L[8]])
mixed, weights = nn.MultiheadAttention(8, 4, kdim=3, vdim=3)(
    text, tt.randn(2, 7, 3), need_weights=True
)
assert_type(weights, Tensor4D[L[2], L[4], L[5], L[7]])
assert_type(nn.TransformerEncoderLayer(8, 2, 16)(text), Tensor3D[L[2], L[5], L[8]])
assert_type(
    nn.TransformerDecoderLayer(8, 2, 16)(text, text.trace()), Tensor3D[L[2], L[5], L[8], OwnsTape]
)
output, (h, c) = nn.LSTM(8, 3, 2, bidirectional=True)(text.trace(), lengths=[5, 1])
assert_type(output, Tensor3D[L[2], L[5], L[6], OwnsTape])
assert_type(c, Tensor3D[L[4], L[2], L[3], OwnsTape])
assert_type(nn.GRU(8, 3)(text, tt.zeros(1, 2, 3))[1], Tensor3D[L[1], L[2], L[3]])
assert_type(nn.LSTMCell(8, 3)(text[:, 0], (h[0], c[0]))[0], Tensor2D[L[2], L[3], OwnsTape])
assert_type(nn.RNN(8, 3, 2, "relu")(text)[1], Tensor3D[L[2], L[2], L[3]])
assert_type(nn.GRUCell(8, 3)(text[:, 0]), Tensor2D[L[2], L[3]])

labels = tt.zeros(2, 5, dtype=i64)
assert_type(nn.cross_entropy(text.trace(), labels), Tensor0D[OwnsTape])
assert_type(nn.cross_entropy(text, text.softmax(), reduction="none"), Tensor2D[L[2], L[5]])
assert_type(nn.mse_loss(text.astype(f64), text.astype(f64).trace()), Tensor0D[OwnsTape, f64])
assert_type(nn.kl_div(text, text.exp(), reduction="batchmean"), Tensor0D[NoTape])


class Hourglass(nn.Module, Generic[C]):
    def __init__(self, channels: C) -> None:
        self.down = nn.Conv2d(channels, 2 * channels, 4, stride=2, padding=1)
        self.norm = nn.BatchNorm2d(2 * channels)
        self.up = nn.ConvTranspose2d(2 * channels, channels, 2, stride=2)

    def forward(
        self, x: Tensor4D[B, C, Mul[L[2], H], Mul[L[2], W], Tp]
    ) -> Tensor4D[B, C, Mul[L[2], H], Mul[L[2], W], Tp]:
        small = self.norm(self.down(x))
        assert_type(small, Tensor4D[B, Mul[L[2], C], H, W, Tp])
        return x + self.up(small)


def shrink(
    x: Tensor4D[B, L[3], H, W], conv: nn.Conv2d[L[3], L[8], L[3], L[1], L[0]]
) -> Tensor2D[B, L[8]]:
    assert_type(conv(x), Tensor4D[B, L[8], Sub[H, L[2]], Sub[W, L[2]]])
    assert_type(nn.MaxPool2d(2)(x), Tensor4D[B, L[3], Div[H, L[2]], Div[W, L[2]]])
    assert_type(
        nn.avg_pool2d(x, 3, 2, 1),
        Tensor4D[B, L[3], Div[Add[H, L[1]], L[2]], Div[Add[W, L[1]], L[2]]],
    )
    return nn.AdaptiveAvgPool2d(1)(conv(x)).flatten(1)


def attend(
    q: Tensor3D[B, T, D, Tp], k: Tensor3D[B, S, D], v: Tensor3D[B, S, C]
) -> Tensor3D[B, T, C, Tp]:
    return nn.attention(q, k, v, causal=True)


class Reader(nn.Module, Generic[D, H]):
    def __init__(self, width: D, hidden: H, both: bool) -> None:
        self.embed = nn.Embedding(9, width)
        self.encode = nn.TransformerEncoderLayer(width, 2, 4 * width)
        self.read = nn.LSTM(width, hidden, bidirectional=both)

    def forward(
        self, ids: Tensor2D[B, T, Tp, i64], lengths: Tensor1D[B, NoTape, i64]
    ) -> Tensor2D[B, H, Tp]:
        _, (last, _) = self.read(self.encode(self.embed(ids)), lengths=lengths)
        return last[-1]


any_convolutions: list[nn.Conv2d] = [nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, (1, 3), dilation=2)]
stack = nn.Sequential(
    nn.Conv2d(3, 4, 3, padding=1), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(120, 7)
)
assert_type(stack(image), Tensor2D[L[2], L[7]])
assert_type(Hourglass(3)(image), Tensor4D[L[2], L[3], L[12], L[10]])
assert_type(shrink(image, nn.Conv2d(3, 8, 3)), Tensor2D[L[2], L[8]])
assert_type(attend(text, text[:, :3], text[:, :3, :4]), Tensor3D[L[2], L[5], L[4]])
assert_type(Reader(4, 3, False)(labels, tt.tensor([5, 2])), Tensor2D[L[2], L[3]])

volume = nn.BatchNorm3d(4)(nn.Conv3d(1, 4, (1, 3, 5))(tt.zeros(2, 1, 4, 8, 8)))
assert_type(nn.MaxPool3d(2)(volume), tt.Tensor5D[L[2], L[4], L[2], L[3], L[2]])
assert_type(nn.ConvTranspose3d(4, 1, 2, 2)(volume), tt.Tensor5D[L[2], L[1], L[8], L[12], L[8]])
assert_type(nn.AdaptiveAvgPool3d(1)(volume).flatten(1), Tensor2D[L[2], L[4]])
