"""An encoder and a decoder with relative position buckets, and greedy decoding from a cache."""

import copy
import math
from dataclasses import dataclass

import typedtensor as tt
from typedtensor import nn


@dataclass
class T5Config:
    vocab_size: int = 37
    d_model: int = 20
    d_kv: int = 6
    d_ff: int = 28
    num_layers: int = 2
    num_heads: int = 4
    num_buckets: int = 8
    max_distance: int = 16
    is_decoder: bool = False
    gated: bool = True


def relative_bucket(relative, bidirectional, num_buckets, max_distance):
    buckets = 0
    if bidirectional:
        num_buckets //= 2
        buckets += (relative > 0).astype(tt.i64) * num_buckets
        relative = relative.abs()
    else:
        relative = -tt.minimum(relative, tt.zeros_like(relative))
    exact = num_buckets // 2
    scale = (num_buckets - exact) / math.log(max_distance / exact)
    large = exact + ((relative.astype(tt.f32) / exact).clamp(min=1).log() * scale).astype(tt.i64)
    return buckets + tt.where(relative < exact, relative, large.clamp(max=num_buckets - 1))


class Attention(nn.Module):
    def __init__(self, cfg: T5Config, has_bias: bool = False):
        super().__init__()
        self.cfg = cfg
        self.inner_dim = cfg.num_heads * cfg.d_kv
        self.q, self.k, self.v = (
            nn.Linear(cfg.d_model, self.inner_dim, bias=False) for _ in range(3)
        )
        self.o = nn.Linear(self.inner_dim, cfg.d_model, bias=False)
        self.relative = nn.Embedding(cfg.num_buckets, cfg.num_heads) if has_bias else None

    def compute_bias(self, query_length, key_length):
        context = tt.arange(key_length - query_length, key_length)[:, None]
        memory = tt.arange(key_length)[None, :]
        cfg = self.cfg
        buckets = relative_bucket(
            memory - context, not cfg.is_decoder, cfg.num_buckets, cfg.max_distance
        )
        bias = self.relative(buckets).permute(2, 0, 1).unsqueeze(0)
        if cfg.is_decoder:
            bias = bias.masked_fill(memory > context, -1e9)
        return bias

    def forward(self, x, memory=None, bias=None, cache=None):
        batch_size, length = x.shape[:2]

        def heads(states):
            return states.reshape(batch_size, -1, self.cfg.num_heads, self.cfg.d_kv).swapaxes(1, 2)

        source = x if memory is None else memory
        q, k, v = heads(self.q(x)), heads(self.k(source)), heads(self.v(source))
        if cache is not None:
            if "k" in cache:
                k = tt.concat([cache["k"], k], axis=2)
                v = tt.concat([cache["v"], v], axis=2)
            cache["k"], cache["v"] = k, v
        scores = q @ k.swapaxes(3, 2)
        if bias is None and self.relative is not None:
            bias = self.compute_bias(length, k.shape[2])
        if bias is not None:
            scores += bias
        out = (scores.softmax(axis=-1) @ v).swapaxes(1, 2)
        return self.o(out.reshape(batch_size, -1, self.inner_dim)), bias


class Block(nn.Module):
    def __init__(self, cfg: T5Config, has_bias: bool):
        super().__init__()
        self.gated = cfg.gated
        self.attention = Attention(cfg, has_bias)
        if cfg.is_decoder:
            self.cross = Attention(cfg)
        self.norms = [nn.RMSNorm(cfg.d_model) for _ in range(3 if cfg.is_decoder else 2)]
        self.wi = nn.Linear(cfg.d_model, cfg.d_ff * 2 if cfg.gated else cfg.d_ff, bias=False)
        self.wo = nn.Linear(cfg.d_ff, cfg.d_model, bias=False)

    def forward(self, x, memory, bias, cache):
        h, bias = self.attention(self.norms[0](x), bias=bias, cache=cache)
        x = x + h
        if hasattr(self, "cross"):
            x = x + self.cross(self.norms[1](x), memory)[0]
        h = self.wi(self.norms[-1](x))
        if self.gated:
            h, gate = h.chunk(2, axis=-1)
            h = h * gate.gelu()
        return x + self.wo(h), bias


class Stack(nn.Module):
    def __init__(self, cfg: T5Config):
        super().__init__()
        self.blocks = [Block(cfg, has_bias=i == 0) for i in range(cfg.num_layers)]
        self.norm = nn.RMSNorm(cfg.d_model)

    def forward(self, x, memory=None, caches=None):
        caches = caches or [None] * len(self.blocks)
        bias = None
        for block, cache in zip(self.blocks, caches):
            x, bias = block(x, memory, bias, cache)
        return self.norm(x)


class T5(nn.Module):
    def __init__(self, cfg: T5Config):
        super().__init__()
        self.shared = nn.Embedding(cfg.vocab_size, cfg.d_model)
        self.encoder = Stack(cfg)
        decoder_cfg = copy.deepcopy(cfg)
        decoder_cfg.is_decoder = True
        self.decoder = Stack(decoder_cfg)
        self.lm_head = nn.Linear(cfg.d_model, cfg.vocab_size, bias=False)

    def forward(self, source, target):
        memory = self.encoder(self.shared(source))
        return self.lm_head(self.decoder(self.shared(target), memory))

    def generate(self, source, max_length=4):
        memory = self.encoder(self.shared(source))
        caches = [{} for _ in self.decoder.blocks]
        tokens = tt.zeros(source.shape[0], 1, dtype=tt.i64)
        while tokens.shape[1] < max_length:
            hidden = self.decoder(self.shared(tokens[:, -1:]), memory, caches)
            following = self.lm_head(hidden[:, -1]).argmax(axis=-1)
            tokens = tt.concat([tokens, following.unsqueeze(1)], axis=1)
        return tokens


def main():
    model = T5(T5Config())
    source, labels = tt.randint(3, 7, high=37), tt.randint(3, 5, high=37)
    shifted = labels[:, :-1].pad((1, 0))
    nn.cross_entropy(model(source.trace(), shifted.trace()), labels).backward()
    print(model.generate(source).tolist())


if __name__ == "__main__":
    main()
