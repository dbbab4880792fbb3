"""The workloads in typedtensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import problems
from problems import RATES, SMOL, Step, Transformer

import typedtensor as tt
from typedtensor import nn, optim


def normed(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[Any]:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.main = nn.Sequential(
            *normed(inputs, outputs, 3, stride), nn.ReLU(), *normed(outputs, outputs, 3)
        )
        self.skip = nn.Sequential(*normed(inputs, outputs, 1, stride)) if stride > 1 else None

    def forward(self, x: Any) -> Any:
        return (self.main(x) + (x if self.skip is None else self.skip(x))).relu()


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        wide = inputs if outputs == 16 else 6 * inputs
        layers = [*normed(inputs, wide, 1), nn.ReLU6()] if wide != inputs else []
        layers += [*normed(wide, wide, 3, stride, wide), nn.ReLU6(), *normed(wide, outputs, 1)]
        self.main, self.keeps_input = nn.Sequential(*layers), inputs == outputs

    def forward(self, x: Any) -> Any:
        return self.main(x) + x if self.keeps_input else self.main(x)


def resnet() -> Any:
    blocks = [ResidualBlock(*sizes) for sizes in problems.chained(64, problems.RESNET)]
    layers = [*normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *blocks]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def mobilenet() -> Any:
    blocks = [Bottleneck(*sizes) for sizes in problems.chained(32, problems.MOBILE)]
    layers = [*normed(3, 32, 3, 2), nn.ReLU6(), *blocks, *normed(320, 1280, 1), nn.ReLU6()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000))


class GptLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.heads = heads
        self.inputs = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output = nn.Linear(width, width)
        self.wide = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.narrow = nn.Linear(4 * width, width)

    def forward(self, x: Any) -> Any:
        parts = self.inputs(x).chunk(3, axis=-1)
        q, k, v = (part.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2) for part in parts)
        x = x + self.output(nn.attention(q, k, v, causal=True).swapaxes(1, 2).flatten(2))
        return x + self.narrow(self.wide(x).gelu(approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self, size: Transformer) -> None:
        self.words = nn.Embedding(size.vocabulary, size.width)
        self.places = nn.Embedding(size.context, size.width)
        layers = [GptLayer(size.width, size.heads) for _ in range(size.layers)]
        self.layers = nn.Sequential(*layers, nn.LayerNorm(size.width))

    def forward(self, ids: Any) -> Any:
        x = self.layers(self.words(ids) + self.places(tt.arange(ids.shape[1])))
        return nn.linear(x, self.words.weight)


class CharacterModel(nn.Module):
    def __init__(self) -> None:
        self.characters = nn.Embedding(256, 256)
        self.memory = nn.LSTM(256, 256, num_layers=2)
        self.output = nn.Linear(256, 256)

    def forward(self, ids: Any) -> Any:
        states, _ = self.memory(self.characters(ids))
        return self.output(states)


class Flow(nn.Module):
    def __init__(self) -> None:
        self.velocity = nn.Sequential(
            nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 16)
        )

    def forward(self, x: Any) -> Any:
        for _ in range(problems.EULER_STEPS):
            x = x + self.velocity(x) / problems.EULER_STEPS
        return x


class GraphLayer(nn.Module):
    """GraphSAGE: a node takes the mean of what its neighbours send."""

    def __init__(self, width: int) -> None:
        self.own, self.sent = nn.Linear(width, width), nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Any, sources: Any, targets: Any) -> Any:
        degrees = tt.zeros(len(x)).index_add(targets, tt.ones(len(targets)))
        total = tt.zeros_like(x).index_add(targets, self.sent(x)[sources])
        return x + self.norm(self.own(x) + total / degrees.clamp(min=1)[:, None]).relu()


class GraphNetwork(nn.Module):
    def __init__(self) -> None:
        self.input = nn.Linear(problems.FEATURES, problems.NODE_WIDTH)
        self.layers = [GraphLayer(problems.NODE_WIDTH) for _ in range(problems.GRAPH_LAYERS)]
        self.output = nn.Linear(problems.NODE_WIDTH, problems.NODE_CLASSES)

    def forward(self, x: Any, edges: Any) -> Any:
        x = self.input(x)
        for layer in self.layers:
            x = layer(x, edges[0], edges[1])
        return self.output(x)


class DecoderLayer(nn.Module):
    def __init__(self) -> None:
        linear = partial(nn.Linear, bias=False, weight_init=nn.init.Zeros())  # It saves the draws.
        keys = SMOL.key_heads * SMOL.head_size
        self.before, self.between = (
            nn.RMSNorm(SMOL.width, eps=1e-5),
            nn.RMSNorm(SMOL.width, eps=1e-5),
        )
        self.query, self.output = linear(SMOL.width, SMOL.width), linear(SMOL.width, SMOL.width)
        self.key, self.value = linear(SMOL.width, keys), linear(SMOL.width, keys)
        self.gate, self.wide = linear(SMOL.width, SMOL.hidden), linear(SMOL.width, SMOL.hidden)
        self.narrow = linear(SMOL.hidden, SMOL.width)

    def forward(self, x: Any, rotated: Callable[[Any], Any], attend: Callable[..., Any]) -> Any:
        y = self.before(x)
        q, k, v = (f(y).reshape(-1, 1, SMOL.head_size) for f in (self.query, self.key, self.value))
        x = x + self.output(attend(rotated(q), rotated(k), v).reshape(1, SMOL.width))
        y = self.between(x)
        return x + self.narrow(self.gate(y).silu() * self.wide(y))


class Decoder(nn.Module):
    def __init__(self) -> None:
        self.words = nn.Embedding(SMOL.vocabulary, SMOL.width)
        self.layers = [DecoderLayer() for _ in range(SMOL.layers)]
        self.last = nn.RMSNorm(SMOL.width, eps=1e-5)
        self.cos = nn.buffer(tt.tensor(np.cos(problems.angles()), dtype=tt.f32))
        self.sin = nn.buffer(tt.tensor(np.sin(problems.angles()), dtype=tt.f32))

    def forward(self, token: Any, position: Any, caches: list[Any]) -> Any:
        x, cos, sin = self.words(token), self.cos[position], self.sin[position]

        def rotated(x: Any) -> Any:
            first, second = x.chunk(2, axis=-1)
            return x * cos + tt.concat([-second, first], axis=-1) * sin

        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, rotated, partial(cache.attend, position))
        return nn.linear(self.last(x), self.words.weight)


class FixedCache:
    """It has room for every position, and a mask hides those that are still to come."""

    def __init__(self, keys: Any, values: Any) -> None:
        self.keys, self.values = keys, values

    def attend(self, position: Any, q: Any, k: Any, v: Any) -> Any:
        self.keys.assign(self.keys.with_slice(k, axis=1, start=position))
        self.values.assign(self.values.with_slice(v, axis=1, start=position))
        seen = tt.arange(SMOL.room) <= position
        return nn.attention(q, self.keys, self.values, seen, enable_gqa=True)


class GrowingCache(FixedCache):
    def attend(self, position: Any, q: Any, k: Any, v: Any) -> Any:
        self.keys = tt.concat([self.keys, k], axis=1)
        self.values = tt.concat([self.values, v], axis=1)
        return nn.attention(q, self.keys, self.values, enable_gqa=True)


def initialised(model: Any, dtype: Any = tt.f32) -> Any:
    parameters = dict(model.named_parameters())
    for name, values in problems.weights({name: p.shape for name, p in parameters.items()}):
        parameters[name].assign(tt.tensor(values))
    return model.to(dtype)


def classification_loss(logits: Any, labels: Any) -> Any:
    return nn.cross_entropy(logits.astype(tt.f32), labels)


class Workloads:
    def __init__(self, compiled: bool) -> None:
        self.prepared: Callable[[Any], Any] = tt.compile if compiled else lambda function: function

    def _training(
        self, model: Any, opt: Any, data: Any, loss_of: Any = classification_loss
    ) -> Step:
        @self.prepared
        def update(x: Any, *rest: Any) -> Any:
            loss = loss_of(model(x.trace(), *rest[:-1]), rest[-1])
            opt.step(loss.backward())
            return loss.detach()

        batches = [[tt.tensor(x) for x in batch] for batch in data]
        return lambda: [update(*batch).item() for batch in batches]

    def images(self, name: str) -> Step:
        model = initialised(resnet() if name == "resnet" else mobilenet())
        opt = optim.SGD(model, lr=RATES["images"], momentum=0.9)
        return self._training(model, opt, problems.photos())

    def text(self, size: Transformer, data: Any, half: bool) -> Step:
        model = initialised(Gpt(size), tt.bf16 if half else tt.f32)
        return self._training(model, optim.AdamW(model, lr=RATES["text"]), data)

    def lstm(self, data: Any) -> Step:
        model = initialised(CharacterModel())
        return self._training(model, optim.SGD(model, lr=RATES["lstm"]), data)

    def ode(self) -> Step:
        model = initialised(Flow())
        opt = optim.SGD(model, lr=RATES["ode"])
        return self._training(model, opt, problems.trajectories(), nn.mse_loss)

    def graphs(self) -> Step:
        model = initialised(GraphNetwork())
        return self._training(model, optim.Adam(model, lr=RATES["graphs"]), problems.graphs())

    def attention(self) -> Step:
        *inputs, slope = map(tt.tensor, problems.long_sequence())

        @self.prepared
        def both_ways(*inputs: Any) -> list[Any]:
            traced = [x.trace() for x in inputs]
            result = nn.attention(*traced, causal=True)
            grads = (result * slope).sum().backward()
            return [result.detach(), *(grads[x] for x in traced)]

        return lambda: [x[0, 0, ::256].numpy() for x in both_ways(*inputs)]

    def decode(self, half: bool, growing: bool) -> Step:
        dtype = tt.bf16 if half else tt.f32
        model = initialised(Decoder(), dtype)
        model.freeze()
        run, length = self.prepared(model), problems.CACHED if growing else SMOL.room
        pasts = [
            [tt.tensor(x, dtype=dtype) for x in problems.past(layer, length)]
            for layer in range(SMOL.layers)
        ]

        def step() -> Any:
            caches = [(GrowingCache if growing else FixedCache)(*pair) for pair in pasts]
            for position, token in enumerate(problems.next_tokens(), problems.CACHED):
                logits = run(tt.tensor([token]), tt.tensor(position), caches)
                logits.argmax().item()
            return logits.astype(tt.f32).numpy()

        return step
