"""Graph attention over an edge list, with jumping knowledge and pooling over graphs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import typedtensor as tt
from typedtensor import nn, optim


@dataclass
class Graphs:
    x: tt.Tensor
    edge_index: tt.Tensor
    edge_attr: tt.Tensor
    batch: tt.Tensor
    num_graphs: int

    @property
    def num_nodes(self):
        return self.x.shape[0]


def scatter_sum(src, index, size):
    return tt.zeros(size, *src.shape[1:]).index_add(index, src)


def segment_softmax(scores, index, size):
    exp = (scores - scores.max()).exp()
    return exp / (scatter_sum(exp, index, size)[index] + 1e-16)


def add_self_loops(edge_index, edge_attr, num_nodes):
    loops = tt.arange(num_nodes).unsqueeze(0).tile(2, 1)
    fill = tt.zeros(num_nodes, edge_attr.shape[1])
    return tt.concat([edge_index, loops], axis=1), tt.concat([edge_attr, fill], axis=0)


class MessagePassing(nn.Module, ABC):
    def propagate(self, edge_index, x, **kwargs):
        source, target = edge_index
        messages = self.message(x[target], x[source], target, len(x), **kwargs)
        return scatter_sum(messages, target, len(x))

    @abstractmethod
    def message(self, x_i, x_j, index, size, **kwargs): ...


class GATConv(MessagePassing):
    def __init__(self, in_channels, out_channels, edge_dim, heads=1, concat=True):
        super().__init__()
        self.heads, self.out_channels, self.concat = heads, out_channels, concat
        self.lin = nn.Linear(in_channels, heads * out_channels, bias=False)
        self.lin_edge = nn.Linear(edge_dim, heads, bias=False)
        self.att = nn.parameter(tt.randn(1, heads, 2 * out_channels))
        self.bias = nn.parameter(tt.zeros(heads * out_channels if concat else out_channels))

    def forward(self, x, edge_index, edge_attr):
        H, C = self.heads, self.out_channels
        out = self.propagate(edge_index, self.lin(x).reshape(-1, H, C), edge_attr=edge_attr)
        out = out.reshape(-1, H * C) if self.concat else out.mean(axis=1)
        return out + self.bias

    def message(self, x_i, x_j, index, size, edge_attr):
        alpha = (tt.concat([x_i, x_j], axis=-1) * self.att).sum(axis=-1) + self.lin_edge(edge_attr)
        alpha = segment_softmax(alpha.leaky_relu(0.2), index, size)
        return x_j * alpha.unsqueeze(-1)


class GAT(nn.Module):
    def __init__(self, in_dim, edge_dim, hidden, out_dim, num_layers, heads, jk="cat"):
        super().__init__()
        self.jk = jk
        self.convs, self.norms, widths = [], [], []
        for i in range(num_layers):
            last = i == num_layers - 1
            self.convs.append(GATConv(in_dim, hidden, edge_dim, heads, concat=not last))
            in_dim = hidden if last else hidden * heads
            self.norms.append(nn.BatchNorm1d(in_dim))
            widths.append(in_dim)
        self.readout = nn.Linear(sum(widths) if jk == "cat" else widths[-1], out_dim)

    def forward(self, data: Graphs):
        edge_index, edge_attr = add_self_loops(data.edge_index, data.edge_attr, data.num_nodes)
        x, xs = data.x, []
        for conv, norm in zip(self.convs, self.norms):
            x = norm(conv(x, edge_index, edge_attr)).relu()
            xs.append(x)
        match self.jk:
            case "cat":
                x = tt.concat(xs, axis=1)
            case "last":
                x = xs[-1]
        counts = scatter_sum(tt.ones(data.num_nodes), data.batch, data.num_graphs)
        pooled = scatter_sum(x, data.batch, data.num_graphs) / counts.clamp(min=1).unsqueeze(1)
        return self.readout(pooled)


def random_graphs(sizes, features, edge_dim):
    edges, batch, offset = [], [], 0
    for i, n in enumerate(sizes):
        adjacency = tt.rand(n, n) < 0.6
        edges.append(adjacency.nonzero().T + offset)
        batch += [i] * n
        offset += n
    edge_index = tt.concat(edges, axis=1)
    edge_attr = tt.randn(edge_index.shape[1], edge_dim)
    x = tt.randn(offset, features)
    return Graphs(x.trace(), edge_index, edge_attr.trace(), tt.tensor(batch), len(sizes))


if __name__ == "__main__":
    data = random_graphs([4, 6, 3], features=9, edge_dim=7)
    model = GAT(in_dim=9, edge_dim=7, hidden=5, out_dim=1, num_layers=3, heads=4)
    opt = optim.Adam(model, lr=5e-3)
    opt.step(nn.mse_loss(model(data).squeeze(-1), tt.randn(3)).backward())
