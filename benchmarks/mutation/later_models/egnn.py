"""A message-passing network on molecules of different sizes, which a collate function joins."""

import random
from itertools import accumulate

import numpy as np

import typedtensor as tt
from typedtensor import nn, optim


class Molecules:
    def __init__(self, count, features):
        rng = np.random.default_rng(0)
        self.items = []
        for _ in range(count):
            n = random.randint(7, 12)
            kinds = rng.integers(0, features, size=n)
            self.items.append((np.eye(features)[kinds], rng.normal(size=(n, 3)), rng.normal()))

    def __len__(self):
        return len(self.items)

    def __getitem__(self, i):
        h, pos, energy = self.items[i]
        pos = tt.tensor(pos, dtype=tt.f32)
        near = (tt.cdist(pos, pos) < 2.5) & ~tt.eye(len(pos), dtype=tt.bool_)
        return {"h": tt.tensor(h, dtype=tt.f32), "pos": pos, "edges": near.nonzero().T, "y": energy}


def collate(samples):
    sizes = [len(s["h"]) for s in samples]
    starts = [0, *accumulate(sizes)]
    return {
        "h": tt.concat([s["h"] for s in samples]),
        "pos": tt.concat([s["pos"] for s in samples]),
        "edges": tt.concat([s["edges"] + at for s, at in zip(samples, starts)], axis=1),
        "batch": tt.concat([tt.full(n, value=i) for i, n in enumerate(sizes)]),
        "y": tt.tensor([float(s["y"]) for s in samples]),
    }


def segment_sum(data, ids, count):
    index = ids.unsqueeze(-1).broadcast_to(ids.shape[0], data.shape[1])
    return tt.zeros(count, data.shape[1]).scatter_add(index, data, 0)


class Layer(nn.Module):
    def __init__(self, hidden, message, basis, attention=False):
        super().__init__()
        self.centres = nn.buffer(tt.linspace(0, 2.5, basis))
        self.edge_mlp = nn.Sequential(nn.Linear(2 * hidden + basis, message), nn.SiLU())
        self.node_mlp = nn.Sequential(nn.Linear(hidden + message, hidden), nn.SiLU())
        self.coord_mlp = nn.Linear(message, 1, bias=False)
        if attention:
            self.att_mlp = nn.Sequential(nn.Linear(message, 1), nn.Sigmoid())

    def forward(self, h, edges, pos):
        row, col = edges
        diff = pos[row] - pos[col]
        dist = (diff.square().sum(1, keepdims=True) + 1e-8).sqrt()
        radial = (-(dist - self.centres.reshape(1, -1)).square()).exp()
        m = self.edge_mlp(tt.concat([h[row], h[col], radial], axis=1))
        if hasattr(self, "att_mlp"):
            m = m * self.att_mlp(m)
        pos = pos + segment_sum(diff / dist * self.coord_mlp(m), row, pos.shape[0])
        return h + self.node_mlp(tt.concat([h, segment_sum(m, row, len(h))], axis=1)), pos


class EGNN(nn.Module):
    def __init__(self, features, hidden=14, layers=2, **options):
        super().__init__()
        self.layers = layers
        self.embedding = nn.Linear(features, hidden)
        for i in range(layers):
            setattr(self, "gcl_%d" % i, Layer(hidden, **options))
        self.readout = nn.Linear(hidden * (layers + 1), 1)

    def forward(self, h, pos, edges, batch, **_):
        hs = [self.embedding(h.trace())]
        for i in range(self.layers):
            h, pos = getattr(self, "gcl_%d" % i)(hs[-1], edges, pos)
            hs.append(h)
        count = int(batch.max()) + 1
        return self.readout(segment_sum(tt.concat(hs, axis=-1), batch, count)).squeeze(1)


def main():
    random.seed(0)
    model = EGNN(5, message=18, basis=6, attention=True)
    opt = optim.Adam(model, lr=1e-3)
    for batch in tt.data.batches(Molecules(8, 5), size=4, collate=collate):
        pos = batch.pop("pos").trace()
        energy = model(pos=pos, **batch)
        forces = -tt.grad(energy, pos)
        loss = nn.mse_loss(energy, batch["y"]) + forces.norm(axis=1).mean()
        opt.step(loss.backward(), allow_unused=True)


if __name__ == "__main__":
    main()
