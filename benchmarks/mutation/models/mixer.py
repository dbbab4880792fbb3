"""MLP-Mixer, with gMLP's spatial gate as an option."""

from functools import partial

import typedtensor as tt
from typedtensor import Tensor2D, Tensor4D, nn
from typedtensor.sizes import B, C, H, Tp, W


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


def feed_forward(dim, expansion=4, dropout=0.0, dense=nn.Linear):
    inner = int(dim * expansion)
    return nn.Sequential(
        dense(dim, inner), nn.GELU(), nn.Dropout(dropout), dense(inner, dim), nn.Dropout(dropout)
    )


class PreNormResidual(nn.Module):
    def __init__(self, dim, fn):
        super().__init__()
        self.fn = fn
        self.norm = nn.LayerNorm(dim)

    def forward(self, x):
        return self.fn(self.norm(x)) + x


class SpatialGate(nn.Module):
    def __init__(self, dim, hidden, seq_len):
        super().__init__()
        self.proj_in = nn.Linear(dim, hidden)
        self.norm = nn.LayerNorm(hidden // 2)
        self.spatial = nn.Linear(seq_len, seq_len)
        self.proj_out = nn.Linear(hidden // 2, dim)

    def forward(self, x):
        u, v = self.proj_in(x).gelu().chunk(2, axis=-1)
        v = self.spatial(self.norm(v).swapaxes(-1, -2))
        return self.proj_out(u * v.swapaxes(-1, -2))


class Mixer(nn.Module):
    def __init__(self, *, image_size, channels, patch_size, dim, depth, num_classes, gated=False):
        super().__init__()
        image_h, image_w = pair(image_size)
        assert image_h % patch_size == 0 and image_w % patch_size == 0
        num_patches = (image_h // patch_size) * (image_w // patch_size)
        self.patch_size = patch_size
        self.embed = nn.Linear(patch_size**2 * channels, dim)
        across_tokens = partial(nn.Conv1d, kernel_size=1)
        blocks = []
        for _ in range(depth):
            if gated:
                blocks.append(PreNormResidual(dim, SpatialGate(dim, 4 * dim, num_patches)))
            else:
                blocks += [
                    PreNormResidual(dim, feed_forward(num_patches, 0.5, dense=across_tokens)),
                    PreNormResidual(dim, feed_forward(dim)),
                ]
        self.blocks = nn.Sequential(*blocks)
        self.norm = nn.LayerNorm(dim)
        self.head = nn.Linear(dim, num_classes)

    def forward(self, images: Tensor4D[B, C, H, W, Tp]):
        p = self.patch_size
        x = tt.rearrange(images, "b c (h p1) (w p2) -> b (h w) (p1 p2 c)", p1=p, p2=p)
        x = self.norm(self.blocks(self.embed(x)))
        return self.head(x.mean(axis=1))


def mixup(images, targets: Tensor2D[B, C], lam: float):
    order = tt.randperm(images.shape[0])
    return lam * images + (1 - lam) * images[order], lam * targets + (1 - lam) * targets[order]


if __name__ == "__main__":
    images, labels = tt.randn(5, 3, 8, 12), tt.randint(5, high=7)
    images, targets = mixup(images, tt.eye(7)[labels], 0.8)
    for gated in (False, True):
        model = Mixer(
            image_size=(8, 12),
            channels=3,
            patch_size=4,
            dim=10,
            depth=2,
            num_classes=7,
            gated=gated,
        )
        logits = model(images.trace())
        loss = -(targets * logits.log_softmax(axis=-1)).sum(axis=-1).mean()
        loss.backward()
