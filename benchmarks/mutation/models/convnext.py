"""ConvNeXt V2, with stochastic depth and global response normalisation."""

import numpy as np

import typedtensor as tt
from typedtensor import nn, optim


def drop_path(x, drop_prob: float, training: bool):
    if drop_prob == 0.0 or not training:
        return x
    keep = 1 - drop_prob
    shape = (x.shape[0],) + (1,) * (x.ndim - 1)
    return x * (tt.rand(*shape) < keep).astype(x.dtype) / keep


class LayerNorm(nn.Module):
    def __init__(self, size, eps=1e-6, data_format="channels_last"):
        super().__init__()
        if data_format not in ["channels_last", "channels_first"]:
            raise NotImplementedError
        self.weight = nn.parameter(tt.ones(size))
        self.bias = nn.parameter(tt.zeros(size))
        self.eps = eps
        self.data_format = data_format
        self.normalized_shape = (size,)

    def forward(self, x):
        if self.data_format == "channels_last":
            return nn.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)
        u = x.mean(1, keepdims=True)
        s = ((x - u) ** 2).mean(1, keepdims=True)
        x = (x - u) / (s + self.eps).sqrt()
        return self.weight[:, None, None] * x + self.bias[:, None, None]


class ResponseNorm(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.gamma = nn.parameter(tt.zeros(1, 1, 1, dim))
        self.beta = nn.parameter(tt.zeros(1, 1, 1, dim))

    def forward(self, x):
        gx = x.norm(axis=(1, 2), keepdims=True)
        nx = gx / (gx.mean(axis=-1, keepdims=True) + 1e-6)
        return self.gamma * (x * nx) + self.beta + x


class Block(nn.Module):
    def __init__(self, dim, drop_path=0.0, layer_scale=1e-6):
        super().__init__()
        self.dwconv = nn.Conv2d(dim, dim, kernel_size=7, padding=3, groups=dim)
        self.norm = LayerNorm(dim)
        self.pwconv1 = nn.Linear(dim, 4 * dim)
        self.grn = ResponseNorm(4 * dim)
        self.pwconv2 = nn.Linear(4 * dim, dim)
        self.gamma = nn.parameter(layer_scale * tt.ones(dim)) if layer_scale > 0 else None
        self.drop_prob = drop_path

    def forward(self, x):
        shortcut = x
        x = self.dwconv(x).permute(0, 2, 3, 1)
        x = self.pwconv2(self.grn(self.pwconv1(self.norm(x)).gelu()))
        if self.gamma is not None:
            x = self.gamma * x
        x = x.permute(0, 3, 1, 2)
        return shortcut + drop_path(x, self.drop_prob, self.is_training(x))


class ConvNeXt(nn.Module):
    def __init__(self, in_chans=3, num_classes=1000, depths=(3, 3, 9), dims=(96, 192, 384)):
        super().__init__()
        stem = nn.Sequential(
            nn.Conv2d(in_chans, dims[0], kernel_size=4, stride=4),
            LayerNorm(dims[0], data_format="channels_first"),
        )
        self.downsample_layers = [stem]
        for i in range(len(dims) - 1):
            self.downsample_layers.append(
                nn.Sequential(
                    LayerNorm(dims[i], data_format="channels_first"),
                    nn.Conv2d(dims[i], dims[i + 1], kernel_size=2, stride=2),
                )
            )
        rates = np.linspace(0, 0.1, sum(depths)).tolist()
        self.stages = []
        cur = 0
        for i, depth in enumerate(depths):
            blocks = [Block(dim=dims[i], drop_path=rates[cur + j]) for j in range(depth)]
            self.stages.append(nn.Sequential(*blocks))
            cur += depth
        self.norm = nn.LayerNorm(dims[-1], eps=1e-6)
        self.head = nn.Linear(dims[-1], num_classes)

    def forward_features(self, x):
        for i in range(len(self.stages)):
            x = self.downsample_layers[i](x)
            x = self.stages[i](x)
        return self.norm(x.mean((-2, -1)))

    def forward(self, x):
        return self.head(self.forward_features(x))


def convnext_atto(**kwargs):
    return ConvNeXt(depths=[1, 2, 1], dims=[5, 10, 14], **kwargs)


def accuracy(output, target, topk=(1,)):
    _, pred = output.topk(max(topk), 1)
    correct = pred.T == target.reshape(1, -1)
    return [correct[:k].astype(tt.f32).sum() * 100.0 / target.shape[0] for k in topk]


if __name__ == "__main__":
    model = convnext_atto(num_classes=11)
    model.head = nn.Linear(model.head.in_features, 9)
    opt = optim.AdamW(model, lr=4e-3)
    images, labels = tt.randn(2, 3, 32, 48), tt.randint(2, high=9)
    opt.step(nn.cross_entropy(model(images.trace()), labels, label_smoothing=0.1).backward())
    top1, top5 = accuracy(model(images), labels, topk=(1, 5))
