"""A diffusion transformer with adaptive norms and classifier-free guidance."""

import math

import numpy as np

import typedtensor as tt
from typedtensor import nn

REGISTRY = {}


def register(name):
    def decorator(fn):
        REGISTRY[name] = fn
        return fn

    return decorator


def modulate(x, shift, scale):
    return x * (1 + scale.unsqueeze(1)) + shift.unsqueeze(1)


def timestep_embedding(t, dim, max_period=10000):
    half = dim // 2
    freqs = (-math.log(max_period) * tt.arange(0, half).astype(tt.f32) / half).exp()
    args = t[:, None].astype(tt.f32) * freqs[None]
    embedding = tt.concat([args.cos(), args.sin()], axis=-1)
    if dim % 2:
        embedding = tt.concat([embedding, tt.zeros_like(embedding[:, :1])], axis=-1)
    return embedding


def extract(values, t, shape):
    res = tt.tensor(values).astype(tt.f32)[t]
    while len(res.shape) < len(shape):
        res = res[..., None]
    return res


class Block(nn.Module):
    def __init__(self, hidden, heads):
        super().__init__()
        self.norm = nn.LayerNorm(hidden, elementwise_affine=False)
        self.attn = nn.MultiheadAttention(hidden, heads)
        self.mlp = nn.Sequential(nn.Linear(hidden, 30), nn.GELU(), nn.Linear(30, hidden))
        self.ada = nn.Sequential(nn.SiLU(), nn.Linear(hidden, 6 * hidden))

    def forward(self, x, c):
        shift1, scale1, gate1, shift2, scale2, gate2 = self.ada(c).chunk(6, axis=1)
        x = x + gate1.unsqueeze(1) * self.attn(modulate(self.norm(x), shift1, scale1))
        return x + gate2.unsqueeze(1) * self.mlp(modulate(self.norm(x), shift2, scale2))


class DiT(nn.Module):
    def __init__(self, size=10, patch=2, channels=3, hidden=16, depth=2, heads=4, classes=7):
        super().__init__()
        self.__dict__.update(patch=patch, channels=channels, out_channels=2 * channels)
        self.x_embedder = nn.Conv2d(channels, hidden, patch, stride=patch)
        self.t_embedder = nn.Sequential(nn.Linear(9, hidden), nn.SiLU(), nn.Linear(hidden, hidden))
        self.y_embedder = nn.Embedding(classes + 1, hidden)
        self.pos = nn.parameter(tt.zeros(1, (size // patch) ** 2, hidden))
        self.blocks = [Block(hidden, heads) for _ in range(depth)]
        self.final = nn.Linear(hidden, patch * patch * self.out_channels)

    def forward(self, x, t, y):
        x = self.x_embedder(x).flatten(2).swapaxes(1, 2) + self.pos
        c = self.t_embedder(timestep_embedding(t, 9).tape_like(x)) + self.y_embedder(y.tape_like(x))
        for block in self.blocks:
            x = block(x, c)
        side = round(math.sqrt(x.shape[1]))
        pattern = "n (h w) (p q c) -> n c (h p) (w q)"
        return tt.rearrange(self.final(x), pattern, h=side, p=self.patch, q=self.patch)

    def forward_with_cfg(self, x, t, y, scale):
        half = x[: len(x) // 2]
        out = self.forward(tt.concat([half, half], axis=0), t, y)
        eps, rest = out[:, : self.channels], out[:, self.channels :]
        cond, uncond = eps.split(len(eps) // 2, axis=0)
        guided = uncond + scale * (cond - uncond)
        return tt.concat([tt.concat([guided, guided], axis=0), rest], axis=1)


@register("DiT-T/2")
def dit_tiny(**kwargs):
    return DiT(depth=1, hidden=16, patch=2, **kwargs)


class Diffusion:
    def __init__(self, steps):
        self.steps = steps
        self.alphas = np.cumprod(1.0 - np.linspace(1e-4, 0.02, steps), axis=0)

    def loss(self, model, x, **model_kwargs):
        t, noise = tt.randint(x.shape[0], high=self.steps), tt.randn_like(x)
        signal = extract(np.sqrt(self.alphas), t, x.shape)
        noisy = signal * x + extract(np.sqrt(1 - self.alphas), t, x.shape) * noise
        eps, _ = model(noisy.trace(), t, **model_kwargs).split(x.shape[1], axis=1)
        return ((eps - noise) ** 2).mean(axis=tuple(range(1, x.ndim)))

    def sample(self, model, x, **model_kwargs):
        for i in list(range(self.steps))[::-1]:
            t = tt.tensor([i] * x.shape[0])
            eps = model(x, t, **model_kwargs).chunk(2, axis=1)[0].detach()
            x = x - extract(1 - self.alphas, t, x.shape) * eps
        return x


if __name__ == "__main__":
    model, diffusion = REGISTRY["DiT-T/2"](classes=7), Diffusion(3)
    diffusion.loss(model, tt.randn(4, 3, 10, 10), y=tt.randint(4, high=7)).mean().backward()
    y = tt.concat([tt.tensor([1, 5]), tt.tensor([7] * 2)], 0)
    diffusion.sample(model.forward_with_cfg, tt.randn(4, 3, 10, 10), y=y, scale=4.0)
