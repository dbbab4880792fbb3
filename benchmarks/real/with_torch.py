"""The workloads in PyTorch, with channels last and fused optimizers, which are its fastest."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import problems
import torch
import torch._dynamo  # An optimizer would import it later, and add it to the step's memory.
import torch.nn.functional as F
from problems import RATES, SMOL, Step, Transformer
from torch import Tensor, nn, optim


def normed(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[Any]:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            *normed(inputs, outputs, 3, stride), nn.ReLU(True), *normed(outputs, outputs, 3)
        )
        self.skip = nn.Sequential(*normed(inputs, outputs, 1, stride)) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        return (self.main(x) + (x if self.skip is None else self.skip(x))).relu_()


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        wide = inputs if outputs == 16 else 6 * inputs
        layers = [*normed(inputs, wide, 1), nn.ReLU6()] if wide != inputs else []
        layers += [*normed(wide, wide, 3, stride, wide), nn.ReLU6(), *normed(wide, outputs, 1)]
        self.main, self.keeps_input = nn.Sequential(*layers), inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x) + x if self.keeps_input else self.main(x)


def resnet() -> nn.Module:
    blocks = [ResidualBlock(*sizes) for sizes in problems.chained(64, problems.RESNET)]
    layers = [*normed(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1), *blocks]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def mobilenet() -> nn.Module:
    blocks = [Bottleneck(*sizes) for sizes in problems.chained(32, problems.MOBILE)]
    layers = [*normed(3, 32, 3, 2), nn.ReLU6(), *blocks, *normed(320, 1280, 1), nn.ReLU6()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000))


class GptLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.inputs = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output = nn.Linear(width, width)
        self.wide = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.narrow = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.inputs(x).chunk(3, dim=-1)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.output(mixed.transpose(1, 2).flatten(2))
        return x + self.narrow(F.gelu(self.wide(x), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self, size: Transformer) -> None:
        super().__init__()
        self.words = nn.Embedding(size.vocabulary, size.width)
        self.places = nn.Embedding(size.context, size.width)
        layers = [GptLayer(size.width, size.heads) for _ in range(size.layers)]
        self.layers = nn.Sequential(*layers, nn.LayerNorm(size.width))

    def forward(self, ids: Tensor) -> Tensor:
        x = self.layers(self.words(ids) + self.places(torch.arange(ids.shape[1])))
        return F.linear(x, self.words.weight)


class CharacterModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.characters = nn.Embedding(256, 256)
        self.memory = nn.LSTM(256, 256, num_layers=2, batch_first=True)
        self.output = nn.Linear(256, 256)

    def forward(self, ids: Tensor) -> Tensor:
        states, _ = self.memory(self.characters(ids))
        return self.output(states)


class Flow(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.velocity = nn.Sequential(
            nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 16)
        )

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(problems.EULER_STEPS):
            x = x + self.velocity(x) / problems.EULER_STEPS
        return x


class GraphLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.own, self.sent = nn.Linear(width, width), nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        degrees = torch.zeros(len(x)).index_add_(0, targets, torch.ones(len(targets)))
        total = torch.zeros_like(x).index_add_(0, targets, self.sent(x).index_select(0, sources))
        return x + self.norm(self.own(x) + total / degrees.clamp(min=1)[:, None]).relu()


class GraphNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = problems.NODE_WIDTH
        self.input = nn.Linear(problems.FEATURES, width)
        self.layers = nn.ModuleList(GraphLayer(width) for _ in range(problems.GRAPH_LAYERS))
        self.output = nn.Linear(width, problems.NODE_CLASSES)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        x = self.input(x)
        for layer in self.layers:
            x = layer(x, edges[0], edges[1])
        return self.output(x)


class DecoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        linear = partial(nn.utils.skip_init, nn.Linear, bias=False)
        keys = SMOL.key_heads * SMOL.head_size
        self.before, self.between = nn.RMSNorm(SMOL.width, 1e-5), nn.RMSNorm(SMOL.width, 1e-5)
        self.query, self.output = linear(SMOL.width, SMOL.width), linear(SMOL.width, SMOL.width)
        self.key, self.value = linear(SMOL.width, keys), linear(SMOL.width, keys)
        self.gate, self.wide = linear(SMOL.width, SMOL.hidden), linear(SMOL.width, SMOL.hidden)
        self.narrow = linear(SMOL.hidden, SMOL.width)

    def forward(
        self, x: Tensor, rotated: Callable[..., Tensor], join: Callable[..., Any]
    ) -> Tensor:
        y = self.before(x)
        q, k, v = (f(y).view(1, -1, 1, SMOL.head_size) for f in (self.query, self.key, self.value))
        mixed = F.scaled_dot_product_attention(rotated(q), *join(rotated(k), v), enable_gqa=True)
        x = x + self.output(mixed.reshape(1, SMOL.width))
        y = self.between(x)
        return x + self.narrow(F.silu(self.gate(y)) * self.wide(y))


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(SMOL.vocabulary, SMOL.width)
        self.layers = nn.ModuleList(DecoderLayer() for _ in range(SMOL.layers))
        self.last = nn.RMSNorm(SMOL.width, 1e-5)
        self.cos = nn.Buffer(torch.tensor(np.cos(problems.angles()), dtype=torch.float32))
        self.sin = nn.Buffer(torch.tensor(np.sin(problems.angles()), dtype=torch.float32))

    def forward(self, token: Tensor, position: int, caches: list[Any]) -> Tensor:
        x, cos, sin = self.words(token), self.cos[position], self.sin[position]

        def rotated(x: Tensor) -> Tensor:
            first, second = x.chunk(2, dim=-1)
            return x * cos + torch.cat([-second, first], dim=-1) * sin

        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, rotated, partial(cache.join, position))
        return F.linear(self.last(x), self.words.weight)


class FixedCache:
    """It has room for every position, and attention sees the part that is filled."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        self.keys, self.values = keys, values

    def join(self, position: int, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        self.keys[:, :, position : position + 1] = k
        self.values[:, :, position : position + 1] = v
        return self.keys[:, :, : position + 1], self.values[:, :, : position + 1]


class GrowingCache(FixedCache):
    def join(self, position: int, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        self.keys, self.values = torch.cat([self.keys, k], 2), torch.cat([self.values, v], 2)
        return self.keys, self.values


@torch.no_grad()
def initialised(model: nn.Module) -> nn.Module:
    parameters = dict(model.named_parameters())
    for name, values in problems.weights({name: p.shape for name, p in parameters.items()}):
        parameters[name].copy_(torch.from_numpy(values))
    return model


def classification_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels.reshape(-1))


class Workloads:
    def __init__(self, compiled: bool) -> None:
        self.prepared: Callable[[Any], Any] = (
            torch.compile if compiled else lambda function: function
        )

    def _training(
        self,
        model: Any,
        opt: Any,
        data: Any,
        loss_of: Any = classification_loss,
        half: bool = False,
    ) -> Step:
        objective = self.prepared(lambda *batch: loss_of(model(*batch[:-1]), batch[-1]))

        def update(*batch: Tensor) -> float:
            with torch.autocast("cpu", torch.bfloat16) if half else nullcontext():
                loss = objective(*batch)
            loss.backward()
            opt.step()
            opt.zero_grad()
            return loss.item()

        batches = [[torch.as_tensor(x) for x in batch] for batch in data]
        return lambda: [update(*batch) for batch in batches]

    def images(self, name: str) -> Step:
        model = initialised(resnet() if name == "resnet" else mobilenet())
        model.to(memory_format=torch.channels_last)
        opt = optim.SGD(model.parameters(), RATES["images"], momentum=0.9, fused=True)
        data = [
            (torch.tensor(x).to(memory_format=torch.channels_last), y) for x, y in problems.photos()
        ]
        return self._training(model, opt, data)

    def text(self, size: Transformer, data: Any, half: bool) -> Step:
        model = initialised(Gpt(size))
        opt = optim.AdamW(model.parameters(), RATES["text"], fused=True)
        # Without the processor's bf16 instructions, PyTorch is far faster in f32.
        half = half and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        return self._training(model, opt, data, half=half)

    def lstm(self, data: Any) -> Step:
        model = initialised(CharacterModel())
        return self._training(model, optim.SGD(model.parameters(), RATES["lstm"], fused=True), data)

    def ode(self) -> Step:
        model = initialised(Flow())
        opt = optim.SGD(model.parameters(), RATES["ode"], fused=True)
        return self._training(model, opt, problems.trajectories(), F.mse_loss)

    def graphs(self) -> Step:
        model = initialised(GraphNetwork())
        opt = optim.Adam(model.parameters(), RATES["graphs"], fused=True)
        return self._training(model, opt, problems.graphs())

    def attention(self) -> Step:
        *inputs, slope = map(torch.from_numpy, problems.long_sequence())
        inputs = [x.requires_grad_() for x in inputs]

        def step() -> list[np.ndarray]:
            result = F.scaled_dot_product_attention(*inputs, is_causal=True)
            grads = torch.autograd.grad(result, inputs, slope)
            return [x[0, 0, ::256].clone().numpy() for x in (result.detach(), *grads)]

        return step

    def decode(self, half: bool, growing: bool) -> Step:
        dtype = torch.bfloat16 if half else torch.float32
        model, length = initialised(Decoder()).to(dtype), problems.CACHED if growing else SMOL.room
        pasts = [
            torch.tensor(problems.past(layer, length)[:, None], dtype=dtype)
            for layer in range(SMOL.layers)
        ]

        @torch.inference_mode()
        def step() -> np.ndarray:
            caches = [(GrowingCache if growing else FixedCache)(*pair) for pair in pasts]
            for position, token in enumerate(problems.next_tokens(), problems.CACHED):
                logits = model(torch.tensor([token]), position, caches)
                logits.argmax().item()
            return logits.float().numpy()

        return step
