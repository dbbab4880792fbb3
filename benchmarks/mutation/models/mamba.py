"""Mamba: a selective state space, scanned in training and stepped from a cache."""

import math
from dataclasses import dataclass

import typedtensor as tt
from typedtensor import nn


@dataclass
class ModelArgs:
    d_model: int
    n_layer: int
    vocab_size: int
    d_state: int = 5
    expand: int = 2
    dt_rank: int | str = "auto"
    d_conv: int = 4
    pad_vocab_size_multiple: int = 8

    def __post_init__(self):
        self.d_inner = int(self.expand * self.d_model)
        if self.dt_rank == "auto":
            self.dt_rank = math.ceil(self.d_model / 8)
        if self.vocab_size % self.pad_vocab_size_multiple != 0:
            multiple = self.pad_vocab_size_multiple
            self.vocab_size += multiple - self.vocab_size % multiple


@dataclass
class Cache:
    conv: tt.Tensor
    ssm: tt.Tensor

    @classmethod
    def empty(cls, batch: int, args: ModelArgs) -> "Cache":
        return cls(
            tt.zeros(batch, args.d_inner, args.d_conv), tt.zeros(batch, args.d_inner, args.d_state)
        )


class MambaBlock(nn.Module):
    def __init__(self, args: ModelArgs):
        super().__init__()
        self.args = args
        inner = args.d_inner
        self.norm = nn.RMSNorm(args.d_model)
        self.in_proj = nn.Linear(args.d_model, inner * 2, bias=False)
        self.conv1d = nn.Conv1d(
            in_channels=inner,
            out_channels=inner,
            kernel_size=args.d_conv,
            groups=inner,
            padding=args.d_conv - 1,
        )
        self.x_proj = nn.Linear(inner, args.dt_rank + args.d_state * 2, bias=False)
        self.dt_proj = nn.Linear(args.dt_rank, inner)
        rates = tt.arange(1, args.d_state + 1).astype(tt.f32).unsqueeze(0).tile(inner, 1)
        self.A_log = nn.parameter(rates.log())
        self.D = nn.parameter(tt.ones(inner))
        self.out_proj = nn.Linear(inner, args.d_model, bias=False)

    def select(self, x):
        n = self.A_log.shape[1]
        delta, B, C = self.x_proj(x).split([self.args.dt_rank, n, n], axis=-1)
        return self.dt_proj(delta).softplus(), -self.A_log.exp(), B, C

    def forward(self, x):
        _, length, _ = x.shape
        u, gate = self.in_proj(self.norm(x)).chunk(2, axis=-1)
        u = self.conv1d(tt.rearrange(u, "b l d -> b d l"))[:, :, :length]
        u = tt.rearrange(u, "b d l -> b l d").silu()
        return x + self.out_proj(self.selective_scan(u, *self.select(u)) * gate.silu())

    def selective_scan(self, u, delta, A, B, C):
        b, length, d_in = u.shape
        decay = tt.einsum("bld,dn->bldn", delta, A).exp()
        drive = tt.einsum("bld,bln,bld->bldn", delta, B, u)
        state = tt.zeros(b, d_in, A.shape[1])
        ys = []
        for i in range(length):
            state = decay[:, i] * state + drive[:, i]
            ys.append(tt.einsum("bdn,bn->bd", state, C[:, i, :]))
        return tt.stack(ys, axis=1) + u * self.D

    def step(self, x, cache: Cache):
        u, gate = self.in_proj(self.norm(x)).chunk(2, axis=-1)
        cache.conv = tt.concat([cache.conv[:, :, 1:], u.unsqueeze(2)], axis=2)
        u = ((cache.conv * self.conv1d.weight.squeeze(1)).sum(axis=-1) + self.conv1d.bias).silu()
        delta, A, B, C = self.select(u)
        delta = delta.unsqueeze(-1)
        cache.ssm = cache.ssm * (delta * A[None]).exp() + delta * B.unsqueeze(1) * u.unsqueeze(-1)
        y = (cache.ssm @ C.unsqueeze(-1)).squeeze(2) + self.D * u
        return x + self.out_proj(y * gate.silu())


class Mamba(nn.Module):
    def __init__(self, args: ModelArgs):
        super().__init__()
        self.args = args
        self.embedding = nn.Embedding(args.vocab_size, args.d_model)
        self.layers = [MambaBlock(args) for _ in range(args.n_layer)]
        self.norm_f = nn.RMSNorm(args.d_model)
        self.lm_head = nn.Linear(args.d_model, args.vocab_size, bias=False)
        self.lm_head.weight = self.embedding.weight

    def forward(self, input_ids):
        x = self.embedding(input_ids)
        for layer in self.layers:
            x = layer(x)
        return self.lm_head(self.norm_f(x))

    def generate(self, token, steps, top_k=6):
        caches = [Cache.empty(len(token), self.args) for _ in self.layers]
        for _ in range(steps):
            x = self.embedding(token)
            for i, layer in enumerate(self.layers):
                x = layer.step(x, caches[i])
            logits = self.lm_head(self.norm_f(x))
            values, _ = logits.topk(top_k)
            token = tt.categorical(logits.masked_fill(logits < values[:, [-1]], -math.inf))
            yield token


if __name__ == "__main__":
    settings = {"d_model": 10, "n_layer": 2, "vocab_size": 29}
    model = Mamba(ModelArgs(**settings))
    ids = tt.randint(3, 8, high=29)
    nn.cross_entropy(model(ids[:, :-1].trace()), ids[:, 1:]).backward()
    text = tt.concat([ids, tt.stack(list(model.generate(ids[:, -1], 2)), axis=1)], axis=1)
