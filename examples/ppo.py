"""PPO on a cart and pole: where a gradient must stop, and how the tape says so.

    python examples/ppo.py

Acting uses no tape, so it keeps no activations. What it computed from the parameters is marked
*cut*, and training on that is a `TapeError` until `detach()` says that it is meant as plain data.
The plot needs `matplotlib`.
"""

import argparse
from pathlib import Path
from typing import Generic, NamedTuple
from typing import Literal as L

from matplotlib.figure import Figure

import typedtensor as tt
from typedtensor import NoTape, Tensor1D, Tensor2D, f32, i64, nn, optim
from typedtensor.distributions import Categorical
from typedtensor.sizes import B, Tp

States = Tensor2D[B, L[4], Tp]  # position, speed, angle, spin

CARTS = 32
HORIZON = 128


def start(count: B) -> States[B, NoTape]:
    return 0.1 * tt.rand(count, 4) - 0.05


def push(
    states: States[B, NoTape], actions: Tensor1D[B, NoTape, i64]
) -> tuple[States[B, NoTape], Tensor1D[B]]:
    """The carts 20 ms later, and 1 for each whose pole fell. Those start again."""
    _, speed, angle, spin = states.T
    force = (tt.where(actions == 1, 10.0, -10.0) + 0.05 * spin**2 * angle.sin()) / 1.1
    turn = (9.8 * angle.sin() - angle.cos() * force) / (2 / 3 - 0.05 * angle.cos() ** 2 / 1.1)
    pull = force - 0.05 * turn * angle.cos() / 1.1
    states = states + 0.02 * tt.stack([speed, pull, spin, turn], axis=1)
    fell = (states[:, 0].abs() > 2.4) | (states[:, 2].abs() > 0.21)
    return tt.where(fell[:, None], start(states.shape[0]), states), fell.astype(f32)


def mlp(outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


class Agent(nn.Module):
    def __init__(self) -> None:
        self.actor = mlp(2)
        self.critic = mlp(1)

    def forward(
        self, states: States[B, Tp]
    ) -> tuple[Categorical[tuple[B], L[2], Tp], Tensor1D[B, Tp]]:
        """The policy, and the value of each state."""
        return Categorical(logits=self.actor(states)), self.critic(states).squeeze(1)


class Moment(NamedTuple, Generic[B]):
    states: States[B, NoTape]
    actions: Tensor1D[B, NoTape, i64]
    log_chances: Tensor1D[B]
    values: Tensor1D[B]
    fell: Tensor1D[B]


def advantages(moments: list[Moment[B]], last_values: Tensor1D[B]) -> Tensor1D[int]:
    """Generalised advantage estimates, for a reward of -1 at each fall."""
    running, following, result = tt.zeros_like(last_values), last_values, []
    for moment in reversed(moments):
        goes_on = 0.99 * (1 - moment.fell)
        surprise = goes_on * following - moment.fell - moment.values
        running, following = surprise + 0.95 * goes_on * running, moment.values
        result.append(running)
    return tt.concat(result[::-1])


def train(agent: Agent, rounds: int) -> list[float]:
    """The falls in each round, for each thousand steps."""
    opt = optim.Adam(agent, lr=optim.cosine(2e-3, rounds * 32))

    @tt.compile
    def act(states: States[B, NoTape]) -> tuple[Moment[B], States[B, NoTape]]:
        policy, values = agent(states)
        actions = policy.sample()
        following, fell = push(states, actions)
        chosen = policy.log_prob(actions)
        return Moment(states, actions, chosen.detach(), values.detach(), fell), following

    @tt.compile
    def learn(
        states: States[B, NoTape],
        actions: Tensor1D[B, NoTape, i64],
        old: Tensor1D[B],
        advantage: Tensor1D[B],
        returns: Tensor1D[B],
    ) -> None:
        policy, values = agent(states.trace())
        ratio = (policy.log_prob(actions) - old).exp()
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        gain = tt.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        loss = nn.mse_loss(values, returns) - gain - 0.01 * policy.entropy().mean()
        opt.step(loss.backward().clip_norm(0.5))

    states, falls = start(CARTS), []
    for done in range(rounds):
        moments = []
        for _ in range(HORIZON):
            moment, states = act(states)
            moments.append(moment)
        advantage = advantages(moments, agent(states)[1].detach())
        values = tt.concat([moment.values for moment in moments])
        loader = tt.data.batches(
            tt.concat([moment.states for moment in moments]),
            tt.concat([moment.actions for moment in moments]),
            tt.concat([moment.log_chances for moment in moments]),
            advantage,
            advantage + values,
            size=512,
            shuffle=True,
        )
        for _ in range(4):
            for batch in loader:
                learn(*batch)
        falls.append(1000 * tt.stack([moment.fell for moment in moments]).mean().item())
        if done % 10 == 0 or done == rounds - 1:
            print(f"round {done + 1}: falls in 1,000 steps {falls[-1]:.1f}")
    return falls


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn to balance a pole, with PPO.")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--plot", type=Path, default=Path("ppo.png"))
    args = parser.parse_args()
    if args.rounds < 1 or not args.plot.parent.is_dir():
        parser.error("--rounds must be 1 or more, and --plot in a folder that exists")
    tt.seed(0)
    falls = train(Agent(), args.rounds)

    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    axes.plot([CARTS * HORIZON * (done + 1) for done in range(args.rounds)], falls)
    axes.set(title="PPO on a cart and pole", xlabel="steps", ylabel="falls in 1,000 steps")
    figure.savefig(args.plot)


if __name__ == "__main__":
    main()
