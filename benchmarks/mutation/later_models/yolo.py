"""A detector that is built from a table, with routes between its layers."""

import typedtensor as tt
from typedtensor import nn

TABLE = [
    [-1, 1, "Conv", [6, 3, 2]],
    [-1, 2, "Bottleneck", [6]],
    [-1, 1, "Conv", [10, 3, 2]],
    [-1, 1, "Pyramid", [14, (3, 5)]],
    [-1, 1, "Upsample", [2]],
    [[-1, 1], 1, "Concat", [1]],
    [[3, 5], 1, "Detect", [4, 3]],
]


def autopad(k, p=None):
    if p is None:
        p = k // 2 if isinstance(k, int) else [x // 2 for x in k]
    return p


class Conv(nn.Module):
    default_act = nn.SiLU()

    def __init__(self, c1, c2, k=1, s=1, p=None):
        super().__init__()
        self.conv = nn.Conv2d(c1, c2, k, s, autopad(k, p), bias=False)
        self.bn = nn.BatchNorm2d(c2)

    def forward(self, x):
        return self.default_act(self.bn(self.conv(x)))


class Bottleneck(nn.Module):
    def __init__(self, c1, c2, shortcut=True, e=0.5):
        super().__init__()
        c_ = int(c2 * e)
        self.cv1, self.cv2 = Conv(c1, c_, 1, 1), Conv(c_, c2, 3, 1)
        self.add = shortcut and c1 == c2

    def forward(self, x):
        return x + self.cv2(self.cv1(x)) if self.add else self.cv2(self.cv1(x))


class Pyramid(nn.Module):
    def __init__(self, c1, c2, k):
        super().__init__()
        self.cv1 = Conv(c1, c1 // 2)
        self.cv2 = Conv(c1 // 2 * (len(k) + 1), c2)
        self.m = [nn.MaxPool2d(kernel_size=x, stride=1, padding=x // 2) for x in k]

    def forward(self, x):
        y = [self.cv1(x)]
        y.extend(m(y[-1]) for m in self.m)
        return self.cv2(tt.concat(y, 1))


class Concat(nn.Module):
    def __init__(self, axis):
        super().__init__()
        self.axis = axis

    def forward(self, x):
        return tt.concat(x, self.axis)


class Detect(nn.Module):
    def __init__(self, nc, na, ch):
        super().__init__()
        self.nc, self.no, self.na = nc, nc + 5, na
        self.grid = [None] * len(ch)
        self.anchors = nn.buffer(tt.rand(len(ch), na, 2))
        self.m = [nn.Conv2d(c, self.no * na, 1) for c in ch]

    def forward(self, x):
        z = []
        for i in range(len(self.m)):
            x[i] = self.m[i](x[i])
            bs, _, ny, nx = x[i].shape
            x[i] = x[i].reshape(bs, self.na, self.no, ny, nx).permute(0, 1, 3, 4, 2)
            if self.grid[i] is None or self.grid[i].shape[2:4] != x[i].shape[2:4]:
                yv, xv = tt.meshgrid(tt.arange(ny), tt.arange(nx), indexing="ij")
                self.grid[i] = tt.stack((xv, yv), 2).reshape(1, 1, ny, nx, 2).astype(tt.f32)
            xy, wh, conf = x[i].sigmoid().split((2, 2, self.nc + 1), 4)
            wh = (wh * 2) ** 2 * self.anchors[i].reshape(1, self.na, 1, 1, 2)
            y = tt.concat((xy * 2 + self.grid[i], wh, conf), 4)
            z.append(y.reshape(bs, self.na * nx * ny, self.no))
        return tt.concat(z, 1)


class Model(nn.Module):
    def __init__(self, table, ch=3):
        super().__init__()
        self.layers, self.routes, channels = [], [], []
        for i, (f, n, name, args) in enumerate(table):
            kind = getattr(nn, name) if name == "Upsample" else globals()[name]
            c2 = ch if i == 0 else channels[-1]
            if kind in {Conv, Bottleneck, Pyramid}:
                args, c2 = [c2, *args], args[0]
            elif kind is Concat:
                c2 = sum(channels[x] for x in f)
            elif kind is Detect:
                args = args + [[channels[x] for x in f]]
            else:
                args = [None, *args]
            layer = nn.Sequential(*(kind(*args) for _ in range(n))) if n > 1 else kind(*args)
            self.layers.append(layer)
            self.routes.append(f)
            channels.append(c2)

    def forward(self, x):
        y = []
        for layer, f in zip(self.layers, self.routes):
            if f != -1:
                x = y[f] if isinstance(f, int) else [x if j == -1 else y[j] for j in f]
            x = layer(x)
            y.append(x)
        return x


if __name__ == "__main__":
    pred = Model(TABLE)(tt.randn(2, 3, 16, 28))
    for x in pred:
        x = x[x[:, 4] > 0.3]
        scores = x[:, 5:] * x[:, 4:5]
        best = scores.argmax(1, keepdims=True).astype(tt.f32)
        detections = tt.concat((x[:, :4], scores.max(1, keepdims=True), best), 1)
