"""Rainbow: a duelling, noisy, distributional Q-network, with a replay buffer in NumPy."""

import copy
import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np

import typedtensor as tt
from typedtensor import nn, optim

Batch = namedtuple("Batch", ["obs", "actions", "rewards", "next_obs", "dones"])


@dataclass
class Args:
    obs_shape: tuple[int, int, int] = (4, 20, 28)
    n_actions: int = 6
    n_atoms: int = 11
    hidden: int = 18
    v_min: float = -10.0
    v_max: float = 10.0
    gamma: float = 0.99
    buffer_size: int = 30
    batch_size: int = 5


class ReplayBuffer:
    def __init__(self, capacity, obs_shape):
        self.obs = np.zeros((capacity, *obs_shape), dtype=np.float32)
        self.next_obs = np.zeros((capacity, *obs_shape), dtype=np.float32)
        self.actions = np.zeros(capacity, dtype=np.int64)
        self.rewards = np.zeros((capacity, 1), dtype=np.float32)
        self.dones = np.zeros((capacity, 1), dtype=np.float32)
        self.capacity, self.pos, self.size = capacity, 0, 0

    def add(self, obs, action, reward, next_obs, done):
        self.obs[self.pos], self.next_obs[self.pos] = obs, next_obs
        self.actions[self.pos], self.rewards[self.pos] = action, reward
        self.dones[self.pos] = done
        self.pos = (self.pos + 1) % self.capacity
        self.size = min(self.size + 1, self.capacity)

    def sample(self, batch_size):
        idx = np.random.randint(0, self.size, size=batch_size)
        data = (self.obs, self.actions, self.rewards, self.next_obs, self.dones)
        return Batch(*map(tt.tensor, (column[idx] for column in data)))


class NoisyLinear(nn.Module):
    def __init__(self, in_features, out_features, std=0.5):
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        bound = 1 / math.sqrt(in_features)
        self.weight_mu = nn.parameter((tt.rand(out_features, in_features) * 2 - 1) * bound)
        self.weight_sigma = nn.parameter(tt.full(out_features, in_features, value=std * bound))
        self.bias = nn.parameter(tt.zeros(out_features))
        self.epsilon = nn.buffer(tt.zeros(out_features, in_features))
        self.reset_noise()

    def _noise(self, size):
        x = tt.randn(size)
        return x.sign() * x.abs().sqrt()

    def reset_noise(self):
        self.epsilon.assign(tt.outer(self._noise(self.out_features), self._noise(self.in_features)))

    def forward(self, x):
        if self.is_training(x):
            return nn.linear(x, self.weight_mu + self.weight_sigma * self.epsilon, self.bias)
        return nn.linear(x, self.weight_mu, self.bias)


class QNetwork(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.n_actions, self.n_atoms = args.n_actions, args.n_atoms
        self.atoms = nn.buffer(tt.linspace(args.v_min, args.v_max, args.n_atoms))
        self.torso = nn.Sequential(
            nn.Conv2d(args.obs_shape[0], 7, 8, stride=4),
            nn.ReLU(),
            nn.Conv2d(7, 9, 3, stride=1),
            nn.ReLU(),
            nn.Flatten(),
        )
        n_flatten = self.torso(tt.zeros(1, *args.obs_shape)).shape[1]
        self.value = self.stream(n_flatten, args.hidden, args.n_atoms)
        self.advantage = self.stream(n_flatten, args.hidden, args.n_actions * args.n_atoms)

    @staticmethod
    def stream(inputs, hidden, outputs):
        return nn.Sequential(NoisyLinear(inputs, hidden), nn.ReLU(), NoisyLinear(hidden, outputs))

    def forward(self, x):
        h = self.torso(x / 255.0)
        value = self.value(h).reshape(-1, 1, self.n_atoms)
        advantage = self.advantage(h).reshape(-1, self.n_actions, self.n_atoms)
        return (value + advantage - advantage.mean(1, keepdims=True)).softmax(axis=2)

    def act(self, x):
        return (self(x) * self.atoms).sum(2).argmax(1)


class Agent:
    def __init__(self, args):
        self.args = args
        self.online = QNetwork(args)
        self.target = copy.deepcopy(self.online)
        self.opt = optim.Adam(self.online, lr=1e-4)
        self.buffer = ReplayBuffer(args.buffer_size, args.obs_shape)

    def project(self, batch):
        args = self.args
        rows = tt.arange(args.batch_size)
        next_pmfs = self.target(batch.next_obs)[rows, self.online.act(batch.next_obs)].detach()
        next_atoms = batch.rewards + args.gamma * self.online.atoms[None] * (1 - batch.dones)
        delta = (args.v_max - args.v_min) / (args.n_atoms - 1)
        b = (next_atoms.clamp(args.v_min, args.v_max) - args.v_min) / delta
        low, high = b.floor(), b.ceil().clamp(0, args.n_atoms - 1)
        pmfs = tt.zeros_like(next_pmfs)
        lower_share = high + (low == high).astype(tt.f32) - b
        pmfs = pmfs.scatter_add(low.astype(tt.i64), lower_share * next_pmfs, axis=1)
        return pmfs.scatter_add(high.astype(tt.i64), (b - low) * next_pmfs, axis=1)

    def update(self):
        batch = self.buffer.sample(self.args.batch_size)
        index = batch.actions.reshape(-1, 1, 1).tile(1, 1, self.args.n_atoms)
        pmfs = self.online(batch.obs.trace()).gather(index, axis=1).squeeze(1)
        loss = -(self.project(batch) * pmfs.clamp(min=1e-5).log()).sum(-1).mean()
        self.opt.step(loss.backward())
        for module in self.online.modules():
            if isinstance(module, NoisyLinear):
                module.reset_noise()
        return loss.item()


if __name__ == "__main__":
    args = Args()
    agent = Agent(args)
    obs = np.random.rand(*args.obs_shape).astype(np.float32)
    for step in range(4):
        action = agent.online.act(tt.tensor(obs).unsqueeze(0)).item()
        next_obs = np.random.rand(*args.obs_shape).astype(np.float32)
        agent.buffer.add(obs, action, 1.0, next_obs, False)
        obs = next_obs
        if step >= 3:
            agent.update()
