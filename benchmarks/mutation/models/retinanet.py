"""RetinaNet: a feature pyramid, anchors, matching and the focal loss."""

import itertools
import math
from dataclasses import dataclass

import typedtensor as tt
from typedtensor import nn


@dataclass(frozen=True)
class Config:
    widths: tuple[int, ...] = (6, 10, 14)
    fpn_dim: int = 8
    num_classes: int = 5
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    scales: tuple[float, ...] = (2.0, 3.0, 4.0)

    @property
    def num_anchors(self):
        return len(self.ratios) * len(self.scales)


class Backbone(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.names = []
        for i, (cin, cout) in enumerate(itertools.pairwise((3, *widths)), start=1):
            stage = nn.Sequential(nn.Conv2d(cin, cout, 3, 2, 1), nn.GroupNorm(2, cout), nn.ReLU())
            setattr(self, f"c{i}", stage)
            self.names.append(f"c{i}")

    def forward(self, x):
        outputs = {}
        for name in self.names:
            x = getattr(self, name)(x)
            outputs[name] = x
        return outputs


class Pyramid(nn.Module):
    def __init__(self, in_channels, dim):
        super().__init__()
        self.lateral = [nn.Conv2d(c, dim, 1) for c in in_channels]
        self.output = [nn.Conv2d(dim, dim, 3, padding=1) for _ in in_channels]

    def forward(self, features):
        maps = list(features.values())
        inner = self.lateral[-1](maps[-1])
        results = [self.output[-1](inner)]
        for idx in range(len(maps) - 2, -1, -1):
            lateral = self.lateral[idx](maps[idx])
            inner = lateral + nn.interpolate(inner, size=lateral.shape[-2:], mode="nearest")
            results.insert(0, self.output[idx](inner))
        return results


class Head(nn.Module):
    def __init__(self, dim, num_anchors, outputs):
        super().__init__()
        self.outputs = outputs
        self.tower = nn.Sequential(nn.Conv2d(dim, dim, 3, padding=1), nn.ReLU())
        self.predict = nn.Conv2d(dim, num_anchors * outputs, 3, padding=1)

    def forward(self, levels):
        results = []
        for level in levels:
            out = self.predict(self.tower(level))
            n, _, h, w = out.shape
            out = out.reshape(n, -1, self.outputs, h, w).permute(0, 3, 4, 1, 2)
            results.append(out.reshape(n, -1, self.outputs))
        return tt.concat(results, axis=1)


def make_anchors(cfg, levels):
    anchors = []
    for i, level in enumerate(levels):
        stride = 2 ** (i + 1)
        halves = [
            [s * stride / math.sqrt(r) / 2, s * stride * math.sqrt(r) / 2]
            for r in cfg.ratios
            for s in cfg.scales
        ]
        half = tt.tensor(halves)
        base = tt.concat([-half, half], axis=1)
        height, width = level.shape[2:]
        ys, xs = tt.meshgrid(tt.arange(height), tt.arange(width), indexing="ij")
        shifts = tt.stack([xs, ys, xs, ys], axis=-1).astype(tt.f32) * stride
        anchors.append((shifts.reshape(-1, 1, 4) + base.reshape(1, -1, 4)).reshape(-1, 4))
    return tt.concat(anchors)


def box_iou(a, b):
    area_a = (a[:, 2] - a[:, 0]) * (a[:, 3] - a[:, 1])
    area_b = (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])
    top_left = tt.maximum(a[:, None, :2], b[None, :, :2])
    bottom_right = tt.minimum(a[:, None, 2:], b[None, :, 2:])
    inter = (bottom_right - top_left).clamp(min=0).prod(axis=2)
    return inter / (area_a[:, None] + area_b[None, :] - inter)


def focal_loss(logits, targets, gamma=2.0):
    p = logits.sigmoid()
    ce = nn.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (ce * (1 - (p * targets + (1 - p) * (1 - targets))) ** gamma).sum()


class RetinaNet(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.cfg = cfg
        self.backbone = Backbone(cfg.widths)
        self.fpn = Pyramid(cfg.widths, cfg.fpn_dim)
        self.heads = {
            "cls": Head(cfg.fpn_dim, cfg.num_anchors, cfg.num_classes),
            "box": Head(cfg.fpn_dim, cfg.num_anchors, 4),
        }

    def forward(self, images, targets):
        levels = self.fpn(self.backbone(images))
        out = {name: head(levels) for name, head in self.heads.items()}
        anchors = make_anchors(self.cfg, levels)
        losses = {"cls": 0.0, "box": 0.0}
        for logits, deltas, target in zip(out["cls"], out["box"], targets):
            iou = box_iou(anchors, target["boxes"])
            matched, positive = iou.argmax(axis=1), iou.max(axis=1) > 0.4
            wanted = tt.zeros(anchors.shape[0], self.cfg.num_classes)
            wanted[positive, target["labels"][matched[positive]]] = 1.0
            losses["cls"] += focal_loss(logits, wanted)
            offsets = target["boxes"][matched] - anchors
            losses["box"] += nn.smooth_l1_loss(deltas[positive], offsets[positive])
        return losses


if __name__ == "__main__":
    model = RetinaNet(Config())
    boxes = tt.tensor([[1.0, 2.0, 9.0, 11.0], [8.0, 4.0, 20.0, 15.0], [0.0, 0.0, 6.0, 6.0]])
    targets = [
        {"boxes": boxes, "labels": tt.tensor([1, 4, 0])},
        {"boxes": boxes[:2], "labels": tt.tensor([2, 3])},
    ]
    losses = model(tt.randn(2, 3, 17, 26).trace(), targets)
    sum(losses.values()).backward()
