"""The examples, and models as PyTorch users write them."""

import copy
import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal as L

import pytest
from support.examples import example
from support.exporting import Exported

import typedtensor as tt
from typedtensor import NoTape, Tensor1D, Tensor2D, Tensor3D, Tensor4D, bool_, i64, nn
from typedtensor.sizes import B, C, D, H, P, S, T, W


def tokens(batch, length, count=20):
    return tt.randint(batch, length, high=count)


def unsettled(model):
    """With no weight or running statistic at a value that would hide a mistake."""
    state = model.state_dict()
    floats = {name: x for name, x in state.items() if x.dtype is not i64}
    model.load_state_dict({**state, **{k: x + tt.rand_like(x) / 200 for k, x in floats.items()}})
    return model


def test_gpt2(tmp_path):
    gpt2 = example("gpt2")
    gpt = unsettled(gpt2.Gpt2(gpt2.Config(20, n_positions=16, n_embd=8, n_head=2, n_layer=2)))
    model = Exported(tmp_path, gpt, tokens(1, 1), gpt.no_past(tokens(1, 1)))
    assert model.inputs["ids"] == ["B", "T"] and model.inputs["past.1.keys"] == ["B", 2, "P", 4]
    assert model.outputs["output.1.0.values"] == ["B", 2, "T + P", 4]
    assert model.weights >= gpt.state_dict().keys()
    assert {"LayerNormalization", "MatMul", "Softmax", "Gelu"} <= set(model.operators)
    past = gpt.no_past(tokens(3, 1))
    for length in 7, 1, 2:
        model.agrees(ids := tokens(3, length), past)
        past = gpt(ids, past)[1]
    for wrong in tokens(3, 7), -1 - tokens(3, 1):
        with pytest.raises(Exception, match="embedding: id is out of range"):
            model(wrong, past)


def test_resnet18(tmp_path):
    resnet = unsettled(example("resnet18").ResNet18())
    model = Exported(tmp_path, resnet, tt.randn(1, 3, 32, 32))
    assert (model.inputs, model.outputs) == (
        {"images": ["B", 3, "H", "W"]},
        {"output": ["B", 1000]},
    )
    assert model.operators.count("Conv") == model.operators.count("BatchNormalization") == 20
    assert {"layer2.0.downsample.0.weight", "bn1.running_var"} <= model.weights
    model.agrees(tt.randn(2, 3, 45, 70))


def test_lstm(tmp_path):
    model = Exported(tmp_path, example("lstm").Reader(8), tokens(2, 2), tt.tensor([2, 1]))
    assert model.inputs == {"letters": ["B", "T"], "lengths": ["B"]} and "LSTM" in model.operators
    model.agrees(tokens(4, 7), tt.tensor([7, 0, 3, 1]))
    with pytest.raises(Exception, match="LSTM needs a batch"):
        model(tokens(0, 7), tt.zeros(0, dtype=i64))


def test_unet(tmp_path):
    pytest.importorskip("PIL")
    diffusion = example("diffusion")
    unet = unsettled(diffusion.UNet(diffusion.Config()))
    model = Exported(tmp_path, unet, tt.randn(1, 3, 16, 16), tt.rand(1))
    assert model.outputs == {"output": ["B", 3, "H", "W"]}
    assert {"Resize", "AveragePool"} <= set(model.operators)
    model.agrees(tt.randn(3, 3, 4, 24), tt.rand(3))


@dataclass
class Config:
    vocabulary: int = 20
    width: int = 16
    heads: int = 4
    kv_heads: int = 2
    context: int = 32
    window: int = 6


class NanoGpt(nn.Module):
    def __init__(self, cfg):
        self.cfg = cfg
        self.wte, self.wpe = nn.Embedding(cfg.vocabulary, cfg.width), nn.Embedding(32, cfg.width)
        self.c_attn, self.drop = nn.Linear(cfg.width, 3 * cfg.width), nn.Dropout(0.1)
        self.bias = tt.ones(cfg.context, cfg.context).tril().reshape(1, 1, cfg.context, -1)
        self.head = nn.Linear(cfg.width, cfg.vocabulary, bias=False)
        self.head.weight = self.wte.weight

    def forward(self, idx: Tensor2D[B, T, NoTape, i64], targets=None):
        idx = idx[:, -self.cfg.context :]
        b, t = idx.shape
        assert t <= self.cfg.context, f"cannot forward {t} tokens"
        x = self.drop(self.wte(idx) + self.wpe(tt.arange(t)))
        c = x.shape[-1]
        q, k, v = (
            part.reshape(b, t, self.cfg.heads, c // self.cfg.heads).swapaxes(1, 2)
            for part in self.c_attn(x).split(self.cfg.width, axis=2)
        )
        att = (q @ k.swapaxes(-2, -1)) * (1.0 / math.sqrt(k.shape[-1]))
        att = att.masked_fill(self.bias[:, :, :t, :t] == 0, -math.inf).softmax(-1)
        logits = self.head(tt.rearrange(att @ v, "b h t d -> b t (h d)"))
        if targets is None:
            return logits[:, [-1], :]
        return nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), targets.reshape(-1))


def test_nanogpt(tmp_path):
    gpt = NanoGpt(Config())
    model = Exported(tmp_path, gpt, tokens(2, 5))
    for shape in (1, 1), (3, 32), (2, 40):
        model.agrees(tokens(*shape))
    Exported(tmp_path, gpt, tokens(2, 5), tokens(2, 5)).agrees(tokens(3, 7), tokens(3, 7))


class Llama(nn.Module):
    def __init__(self, cfg):
        self.cfg, size = cfg, cfg.width // cfg.heads
        self.embed, self.norm = nn.Embedding(cfg.vocabulary, cfg.width), nn.RMSNorm(cfg.width)
        self.q = nn.Linear(cfg.width, cfg.width, bias=False)
        self.kv = tt.compile(nn.Linear(cfg.width, 2 * cfg.kv_heads * size, bias=False))
        self.frequencies = 1 / 100 ** (tt.arange(0, size, 2).astype(tt.f32) / size)

    def rotated(self, x, start):
        angles = tt.outer(tt.arange(start, start + x.shape[2]).astype(tt.f32), self.frequencies)
        cos, sin = (y.astype(x.dtype) for y in (angles.cos(), angles.sin()))
        even, odd = x[..., ::2], x[..., 1::2]
        return tt.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)

    def forward(
        self,
        input_ids: Tensor2D[B, T, NoTape, i64],
        attention_mask: Tensor2D[B, S, NoTape, bool_],
        past: tuple[Tensor4D[B, H, P, D], Tensor4D[B, H, P, D]],
    ):
        x, (b, t), start = self.norm(self.embed(input_ids)), input_ids.shape, past[0].shape[2]
        q = self.q(x).reshape(b, t, self.cfg.heads, -1).swapaxes(1, 2)
        k, v = self.kv(x).reshape(b, t, 2, self.cfg.kv_heads, -1).permute(2, 0, 3, 1, 4)
        k, v = tt.concat([past[0], self.rotated(k, start)], 2), tt.concat([past[1], v], 2)
        mask = attention_mask[:, None, None, :]
        y = nn.attention(self.rotated(q, start), k, v, mask=mask, causal=True, enable_gqa=True)
        return {"hidden": y.silu(), "present": [part[:, :, -self.cfg.window :] for part in (k, v)]}


@pytest.mark.parametrize(("dtype", "error"), [(tt.f32, 1e-4), (tt.f16, 5e-3), (tt.bf16, 4e-2)])
def test_a_llama_with_a_sliding_cache_and_left_padding(dtype, error, tmp_path):
    def examples(b, t, p):
        past = tuple(tt.randn(b, 2, p, 4).astype(dtype) for _ in "kv")
        return tokens(b, t), tt.arange(p + t)[None] >= tt.arange(b)[:, None], past

    llama = Llama(Config()).to(dtype)
    model = Exported(tmp_path, llama, *examples(1, 1, 1))
    assert list(model.outputs) == ["hidden", "present.0", "present.1"]
    stored = {tensor.name: len(tensor.raw_data) for tensor in model.graph.initializer}
    assert all(stored[name] == x.data().nbytes for name, x in llama.state_dict().items())
    for sizes in (3, 9, 0), (2, 1, 6), (1, 2, 2):
        model.agrees(*examples(*sizes), tolerance=error)


def test_the_librarys_transformer(tmp_path):
    encoder, attend = nn.TransformerEncoderLayer(8, 2, 16), nn.MultiheadAttention(8, 2)

    def function(x: Tensor3D[B, T, D], memory: Tensor3D[B, S, D]):
        return attend(encoder(x), memory, memory)

    model = Exported(tmp_path, function, tt.randn(2, 2, 8), tt.randn(2, 2, 8))
    assert {"encoder.linear1.weight", "attend.out_proj.weight"} <= model.weights
    model.agrees(tt.randn(3, 5, 8), tt.randn(3, 1, 8))


@pytest.mark.parametrize("dtype", [tt.f32, tt.f64])
@pytest.mark.parametrize(
    "kind", [nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu", bias=False)]
)
def test_recurrent_layers(kind, dtype, tmp_path):
    layer = kind(3, 4, num_layers=2, bidirectional=True, dtype=dtype)

    def function(x: Tensor3D[B, T, L[3]], state, lengths: Tensor1D[B]):
        return layer(x, state, lengths=lengths), layer(x)

    def examples(length, *lengths):
        h, c = (tt.randn(4, len(lengths), 4, dtype=dtype) for _ in "hc")
        x = tt.randn(len(lengths), length, 3, dtype=dtype)
        return x, (h, c) if kind is nn.LSTM else h, tt.tensor(lengths)

    model = Exported(tmp_path, function, *examples(1, 1))
    assert (type(layer).__name__ if dtype is tt.f32 else "Loop") in model.operators
    model.agrees(*examples(5, 5, 0, 2))


def test_a_sequence_of_layers_takes_its_axes_from_the_first(tmp_path):
    layers = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding="same", padding_mode="reflect"),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.ConvTranspose2d(4, 4, 3, stride=2, padding=1, output_padding=1),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.AdaptiveMaxPool2d(3),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 2),
    )
    model = Exported(tmp_path, tt.compile(layers), tt.randn(1, 3, 8, 8))
    assert {"0.weight", "7.bias"} <= model.weights
    model.agrees(tt.randn(3, 3, 11, 6))


def test_a_models_own_names_hold_inside_a_function_or_a_method(tmp_path):
    class Vae(nn.Module):
        def __init__(self):
            self.encoder, self.decoder = nn.Linear(3, 2), nn.Linear(2, 3)

        @tt.checked
        def decode(self, z: Tensor2D[B, L[2]]) -> Tensor2D[B, L[3]]:
            return self.decoder(z)

    def through(model, z: Tensor2D[B, L[2]]):
        return model.decode(z)

    vae, z = Vae(), tt.randn(1, 2)
    for function, *examples in (vae.decode, z), (through, vae, z), (partial(through, vae), z):
        model = Exported(tmp_path, function, *examples)
        assert model.weights == {"decoder.weight", "decoder.bias"}
        assert model.inputs == {"z": ["B", 2]}


def test_scan(tmp_path):
    cell = nn.GRUCell(3, 4)

    def function(xs: Tensor3D[T, B, L[3]]):
        def step(carry, x):
            h = cell(x, carry["h"])
            return {"h": h, "count": carry["count"] + 1}, h.mean(-1) * xs.shape[1]

        first = {"h": tt.zeros(xs.shape[1], 4), "count": tt.tensor(0)}
        return tt.scan(step, first, xs), tt.scan(lambda x, _: (x * 2, x), xs, length=xs.shape[1])

    model = Exported(tmp_path, function, tt.randn(1, 1, 3))
    assert model.operators.count("Loop") == 2
    for shape in (5, 2, 3), (0, 2, 3):
        model.agrees(tt.randn(*shape))


def test_while_loop_and_cond(tmp_path):
    def function(x: Tensor1D[T], at: tt.Tensor0D[NoTape, i64]):
        x = tt.while_loop(lambda x: x.sum() > 1, lambda x: x / 2, x, max_steps=10)
        return tt.cond(at < x.shape[0], lambda x: x * x[at], lambda x: -x, x)

    model = Exported(tmp_path, function, tt.ones(2), tt.tensor(0))
    assert {"Loop", "If"} <= set(model.operators)
    model.agrees(tt.rand(7) * 9, tt.tensor(3))
    model.agrees(tt.rand(1), tt.tensor(3))
    with pytest.raises(Exception, match="max_steps=10"):
        model(tt.ones(3) * 1e6, tt.tensor(0))


def test_gradients_and_vmap(tmp_path):
    net = nn.Sequential(
        nn.Conv2d(1, 2, 3, stride=2), nn.GroupNorm(1, 2), nn.AvgPool2d(2), nn.SiLU()
    )
    rnn = nn.LSTM(2, 2)

    def function(x: Tensor4D[B, C, H, W], y: Tensor3D[B, T, L[2]]):
        x, y = x.trace(), y.trace()
        z = tt.while_loop(lambda z: z.abs().max() > 1, lambda z: z.sin() * 1.1, y * 9, max_steps=9)
        energy = net(x).sum() + nn.attention(y, z, rnn(y)[0], causal=True).square().sum()
        forces = tt.grad(energy, [x, y])
        return [f.detach() for f in forces], tt.vmap(lambda row: row @ row.T)(y.detach())

    model = Exported(tmp_path, function, tt.randn(2, 1, 8, 8), tt.randn(2, 3, 2))
    model.agrees(tt.randn(3, 1, 7, 12), tt.randn(3, 5, 2))
    model.agrees(tt.randn(1, 1, 5, 5), tt.randn(1, 1, 2))


def test_a_cached_helper_still_works_afterwards(tmp_path):
    @lru_cache
    def ramp(size):
        return tt.arange(size).astype(tt.f32)

    def function(x: Tensor2D[B, L[3]]):
        return x * ramp(x.shape[1])

    Exported(tmp_path, function, tt.randn(2, 3)).agrees(tt.randn(4, 3))


def test_smollm2_once_its_caches_are_returned(tmp_path):
    smol = example("smollm2")
    llm = smol.SmolLM2(smol.Config(20, 16, 32, 3, 4, 2, 4, 64, 1e-5, 1e4, 0), tt.f32)

    def step(ids: Tensor2D[B, T, NoTape, i64], past: list[smol.Cache]):
        caches = [copy.copy(cache) for cache in past]
        return llm(ids, caches), caches

    with pytest.raises(tt.GraphError, match=r"changes `.*keys`"):
        Exported(tmp_path, llm, tokens(1, 2), llm.empty_caches(1))
    model = Exported(tmp_path, step, tokens(1, 2), llm.empty_caches(1))
    assert model.inputs["past.2.values"] == ["B", 2, "past.2.keys_2", 4]
    model.agrees(tokens(3, 1), step(tokens(3, 5), llm.empty_caches(3))[1])
