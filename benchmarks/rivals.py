"""The same four training steps in PyTorch and JAX, and their matrix products alone."""

import os
from collections.abc import Callable
from functools import partial
from itertools import cycle, pairwise
from typing import Any

import numpy as np

MLPS = {"tiny": (32, [64, 32, 32, 10]), "mlp": (64, [784, 512, 128, 32, 10])}
rng = np.random.default_rng(0)
Data = list[tuple[np.ndarray, np.ndarray]]
Step = Callable[[], float]


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def batch(name: str) -> tuple[np.ndarray, np.ndarray]:
    if name == "gpt":
        return rng.integers(0, 256, (16, 64)), rng.integers(0, 256, (16, 64))
    x = normal(64, 1, 28, 28) if name == "cnn" else normal(MLPS[name][0], MLPS[name][1][0])
    return x, rng.integers(0, 10, len(x))


def torch_model(name: str) -> Any:
    import torch
    import torch.nn.functional as F
    from torch import nn

    torch.set_num_threads(len(os.sched_getaffinity(0)))

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.qkv, self.out = (
                nn.LayerNorm(128),
                nn.Linear(128, 384),
                nn.Linear(128, 128),
            )
            self.norm2, self.up, self.down = (
                nn.LayerNorm(128),
                nn.Linear(128, 512),
                nn.Linear(512, 128),
            )

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            q, k, v = self.qkv(self.norm1(x)).view(16, 64, 3, 4, 32).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).reshape(16, 64, 128))
            return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))

    class Gpt(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(256, 128), nn.Parameter(torch.zeros(64, 128))
            self.body = nn.Sequential(Block(), Block(), nn.LayerNorm(128), nn.Linear(128, 256))

        def forward(self, ids: torch.Tensor) -> torch.Tensor:
            return self.body(self.tokens(ids) + self.positions).view(-1, 256)

    if name in MLPS:
        layers = [
            layer for i, o in pairwise(MLPS[name][1]) for layer in (nn.Linear(i, o), nn.ReLU())
        ]
        return nn.Sequential(*layers[:-1])
    if name == "cnn":
        stages = [
            (nn.Conv2d(i, o, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
            for i, o in pairwise([1, 16, 32])
        ]
        return nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(1568, 10))
    return Gpt()


def torch_step(name: str, data: Data, compiled: bool) -> Step:
    return torch_training(torch_model(name), data, compiled)


def torch_training(
    model: Any, data: Data, compiled: bool, device: str = "cpu", bf16: bool = False
) -> Step:
    import torch
    import torch.nn.functional as F

    model.to(device)
    opt = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    batches = cycle([[torch.from_numpy(a).to(device) for a in (x, y.ravel())] for x, y in data])

    def objective(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(model(x), y)

    if bf16:
        objective = torch.autocast(torch.device(device).type, torch.bfloat16)(objective)
    run = torch.compile(objective) if compiled else objective

    def step() -> float:
        opt.zero_grad()
        loss = run(*next(batches))
        loss.backward()
        opt.step()
        return loss.item()

    return step


def jax_model(name: str) -> tuple[Callable[..., Any], list[Any]]:
    import jax
    import jax.numpy as jnp

    def weight(*shape: int) -> jax.Array:
        return jnp.asarray(0.05 * normal(*shape))

    def dense(i: int, o: int) -> tuple[jax.Array, jax.Array]:
        return weight(i, o), weight(o)

    def gain() -> tuple[jax.Array, jax.Array]:
        return jnp.ones(128), jnp.zeros(128)

    def affine(p: Any, x: jax.Array) -> jax.Array:
        return x @ p[0] + p[1]

    def norm(p: Any, x: jax.Array) -> jax.Array:
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * p[
            0
        ] + p[1]

    def mlp(params: Any, x: jax.Array) -> jax.Array:
        for p in params[:-1]:
            x = jax.nn.relu(affine(p, x))
        return affine(params[-1], x)

    def cnn(params: Any, x: jax.Array) -> jax.Array:
        x = x.transpose(0, 2, 3, 1)
        for kernel, bias in params[:2]:
            x = jax.lax.conv_general_dilated(
                x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = jax.lax.reduce_window(
                jax.nn.relu(x + bias), -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
            )
        return affine(params[2], x.reshape(64, -1))

    def gpt(params: Any, ids: jax.Array) -> jax.Array:
        tokens, positions, blocks, last_norm, head = params
        x = tokens[ids] + positions
        for norm1, qkv, out, norm2, up, down in blocks:
            q, k, v = affine(qkv, norm(norm1, x)).reshape(16, 64, 3, 4, 32).transpose(2, 0, 1, 3, 4)
            x = x + affine(
                out, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(16, 64, 128)
            )
            x = x + affine(down, jax.nn.gelu(affine(up, norm(norm2, x))))
        return affine(head, norm(last_norm, x))

    if name in MLPS:
        return mlp, [dense(i, o) for i, o in pairwise(MLPS[name][1])]
    if name == "cnn":
        return cnn, [
            (weight(3, 3, 1, 16), weight(16)),
            (weight(3, 3, 16, 32), weight(32)),
            dense(1568, 10),
        ]
    blocks = [
        [gain(), dense(128, 384), dense(128, 128), gain(), dense(128, 512), dense(512, 128)]
        for _ in range(2)
    ]
    return gpt, [weight(256, 128), weight(64, 128), blocks, gain(), dense(128, 256)]


def jax_step(name: str, data: Data) -> Step:
    import jax
    import jax.numpy as jnp

    forward, initial = jax_model(name)
    each = jax.tree.map

    def objective(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(forward(params, x)), y[..., None], -1).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: jax.Array, y: jax.Array) -> tuple[Any, jax.Array]:
        params, m, v, t = state
        loss, grads = jax.value_and_grad(objective)(params, x, y)
        m = each(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
        v = each(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
        params = each(
            lambda p, m, v: p - 1e-3 / (1 - 0.9**t) * m / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8),
            params,
            m,
            v,
        )
        return (params, m, v, t + 1), loss

    state = (initial, each(jnp.zeros_like, initial), each(jnp.zeros_like, initial), jnp.float32(1))
    batches = cycle([(jnp.asarray(x), jnp.asarray(y)) for x, y in data])

    def step() -> float:
        nonlocal state
        state, loss = update(state, *next(batches))
        return float(loss)

    return step


def products_step(name: str) -> Step:
    """Only the step's matrix products, in NumPy's BLAS: close to the limit for any step."""
    if name in MLPS:
        sizes = [((), MLPS[name][0], i, o) for i, o in pairwise(MLPS[name][1])]
    elif name == "cnn":
        sizes = [((), 64 * 784, 9, 16), ((), 64 * 196, 144, 32), ((), 64, 1568, 10)]
    else:
        dense = [((), 1024, i, o) for i, o in [(128, 384), (128, 128), (128, 512), (512, 128)]]
        sizes = [((), 1024, 128, 256)] + 2 * [*dense, ((64,), 64, 32, 64), ((64,), 64, 64, 32)]
    jobs = []
    for index, (lead, m, k, n) in enumerate(sizes):
        x, w, g = normal(*lead, m, k), normal(*lead, k, n), normal(*lead, m, n)
        jobs += [(x, w, g.copy()), (x.mT, g, w.copy())]
        if index > 0 or name == "gpt":  # the input batch needs no gradient
            jobs.append((g, w.mT, x.copy()))

    def step() -> float:
        for a, b, out in jobs:
            np.matmul(a, b, out=out)
        return 0.0

    return step
