"""The workloads in which JAX is a strong rival, under `jax.jit` and with `lax.scan` for loops."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import problems
from jax import Array, lax
from problems import RATES, Step

Parameters = dict[str, Array]


def affine(p: Parameters, layer: str, x: Array) -> Array:
    return x @ p[f"{layer}.weight"].T + p[f"{layer}.bias"]


def descent(loss_of: Callable[..., Array], shapes: dict[str, Any], rate: float, data: Any) -> Step:
    def update(p: Parameters, *batch: Array) -> tuple[Array, Parameters]:
        loss, grads = jax.value_and_grad(loss_of)(p, *batch)
        return loss, jax.tree.map(lambda value, grad: value - rate * grad, p, grads)

    jitted, batch = jax.jit(update, donate_argnums=0), [jnp.asarray(x) for x in data[0]]
    state = [{name: jnp.asarray(values) for name, values in problems.weights(shapes)}]

    def step() -> list[float]:
        loss, state[0] = jitted(state[0], *batch)
        jax.block_until_ready(state)
        return [loss.item()]

    return step


def recur(p: Parameters, layer: int, xs: Array) -> Array:
    """One LSTM layer over `[time, batch, width]`."""
    from_input, from_state, *biases = (
        p[f"memory.{name}_l{layer}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )

    def advance(state: tuple[Array, Array], drive: Array) -> tuple[tuple[Array, Array], Array]:
        hidden, cell = state
        enter, forget, new, leave = jnp.split(drive + hidden @ from_state.T, 4, axis=1)
        cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(enter) * jnp.tanh(new)
        hidden = jax.nn.sigmoid(leave) * jnp.tanh(cell)
        return (hidden, cell), hidden

    start = jnp.zeros(xs.shape[1:])
    return lax.scan(advance, (start, start), xs @ from_input.T + sum(biases))[1]


class Workloads:
    def __init__(self, compiled: bool) -> None:
        assert compiled

    def lstm(self, data: Any) -> Step:
        def loss_of(p: Parameters, ids: Array, labels: Array) -> Array:
            states = recur(p, 1, recur(p, 0, p["characters.weight"][ids.T]))
            odds = jax.nn.log_softmax(affine(p, "output", states))
            return -jnp.take_along_axis(odds, labels.T[:, :, None], axis=2).mean()

        shapes = {
            "characters.weight": (256, 256),
            "output.weight": (256, 256),
            "output.bias": (256,),
        }
        for name in (f"{source}_l{layer}" for source in ("ih", "hh") for layer in range(2)):
            shapes[f"memory.weight_{name}"], shapes[f"memory.bias_{name}"] = (1024, 256), (1024,)
        return descent(loss_of, shapes, RATES["lstm"], data)

    def ode(self) -> Step:
        def loss_of(p: Parameters, x: Array, goal: Array) -> Array:
            def euler(x: Array, _: None) -> tuple[Array, None]:
                y = jnp.tanh(affine(p, "velocity.2", jnp.tanh(affine(p, "velocity.0", x))))
                return x + affine(p, "velocity.4", y) / problems.EULER_STEPS, None

            end, _ = lax.scan(euler, x, length=problems.EULER_STEPS)
            return ((end - goal) ** 2).mean()

        shapes: dict[str, Any] = {}
        for at, (inputs, outputs) in enumerate(pairwise([16, 64, 64, 16])):
            shapes[f"velocity.{2 * at}.weight"] = outputs, inputs
            shapes[f"velocity.{2 * at}.bias"] = (outputs,)
        return descent(loss_of, shapes, RATES["ode"], problems.trajectories())

    def attention(self) -> Step:
        *inputs, slope = (jnp.asarray(x).swapaxes(1, 2) for x in problems.long_sequence())

        @jax.jit
        def both_ways(inputs: list[Array], slope: Array) -> list[Array]:
            result, pull_back = jax.vjp(
                lambda *qkv: jax.nn.dot_product_attention(*qkv, is_causal=True), *inputs
            )
            return [result, *pull_back(slope)]

        return lambda: [np.array(x[0, ::256, 0]) for x in both_ways(inputs, slope)]
