"""A board game: a tree search that asks a residual network, and training on its games."""

import math
import random
from collections import namedtuple

import numpy as np

import typedtensor as tt
from typedtensor import nn, optim

Example = namedtuple("Example", ["board", "policy", "value"])


class Game:
    ROWS, COLUMNS = 4, 5

    def __init__(self):
        self.board = np.zeros((self.ROWS, self.COLUMNS), dtype=np.int8)
        self.player = 1

    @property
    def legal(self):
        return self.board[0] == 0

    def play(self, column):
        twin = Game()
        twin.board, twin.player = self.board.copy(), -self.player
        twin.board[np.flatnonzero(self.board[:, column] == 0)[-1], column] = self.player
        return twin

    def encoded(self):
        return np.stack([self.board == v for v in (self.player, 0, -self.player)]).astype(
            np.float32
        )


class Net(nn.Module):
    def __init__(self, game, blocks=2, width=7):
        super().__init__()
        cells = game.ROWS * game.COLUMNS
        self.start = nn.Conv2d(3, width, 3, padding=1)
        self.tower = nn.Sequential(*(nn.Residual(self.block(width)) for _ in range(blocks)))
        self.policy = nn.Sequential(
            nn.Conv2d(width, 6, 1), nn.Flatten(), nn.Linear(6 * cells, game.COLUMNS)
        )
        self.value = nn.Sequential(nn.Conv2d(width, 2, 3), nn.Flatten(), nn.Linear(2 * 2 * 3, 1))

    @staticmethod
    def block(width):
        return nn.Sequential(nn.Conv2d(width, width, 3, padding="same"), nn.BatchNorm2d(width))

    def forward(self, x):
        x = self.tower(self.start(x).relu())
        return self.policy(x), self.value(x).tanh()

    def predict(self, game):
        logits, value = self(tt.tensor(game.encoded()).unsqueeze(0))
        logits = logits.squeeze(0).masked_fill(~tt.tensor(game.legal), -1e9)
        return logits.softmax().detach().numpy(), value.item()


class Node:
    def __init__(self, game, prior=0.0, parent=None):
        self.game, self.prior, self.parent = game, prior, parent
        self.children, self.visits, self.total = {}, 0, 0.0

    def score(self):
        mean = -self.total / self.visits if self.visits else 0.0
        return mean + self.prior * math.sqrt(self.parent.visits) / (1 + self.visits)


def search(net, game, simulations=4):
    root = Node(game)
    for _ in range(simulations):
        node = root
        while node.children:
            node = max(node.children.values(), key=Node.score)
        priors, value = net.predict(node.game)
        for action, prior in enumerate(priors):
            if node.game.legal[action]:
                node.children[action] = Node(node.game.play(action), prior, node)
        while node is not None:
            node.visits += 1
            node.total += value
            node, value = node.parent, -value
    counts = np.zeros(game.COLUMNS, dtype=np.float32)
    for action, child in root.children.items():
        counts[action] = child.visits
    return counts / counts.sum()


def self_play(net, moves=5):
    game, memory = Game(), []
    for _ in range(moves):
        policy = search(net, game)
        memory.append(Example(game.encoded(), policy, game.player))
        memory.append(Example(np.flip(game.encoded(), axis=2).copy(), policy[::-1], game.player))
        game = game.play(int(np.argmax(policy)))
    return memory


def main():
    net = Net(Game)
    opt, memory = optim.Adam(net, lr=1e-3), self_play(net)
    for _ in range(2):
        batch = Example(*zip(*random.sample(memory, 8)))
        boards, policies = tt.tensor(np.array(batch.board)), tt.tensor(np.array(batch.policy))
        values = tt.tensor(np.array(batch.value).reshape(-1, 1), dtype=tt.f32)
        logits, guesses = net(boards.trace())
        loss = -(policies * logits.log_softmax(1)).sum(1).mean() + nn.mse_loss(guesses, values)
        opt.step(loss.backward())


if __name__ == "__main__":
    main()
