"""Soft actor-critic with an ensemble of critics and a recurrent world model."""

import copy
import random
from collections import deque

import numpy as np

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.distributions import Normal, kl_divergence


def mlp(sizes, activation=nn.ReLU, output_activation=nn.Identity):
    layers = []
    for j in range(len(sizes) - 1):
        act = activation if j < len(sizes) - 2 else output_activation
        layers += [nn.Linear(sizes[j], sizes[j + 1]), act()]
    return nn.Sequential(*layers)


class Actor(nn.Module):
    def __init__(self, obs_dim, act_dim, hidden_sizes):
        super().__init__()
        self.net = mlp([obs_dim] + list(hidden_sizes), output_activation=nn.ReLU)
        self.mu, self.log_std = (nn.Linear(hidden_sizes[-1], act_dim) for _ in range(2))

    def forward(self, obs, deterministic=False):
        h = self.net(obs)
        pi = Normal(self.mu(h), self.log_std(h).clamp(-5, 2).exp())
        u = pi.mean if deterministic else pi.rsample()
        logp = pi.log_prob(u).sum(axis=-1) - (1 - u.tanh() ** 2 + 1e-6).log().sum(axis=1)
        return u.tanh(), logp


class EnsembleLinear(nn.Module):
    def __init__(self, members, in_features, out_features):
        super().__init__()
        self.weight = nn.parameter(tt.randn(members, in_features, out_features) * 0.1)
        self.bias = nn.parameter(tt.zeros(members, 1, out_features))

    def forward(self, x):
        if x.ndim == 2:
            return tt.einsum("ij,bjk->bik", x, self.weight) + self.bias
        return x @ self.weight + self.bias


class WorldModel(nn.Module):
    def __init__(self, obs_dim, act_dim, deter=12, stoch=4):
        super().__init__()
        self.sizes = dict(deter=deter, stoch=stoch)
        self.cell = nn.GRUCell(stoch + act_dim, deter)
        self.prior, self.posterior = mlp([deter, 2 * stoch]), mlp([deter + obs_dim, 2 * stoch])

    def forward(self, observations, actions):
        state = {key: tt.zeros(actions.shape[1], size) for key, size in self.sizes.items()}
        divergences = []
        for obs, action in zip(observations, actions):
            deter = self.cell(tt.concat([state["stoch"], action], -1), state["deter"])
            both = self.prior(deter), self.posterior(tt.concat([deter, obs], -1))
            p, q = [Normal(m, s.softplus()) for m, s in (x.chunk(2, -1) for x in both)]
            state = dict(deter=deter, stoch=q.rsample())
            divergences.append(kl_divergence(q, p).sum(-1))
        return tt.stack(divergences).mean()


def main(obs_dim=7, act_dim=3, batch_size=6, hidden=(10, 9)):
    actor = Actor(obs_dim, act_dim, hidden)
    critic = nn.Sequential(
        EnsembleLinear(2, obs_dim + act_dim, 11), nn.ReLU(), EnsembleLinear(2, 11, 1)
    )
    target, opt = copy.deepcopy(critic), optim.Adam(critic)
    memory = deque(maxlen=100)
    for _ in range(8):
        obs, following = np.random.randn(2, obs_dim).astype(np.float32)
        action, _ = actor(tt.tensor(obs)[None])
        memory.append((obs, action.detach().numpy()[0], np.float32(1.0), following))
    o, a, r, o2 = (tt.tensor(np.array(x)) for x in zip(*random.sample(memory, batch_size)))
    a2, logp = actor(o2)
    backup = r + 0.99 * (target(tt.concat([o2, a2], axis=-1)).min(axis=0).squeeze(-1) - 0.2 * logp)
    q = critic(tt.concat([o, a], axis=-1).trace()).squeeze(-1)
    opt.step(((q - backup.detach().unsqueeze(0)) ** 2).mean().backward())
    world = WorldModel(obs_dim, act_dim)
    world(tt.randn(5, 2, obs_dim).trace(), tt.randn(5, 2, act_dim).trace()).backward()


if __name__ == "__main__":
    main()
