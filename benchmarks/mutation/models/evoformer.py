"""An Evoformer block over an alignment and its pairs, with recycling and a distogram."""

import math
from functools import partial

import typedtensor as tt
from typedtensor import nn

CONFIG = {
    "tokens": 21,
    "c_m": 12,
    "c_z": 10,
    "max_offset": 4,
    "bins": 15,
    "blocks": 1,
    "attention": {"c_hidden": 6, "heads": 3},
    "triangle": {"c_hidden": 8},
    "outer": {"c_hidden": 4},
}


def permute_final_dims(x, order):
    first = list(range(x.ndim - len(order)))
    return x.permute(*first, *[len(first) + i for i in order])


def flatten_final_dims(x, count):
    return x.reshape(*x.shape[:-count], -1)


class GatedAttention(nn.Module):
    def __init__(self, c_in, c_hidden, heads):
        super().__init__()
        self.c_hidden, self.heads = c_hidden, heads
        linear = partial(nn.Linear, c_in, c_hidden * heads, bias=False)
        self.q, self.k, self.v, self.g = linear(), linear(), linear(), linear()
        self.o = nn.Linear(c_hidden * heads, c_in)

    def forward(self, x, biases=()):
        q, k, v, g = [
            f(x).reshape(*x.shape[:-1], self.heads, -1) for f in (self.q, self.k, self.v, self.g)
        ]
        a = permute_final_dims(q, (1, 0, 2)) @ permute_final_dims(k, (1, 2, 0))
        a = a / math.sqrt(self.c_hidden)
        for bias in biases:
            a = a + bias
        o = (a.softmax(axis=-1) @ v.swapaxes(-2, -3)).swapaxes(-2, -3)
        return self.o(flatten_final_dims(o * g.sigmoid(), 2))


class RowAttention(nn.Module):
    def __init__(self, c_m, c_z=None, **attention):
        super().__init__()
        self.norm = nn.LayerNorm(c_m)
        self.pair_bias = nn.Linear(c_z, attention["heads"], bias=False) if c_z else None
        self.mha = GatedAttention(c_m, **attention)

    def forward(self, m, mask, z=None):
        biases = [(1e9 * (mask - 1))[..., :, None, None, :]]
        if self.pair_bias is not None and z is not None:
            biases.append(permute_final_dims(self.pair_bias(z), (2, 0, 1)).unsqueeze(-4))
        return self.mha(self.norm(m), biases)


class ColumnAttention(RowAttention):
    def forward(self, m, mask):
        return super().forward(m.swapaxes(-2, -3), mask.swapaxes(-1, -2)).swapaxes(-2, -3)


class OuterProductMean(nn.Module):
    def __init__(self, c_m, c_z, c_hidden):
        super().__init__()
        self.left, self.right = nn.Linear(c_m, c_hidden), nn.Linear(c_m, c_hidden)
        self.out = nn.Linear(c_hidden**2, c_z)

    def forward(self, m, mask):
        mask = mask.unsqueeze(-1)
        a, b = (self.left(m) * mask).swapaxes(-2, -3), (self.right(m) * mask).swapaxes(-2, -3)
        outer = tt.einsum("...bac,...dae->...bdce", a, b)
        norm = tt.einsum("...abc,...adc->...bdc", mask, mask)
        return self.out(flatten_final_dims(outer, 2)) / (norm + 1e-3)


class TriangleUpdate(nn.Module):
    def __init__(self, c_z, c_hidden, outgoing):
        super().__init__()
        self.equation = "...ikc,...jkc->...ijc" if outgoing else "...kic,...kjc->...ijc"
        self.norm_in, self.norm_out = nn.LayerNorm(c_z), nn.LayerNorm(c_hidden)
        self.ab = nn.Linear(c_z, 4 * c_hidden)
        self.gate, self.out = nn.Linear(c_z, c_z), nn.Linear(c_hidden, c_z)

    def forward(self, z, mask):
        z = self.norm_in(z)
        a, b = (self.ab(z).glu(axis=-1) * mask[..., None]).chunk(2, axis=-1)
        return self.out(self.norm_out(tt.einsum(self.equation, a, b))) * self.gate(z).sigmoid()


class EvoformerBlock(nn.Module):
    def __init__(self, config):
        super().__init__()
        c_m, c_z = config["c_m"], config["c_z"]
        self.row = RowAttention(c_m, c_z, **config["attention"])
        self.column = ColumnAttention(c_m, **config["attention"])
        self.outer = OuterProductMean(c_m, c_z, **config["outer"])
        self.triangles = [
            TriangleUpdate(c_z, outgoing=flag, **config["triangle"]) for flag in (True, False)
        ]

    def forward(self, m, z, msa_mask, pair_mask):
        m = m + self.row(m, msa_mask, z)
        m = m + self.column(m, msa_mask)
        z = z + self.outer(m, msa_mask)
        for triangle in self.triangles:
            z = z + triangle(z, pair_mask)
        return m, z


class Evoformer(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.max_offset = config["max_offset"]
        self.embed = nn.Embedding(config["tokens"], config["c_m"])
        self.to_pair = nn.Linear(config["c_m"], 2 * config["c_z"])
        self.relpos = nn.Embedding(2 * self.max_offset + 1, config["c_z"])
        self.recycle = nn.LayerNorm(config["c_z"])
        self.blocks = [EvoformerBlock(config) for _ in range(config["blocks"])]
        self.distogram = nn.Linear(config["c_z"], config["bins"])

    def forward(self, msa, msa_mask, cycles=2):
        index = tt.arange(msa.shape[-1])
        offsets = (index[:, None] - index[None, :]).clamp(-self.max_offset, self.max_offset)
        seq_mask = msa_mask[..., 0, :]
        pair_mask = seq_mask[..., None] * seq_mask[..., None, :]
        previous = None
        for _ in range(cycles):
            m = self.embed(msa)
            left, right = self.to_pair(m[..., 0, :, :]).chunk(2, axis=-1)
            z = left[..., None, :] + right[..., None, :, :] + self.relpos(offsets + self.max_offset)
            if previous is not None:
                z = z + self.recycle(previous)
            for block in self.blocks:
                m, z = block(m, z, msa_mask, pair_mask)
            previous = z
        logits = self.distogram(z)
        return logits + logits.swapaxes(-2, -3)


def distogram_loss(logits, coordinates):
    boundaries = tt.linspace(0.5, 4.0, logits.shape[-1] - 1)
    distances = tt.cdist(coordinates, coordinates)
    bins = (distances.unsqueeze(-1) > boundaries.reshape(1, 1, 1, -1)).sum(axis=-1)
    return nn.cross_entropy(logits, bins)


if __name__ == "__main__":
    model = Evoformer(CONFIG)
    msa = tt.randint(2, 5, 7, high=CONFIG["tokens"])
    distogram_loss(model(msa.trace(), tt.ones(2, 5, 7)), tt.randn(2, 7, 3)).backward()
