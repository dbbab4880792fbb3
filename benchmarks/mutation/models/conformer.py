"""A Conformer speech encoder with relative attention and a CTC head."""

import math
from dataclasses import dataclass, field

import typedtensor as tt
from typedtensor import Tensor3D, nn
from typedtensor.sizes import B, D, T, Tp


@dataclass
class EncoderConfig:
    dim: int = 24
    heads: int = 4
    layers: int = 2
    ff_mult: int = 2
    kernel: int = 5


@dataclass
class Config:
    n_mels: int = 23
    vocab: int = 11
    channels: int = 7
    encoder: EncoderConfig = field(default_factory=EncoderConfig)


def lengths_to_mask(lengths, max_len):
    return tt.arange(max_len)[None, :] < lengths[:, None]


def sinusoids(length, dim):
    position = tt.arange(length).astype(tt.f32).unsqueeze(1)
    div_term = (tt.arange(0, dim, 2).astype(tt.f32) * -(math.log(10000.0) / dim)).exp()
    pe = tt.zeros(length, dim)
    pe[:, 0::2] = (position * div_term[None]).sin()
    pe[:, 1::2] = (position * div_term[None]).cos()
    return pe.unsqueeze(0)


class Subsampling(nn.Module):
    def __init__(self, n_mels, channels, dim):
        super().__init__()
        self.conv = nn.Sequential(
            nn.Conv2d(1, channels, 3, 2), nn.ReLU(), nn.Conv2d(channels, channels, 3, 2), nn.ReLU()
        )
        self.out = nn.Linear(channels * (((n_mels - 1) // 2 - 1) // 2), dim)

    def forward(self, x, lengths):
        x = self.conv(x.unsqueeze(1))
        b, c, t, f = x.shape
        return self.out(x.swapaxes(1, 2).reshape(b, t, c * f)), ((lengths - 1) // 2 - 1) // 2


class RelativeAttention(nn.Module):
    def __init__(self, dim, heads):
        super().__init__()
        self.h, self.d_k = heads, dim // heads
        self.qkv = nn.Linear(dim, 3 * dim)
        self.pos = nn.Linear(dim, dim, bias=False)
        self.u = nn.parameter(tt.zeros(self.h, self.d_k))
        self.v = nn.parameter(tt.zeros(self.h, self.d_k))
        self.out = nn.Linear(dim, dim)

    @staticmethod
    def rel_shift(x):
        zero_pad = tt.zeros(*x.shape[:3], 1, dtype=x.dtype, device=x.device)
        padded = tt.concat([zero_pad, x], axis=-1)
        padded = padded.reshape(*x.shape[:2], x.shape[3] + 1, x.shape[2])
        return padded[:, :, 1:].reshape(*x.shape)

    def forward(self, x: Tensor3D[B, T, D, Tp], pos_emb, mask) -> Tensor3D[B, T, D, Tp]:
        n = x.shape[0]
        q, k, v = (t.reshape(n, -1, self.h, self.d_k) for t in self.qkv(x).chunk(3, axis=-1))
        p = self.pos(pos_emb).reshape(1, -1, self.h, self.d_k)
        content = (q + self.u).swapaxes(1, 2) @ k.permute(0, 2, 3, 1)
        position = (q + self.v).swapaxes(1, 2) @ p.permute(0, 2, 3, 1)
        scores = (content + self.rel_shift(position)) / math.sqrt(self.d_k)
        attn = scores.masked_fill(~mask.unsqueeze(1).unsqueeze(2), -1e9).softmax(axis=-1)
        context = (attn @ v.swapaxes(1, 2)).swapaxes(1, 2)
        return self.out(context.reshape(n, -1, self.h * self.d_k))


class ConvModule(nn.Module):
    def __init__(self, dim, kernel):
        super().__init__()
        assert (kernel - 1) % 2 == 0
        self.pointwise1 = nn.Conv1d(dim, 2 * dim, 1)
        self.depthwise = nn.Conv1d(dim, dim, kernel, padding=(kernel - 1) // 2, groups=dim)
        self.norm = nn.BatchNorm1d(dim)
        self.pointwise2 = nn.Conv1d(dim, dim, 1)

    def forward(self, x: Tensor3D[B, T, D, Tp], mask) -> Tensor3D[B, T, D, Tp]:
        x = x.masked_fill(~mask[:, :, None], 0.0).swapaxes(1, 2)
        x = self.depthwise(self.pointwise1(x).glu(axis=1))
        return self.pointwise2(self.norm(x).silu()).swapaxes(1, 2)


class Block(nn.Module):
    def __init__(self, cfg: EncoderConfig):
        super().__init__()
        self.ff1, self.ff2 = self._feed_forward(cfg), self._feed_forward(cfg)
        self.attn = RelativeAttention(cfg.dim, cfg.heads)
        self.conv = ConvModule(cfg.dim, cfg.kernel)
        self.norms = {name: nn.LayerNorm(cfg.dim) for name in ("attn", "conv", "final")}

    def _feed_forward(self, cfg):
        hidden = cfg.dim * cfg.ff_mult
        return nn.Sequential(
            nn.LayerNorm(cfg.dim), nn.Linear(cfg.dim, hidden), nn.SiLU(), nn.Linear(hidden, cfg.dim)
        )

    def forward(self, x, pos_emb, mask):
        x = x + 0.5 * self.ff1(x)
        x = x + self.attn(self.norms["attn"](x), pos_emb, mask)
        x = x + self.conv(self.norms["conv"](x), mask)
        return self.norms["final"](x + 0.5 * self.ff2(x))


class Conformer(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        self.subsample = Subsampling(cfg.n_mels, cfg.channels, cfg.encoder.dim)
        self.pe = nn.buffer(sinusoids(50, cfg.encoder.dim))
        self.blocks = [Block(cfg.encoder) for _ in range(cfg.encoder.layers)]
        self.ctc = nn.Linear(cfg.encoder.dim, cfg.vocab)

    def forward(self, features, lengths):
        x, lengths = self.subsample(features, lengths)
        mask = lengths_to_mask(lengths, x.shape[1])
        for block in self.blocks:
            x = block(x, self.pe[:, : x.shape[1]], mask)
        return self.ctc(x).log_softmax(axis=-1), lengths


if __name__ == "__main__":
    cfg = Config()
    model = Conformer(cfg)
    log_probs, lengths = model(tt.randn(3, 40, cfg.n_mels).trace(), tt.tensor([40, 31, 25]))
    targets = tt.randint(3, 2, low=1, high=cfg.vocab)
    nn.ctc_loss(log_probs, targets, lengths, tt.tensor([2, 2, 1])).backward()
