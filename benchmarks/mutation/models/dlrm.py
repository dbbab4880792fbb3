"""A click model: embedding tables, pairwise interactions, a cross network and user history."""

from dataclasses import dataclass, field
from enum import Enum

import typedtensor as tt
from typedtensor import nn, optim


class Interaction(Enum):
    DOT = "dot"
    CONCAT = "concat"


@dataclass
class Config:
    dense_features: int = 13
    tables: dict[str, int] = field(default_factory=lambda: {"user": 50, "item": 40, "city": 9})
    embed_dim: int = 6
    bottom: list[int] = field(default_factory=lambda: [16, 12])
    top: list[int] = field(default_factory=lambda: [20, 8])
    cross_layers: int = 2
    cross_rank: int = 3
    interaction: Interaction = Interaction.DOT
    tasks: tuple[str, ...] = ("click", "buy")


def mlp(sizes, final_activation=True):
    layers = []
    for n, m in zip(sizes[:-1], sizes[1:]):
        layers += [nn.Linear(n, m), nn.ReLU()]
    if not final_activation:
        layers.pop()
    return nn.Sequential(*layers)


class CrossNet(nn.Module):
    def __init__(self, features, layers, rank):
        super().__init__()
        self.U = [nn.parameter(tt.randn(features, rank) * 0.1) for _ in range(layers)]
        self.V = [nn.parameter(tt.randn(rank, features) * 0.1) for _ in range(layers)]
        self.bias = [nn.parameter(tt.zeros(features, 1)) for _ in range(layers)]

    def forward(self, x):
        x0 = xl = x.unsqueeze(2)
        for u, v, bias in zip(self.U, self.V, self.bias, strict=True):
            xl = x0 * (u @ (v @ xl) + bias) + xl
        return xl.squeeze(2)


class HistoryAttention(nn.Module):
    def __init__(self, dim, hidden=10):
        super().__init__()
        self.score = mlp([4 * dim, hidden, 1], final_activation=False)

    def forward(self, query, keys, mask):
        queries = query.unsqueeze(1).broadcast_to(*keys.shape)
        scores = self.score(tt.concat([queries, keys, queries - keys, queries * keys], axis=-1))
        scores = tt.where(mask.unsqueeze(1), scores.swapaxes(1, 2), -1e9)
        return (scores.softmax(axis=-1) @ keys)[:, 0]


class DLRM(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        self.cfg = cfg
        self.tables = {name: nn.Embedding(rows, cfg.embed_dim) for name, rows in cfg.tables.items()}
        self.bottom = mlp([cfg.dense_features, *cfg.bottom, cfg.embed_dim])
        self.history = HistoryAttention(cfg.embed_dim)
        fields = len(cfg.tables) + 2
        if cfg.interaction is Interaction.DOT:
            width = cfg.embed_dim + fields * (fields - 1) // 2
        else:
            width = cfg.embed_dim * fields
        self.cross = CrossNet(width, cfg.cross_layers, cfg.cross_rank)
        self.top = mlp([width] + cfg.top)
        self.towers = {task: nn.Linear(cfg.top[-1] + width, 1) for task in cfg.tasks}

    def interact(self, dense, vectors):
        if self.cfg.interaction is Interaction.CONCAT:
            return tt.concat([dense] + vectors, axis=1)
        batch_size, d = dense.shape
        stacked = tt.concat([dense] + vectors, axis=1).reshape(batch_size, -1, d)
        products = stacked @ stacked.swapaxes(1, 2)
        _, ni, nj = products.shape
        li = tt.tensor([i for i in range(ni) for j in range(i)])
        lj = tt.tensor([j for i in range(nj) for j in range(i)])
        return tt.concat([dense, products[:, li, lj]], axis=1)

    def forward(self, batch):
        embedded = {name: table(batch[name]) for name, table in self.tables.items()}
        past = self.tables["item"](batch["history"])
        interest = self.history(embedded["item"], past, batch["history"] > 0)
        z = self.interact(self.bottom(batch["dense"]), [*embedded.values(), interest])
        z = tt.concat([self.top(z), self.cross(z)], axis=-1)
        return {task: tower(z).squeeze(-1) for task, tower in self.towers.items()}


class Clicks:
    def __init__(self, cfg, rows, history=4):
        self.columns = {name: tt.randint(rows, high=size) for name, size in cfg.tables.items()}
        self.columns["history"] = tt.randint(rows, history, high=cfg.tables["item"])
        self.columns["dense"] = tt.rand(rows, cfg.dense_features)
        self.labels = (tt.rand(rows, len(cfg.tasks)) < 0.3).astype(tt.f32)

    def __len__(self):
        return self.labels.shape[0]

    def __getitem__(self, i):
        return {name: column[i] for name, column in self.columns.items()}, self.labels[i]


if __name__ == "__main__":
    cfg = Config()
    model = DLRM(cfg)
    opt = optim.Adam(model)
    for batch, labels in tt.data.batches(Clicks(cfg, 14), size=7):
        logits = model({name: value.trace() for name, value in batch.items()})
        loss = sum(
            nn.binary_cross_entropy_with_logits(logits[task], labels[:, i])
            for i, task in enumerate(cfg.tasks)
        )
        opt.step(loss.backward())
