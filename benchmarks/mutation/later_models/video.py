"""A video model: factored 3D convolutions, a convolutional LSTM and a recursive segmenter."""

import functools
import operator

import typedtensor as tt
from typedtensor import nn


class Lambda(nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, x):
        return self.fn(x)


class Factored(nn.Sequential):
    def __init__(self, cin, cout, stride=1):
        mid = (cin * cout * 27) // (cin * 9 + 3 * cout)
        super().__init__(
            nn.Conv3d(cin, mid, (1, 3, 3), stride=(1, stride, stride), padding=(0, 1, 1)),
            nn.ReLU(),
            nn.Conv3d(mid, cout, (3, 1, 1), padding=(1, 0, 0)),
        )


class ConvLSTMCell(nn.Module):
    def __init__(self, input_dim, hidden_dim, kernel_size):
        super().__init__()
        self.hidden_dim = hidden_dim
        padding = kernel_size[0] // 2, kernel_size[1] // 2
        self.conv = nn.Conv2d(input_dim + hidden_dim, 4 * hidden_dim, kernel_size, padding=padding)

    def forward(self, x, state=None):
        if state is None:
            state = 2 * [tt.zeros(x.shape[0], self.hidden_dim, *x.shape[2:])]
        h, c = state
        i, f, o, g = self.conv(tt.concat([x, h], axis=1)).split(self.hidden_dim, axis=1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


class Hourglass(nn.Module):
    def __init__(self, depth, channels, growth=3):
        super().__init__()
        wide = channels + growth
        self.down = nn.Conv2d(channels, wide, 3, 2, 1)
        self.inner = Hourglass(depth - 1, wide) if depth > 1 else nn.Identity()
        self.up = nn.ConvTranspose2d(wide, channels, 2, 2)

    def forward(self, x):
        y = self.up(self.inner(self.down(x)))
        dy, dx = (x.shape[i] - y.shape[i] for i in (2, 3))
        return x + y.pad([dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])


class Net(nn.Module):
    widths = (4, 6)

    def __init__(self, classes, clip=(3, 5, 14, 22)):
        super().__init__()
        self.stem = nn.Sequential(
            Lambda(lambda x: x.permute(0, 2, 1, 3, 4)), Factored(clip[0], self.widths[0], 2)
        )
        self.cell = ConvLSTMCell(*self.widths, (3, 5))
        self.segment = nn.Sequential(Hourglass(2, self.widths[1]), nn.Conv2d(self.widths[1], 2, 1))
        pooled = (self.widths[-1], 2, 3)
        self.pool = nn.AdaptiveMaxPool2d(pooled[1:])
        self.fc = nn.Linear(functools.reduce(operator.mul, pooled, 1), classes)

    def forward(self, frames):
        state, outputs = None, []
        for frame in self.stem(frames).unbind(2):
            state = self.cell(frame, state)
            outputs.append(state[0])
        h = tt.stack(outputs, axis=1)
        masks = self.segment(h.flatten(0, 1))
        masks = nn.interpolate(masks, scale_factor=2).reshape(*h.shape[:2], -1, *frames.shape[-2:])
        return self.fc(self.pool(h[:, -1]).flatten(1)), masks


def dice(logits, target, smooth=1.0):
    p = logits.softmax(axis=2)[:, :, 1]
    overlap = (p * target).sum(axis=(-1, -2))
    return 1 - ((2 * overlap + smooth) / ((p + target).sum(axis=(-1, -2)) + smooth)).mean()


if __name__ == "__main__":
    logits, masks = Net(9)(tt.randn(2, 5, 3, 14, 22).trace())
    (nn.cross_entropy(logits, tt.tensor([1, 8])) + dice(masks, tt.rand(2, 5, 14, 22))).backward()
