"""Segmentation with a pyramid of transformers whose keys come from a smaller image."""

from functools import partial

import typedtensor as tt
from typedtensor import nn


def to_2tuple(x):
    return tuple(x) if isinstance(x, (tuple, list)) else (x, x)


class OverlapPatchEmbed(nn.Module):
    def __init__(self, patch_size, stride, in_chans, embed_dim):
        super().__init__()
        size = to_2tuple(patch_size)
        self.proj = nn.Conv2d(in_chans, embed_dim, size, stride, (size[0] // 2, size[1] // 2))
        self.norm = nn.LayerNorm(embed_dim)

    def forward(self, x):
        x = self.proj(x)
        _, _, H, W = x.shape
        return self.norm(x.flatten(2).swapaxes(1, 2)), H, W


class Attention(nn.Module):
    def __init__(self, dim, num_heads, sr_ratio=1):
        super().__init__()
        assert dim % num_heads == 0, f"dim {dim} should be divided by num_heads {num_heads}."
        self.num_heads, self.sr_ratio = num_heads, sr_ratio
        self.q, self.kv, self.proj = (
            nn.Linear(dim, dim),
            nn.Linear(dim, dim * 2),
            nn.Linear(dim, dim),
        )
        if sr_ratio > 1:
            self.sr = nn.Conv2d(dim, dim, kernel_size=sr_ratio, stride=sr_ratio)

    def forward(self, x, H, W):
        B, N, C = x.shape
        q = self.q(x).reshape(B, N, self.num_heads, C // self.num_heads).permute(0, 2, 1, 3)
        if self.sr_ratio > 1:
            x = self.sr(x.permute(0, 2, 1).reshape(B, C, H, W)).reshape(B, C, -1).permute(0, 2, 1)
        kv = self.kv(x).reshape(B, -1, 2, self.num_heads, C // self.num_heads)
        k, v = kv.permute(2, 0, 3, 1, 4)
        attn = (q @ k.swapaxes(-2, -1)).softmax(axis=-1)
        return self.proj((attn @ v).swapaxes(1, 2).reshape(B, N, C))


class Block(nn.Module):
    def __init__(self, dim, num_heads, mlp_ratio, sr_ratio, drop_path, norm_layer):
        super().__init__()
        hidden = int(dim * mlp_ratio)
        self.norm1, self.norm2, self.drop_path = norm_layer(dim), norm_layer(dim), drop_path
        self.attn = Attention(dim, num_heads, sr_ratio)
        self.fc1, self.fc2 = nn.Linear(dim, hidden), nn.Linear(hidden, dim)
        self.dwconv = nn.Conv2d(hidden, hidden, 3, 1, 1, groups=hidden)

    def dropped(self, x):
        if self.drop_path == 0.0 or not self.is_training(x):
            return x
        keep = tt.rand(*((x.shape[0],) + (1,) * (x.ndim - 1))) + 1 - self.drop_path
        return x / (1 - self.drop_path) * keep.floor()

    def forward(self, x, H, W):
        x = x + self.dropped(self.attn(self.norm1(x), H, W))
        y = self.fc1(self.norm2(x))
        y = self.dwconv(y.swapaxes(1, 2).reshape(len(y), -1, H, W)).flatten(2).swapaxes(1, 2)
        return x + self.dropped(self.fc2(y.gelu()))


class MixTransformer(nn.Module):
    def __init__(self, embed_dims, num_heads, depths, sr_ratios, norm_layer=nn.LayerNorm):
        super().__init__()
        self.num_stages = len(depths)
        dpr = [x.item() for x in tt.linspace(0, 0.1, sum(depths))]
        cur = 0
        for i in range(self.num_stages):
            embed = OverlapPatchEmbed(
                7 if i == 0 else 3,
                4 if i == 0 else 2,
                3 if i == 0 else embed_dims[i - 1],
                embed_dims[i],
            )
            blocks = [
                Block(embed_dims[i], num_heads[i], 2.5, sr_ratios[i], dpr[cur + j], norm_layer)
                for j in range(depths[i])
            ]
            cur += depths[i]
            setattr(self, f"patch_embed{i + 1}", embed)
            setattr(self, f"block{i + 1}", blocks)

    def forward(self, x):
        B, outs = x.shape[0], []
        for i in range(self.num_stages):
            x, H, W = getattr(self, f"patch_embed{i + 1}")(x)
            for block in getattr(self, f"block{i + 1}"):
                x = block(x, H, W)
            x = x.reshape(B, H, W, -1).permute(0, 3, 1, 2)
            outs.append(x)
        return outs


class Head(nn.Module):
    def __init__(self, in_channels, embedding_dim, num_classes):
        super().__init__()
        self.linears = [nn.Linear(c, embedding_dim) for c in in_channels]
        self.fuse = nn.Conv2d(embedding_dim * len(in_channels), embedding_dim, 1)
        self.pred = nn.Conv2d(embedding_dim, num_classes, 1)

    def forward(self, features):
        size, parts = features[0].shape[2:], ()
        for x, linear in zip(features, self.linears):
            n, _, h, w = x.shape
            x = linear(x.flatten(2).mT).permute(0, 2, 1).reshape(n, -1, h, w)
            parts += (nn.interpolate(x, size=size, mode="bilinear", align_corners=False),)
        return self.pred(self.fuse(tt.concat(parts[::-1], axis=1)).relu())


def confusion(predicted, labels, classes):
    keep = labels != 255
    pairs = classes * labels[keep] + predicted[keep]
    matrix = pairs.bincount(minlength=classes**2).reshape(classes, classes).astype(tt.f32)
    return matrix.diag() / (matrix.sum(0) + matrix.sum(1) - matrix.diag())


def main():
    dims = [6, 10, 21]
    backbone = MixTransformer(
        dims, [1, 2, 3], [1, 2, 1], [4, 2, 1], partial(nn.LayerNorm, eps=1e-6)
    )
    model = nn.Sequential(backbone, Head(dims, 9, 5))
    images, labels = tt.randn(2, 3, 32, 48), tt.randint(2, 32, 48, high=5)
    logits = nn.interpolate(model(images.trace()), size=labels.shape[-2:], mode="bilinear")
    nn.cross_entropy(logits.permute(0, 2, 3, 1), labels, ignore_index=255).backward()
    print(confusion(logits.argmax(1).detach(), labels, 5) * tt.ones(5))


if __name__ == "__main__":
    main()
