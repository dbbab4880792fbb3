"""MobileNetV3: a table of inverted residuals, with squeeze and excitation."""

from dataclasses import dataclass, field
from typing import NamedTuple

import typedtensor as tt
from typedtensor import Tensor4D, nn, optim
from typedtensor.sizes import B, C, H, Tp, W


def make_divisible(v, divisor=4, min_value=None):
    if min_value is None:
        min_value = divisor
    new_v = max(min_value, int(v + divisor / 2) // divisor * divisor)
    if new_v < 0.9 * v:
        new_v += divisor
    return new_v


class Setting(NamedTuple):
    kernel: int
    expand: float
    channels: int
    use_se: bool
    stride: int


@dataclass
class Config:
    width_mult: float = 1.0
    stem: int = 8
    last: int = 36
    num_classes: int = 13
    settings: list = field(
        default_factory=lambda: [
            Setting(3, 1, 8, True, 1),
            Setting(3, 2.5, 16, False, 2),
            Setting(5, 3, 16, True, 1),
            Setting(5, 3, 28, True, 2),
        ]
    )


def conv_bn(cin, cout, kernel=3, stride=1, groups=1, act=nn.Hardswish):
    layers = [
        nn.Conv2d(cin, cout, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False),
        nn.BatchNorm2d(cout),
    ]
    if act is not None:
        layers.append(act())
    return nn.Sequential(*layers)


class SqueezeExcite(nn.Module):
    def __init__(self, channels, reduction=4):
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(1)
        squeezed = make_divisible(channels // reduction)
        self.fc = nn.Sequential(
            nn.Linear(channels, squeezed),
            nn.ReLU(),
            nn.Linear(squeezed, channels),
            nn.Hardsigmoid(),
        )

    def forward(self, x: Tensor4D[B, C, H, W, Tp]) -> Tensor4D[B, C, H, W, Tp]:
        b, c, _, _ = x.shape
        y = self.pool(x).reshape(b, c)
        return x * self.fc(y).reshape(b, c, 1, 1)


class InvertedResidual(nn.Module):
    def __init__(self, inp, hidden, oup, kernel, stride, use_se):
        super().__init__()
        assert stride in [1, 2]
        self.identity = stride == 1 and inp == oup
        layers = []
        if inp != hidden:
            layers.append(conv_bn(inp, hidden, kernel=1))
        layers.extend(
            [
                conv_bn(hidden, hidden, kernel, stride, groups=hidden),
                SqueezeExcite(hidden) if use_se else nn.Identity(),
                conv_bn(hidden, oup, kernel=1, act=None),
            ]
        )
        self.conv = nn.Sequential(*layers)

    def forward(self, x):
        if self.identity:
            return x + self.conv(x)
        return self.conv(x)


class MobileNet(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        cin = make_divisible(cfg.stem * cfg.width_mult)
        layers = [conv_bn(3, cin, stride=2)]
        for k, t, c, use_se, s in cfg.settings:
            cout = make_divisible(c * cfg.width_mult)
            hidden = make_divisible(cin * t)
            layers.append(InvertedResidual(cin, hidden, cout, k, s, use_se))
            cin = cout
        self.features = nn.Sequential(*layers, conv_bn(cin, hidden, kernel=1))
        self.classifier = nn.Sequential(
            nn.Linear(hidden, cfg.last),
            nn.Hardswish(),
            nn.Dropout(0.2),
            nn.Linear(cfg.last, cfg.num_classes),
        )

    def forward(self, x):
        x = self.features(x).mean(axis=(2, 3))
        return self.classifier(x.reshape(x.shape[0], -1))


def distill(student, teacher, temperature=2.0):
    soft = (teacher / temperature).softmax(axis=1)
    return nn.kl_div((student / temperature).log_softmax(axis=1), soft, reduction="batchmean")


if __name__ == "__main__":
    teacher, student = MobileNet(Config()), MobileNet(Config(width_mult=0.75))
    opt = optim.SGD(student, lr=0.05, momentum=0.9)
    mean = tt.tensor([0.485, 0.456, 0.406]).reshape(1, 3, 1, 1)
    pictures, labels = tt.rand(10, 18, 22, 3), tt.randint(10, high=13)
    for x, y in tt.data.batches(pictures, labels, size=5, shuffle=True):
        x = x.permute(0, 3, 1, 2) - mean
        logits = student(x.trace())
        loss = nn.cross_entropy(logits, y) + distill(logits, teacher(x).detach())
        opt.step(loss.backward())
