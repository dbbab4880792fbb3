"""Preference tuning of a small decoder whose linear layers are swapped for low-rank adapters."""

import contextlib
from dataclasses import dataclass
from typing import Optional

import typedtensor as tt
from typedtensor import nn, optim


class BaseConfig:
    attribute_map = {"hidden_size": "n_embd", "num_heads": "n_head"}

    def __init__(self, **kwargs):
        self.use_cache = kwargs.pop("use_cache", True)
        for key, value in kwargs.items():
            setattr(self, key, value)

    def __getattr__(self, key):
        if key in self.attribute_map:
            return getattr(self, self.attribute_map[key])
        raise AttributeError(key)


class Config(BaseConfig):
    def __init__(self, vocab_size=29, n_embd=18, n_head=3, n_layer=2, n_inner=None, **kwargs):
        self.vocab_size, self.n_embd, self.n_head, self.n_layer = (
            vocab_size,
            n_embd,
            n_head,
            n_layer,
        )
        self.n_inner = n_inner if n_inner is not None else 4 * n_embd
        super().__init__(**kwargs)


@dataclass
class Output:
    logits: tt.Tensor = None
    past: Optional[tuple] = None

    def __getitem__(self, i):
        return (self.logits, self.past)[i]


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads, self.head_dim = config.num_heads, config.hidden_size // config.num_heads
        self.c_attn = nn.Linear(config.hidden_size, 3 * config.hidden_size)
        self.c_fc = nn.Linear(config.hidden_size, config.n_inner)
        self.c_proj = nn.Linear(config.n_inner, config.hidden_size)

    def _split(self, x):
        return x.reshape(*(x.shape[:-1] + (self.heads, self.head_dim))).permute(0, 2, 1, 3)

    def forward(self, x, layer_past=None, mask=None):
        q, k, v = map(self._split, self.c_attn(x).split(x.shape[-1], axis=2))
        if layer_past is not None:
            k, v = (tt.concat(pair, axis=-2) for pair in zip(layer_past, (k, v)))
        scores = q @ k.swapaxes(-1, -2)
        n, m = q.shape[-2], k.shape[-2]
        scores = tt.where(tt.ones(32, 32).tril()[None, None, m - n : m, :m] > 0, scores, -1e9)
        if mask is not None:
            scores = scores + mask
        y = (scores.softmax(-1) @ v).permute(0, 2, 1, 3)
        x = x + y.reshape(*y.shape[:-2], self.heads * self.head_dim)
        return (x + self.c_proj(self.c_fc(x).gelu()),) + ((k, v),)


class Decoder(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.h = [Block(config) for _ in range(config.n_layer)]

    def forward(self, input_ids, attention_mask=None, past=None, return_dict=True):
        length = 0 if past is None else past[0][0].shape[-2]
        past = past or tuple([None] * len(self.h))
        positions = tt.arange(length, input_ids.shape[-1] + length).unsqueeze(0)
        if attention_mask is not None:
            attention_mask = (1.0 - attention_mask[:, None, None, :]) * -1e9
        x, presents = self.wte(input_ids) + self.wpe(positions), ()
        for block, layer_past in zip(self.h, past):
            outputs = block(x, layer_past=layer_past, mask=attention_mask)
            x = outputs[0]
            if self.config.use_cache is True:
                presents = presents + (outputs[1],)
        logits = nn.linear(x, self.wte.weight)
        return Output(logits=logits, past=presents) if return_dict else (logits, presents)


class LoRA(nn.Module):
    def __init__(self, base, rank):
        super().__init__()
        self.base, self.enabled = base, True
        fan_out, fan_in = base.weight.shape
        self.a = nn.parameter(tt.randn(rank, fan_in) * 0.01)
        self.b = nn.parameter(tt.zeros(fan_out, rank))

    def forward(self, x):
        return self.base(x) + x @ self.a.T @ self.b.T if self.enabled else self.base(x)


def inject(model, targets, rank):
    for block in model.freeze().h:
        for name, child in list(vars(block).items()):
            if isinstance(child, nn.Linear) and any(name.endswith(t) for t in targets):
                setattr(block, name, LoRA(child, rank))
    return model


@contextlib.contextmanager
def disabled(model):
    adapters = [m for m in model.modules() if isinstance(m, LoRA)]
    for adapter in adapters:
        adapter.enabled = False
    yield model
    for adapter in adapters:
        adapter.enabled = True


def log_probs(model, batch, traced):
    width = max(batch[key].shape[1] for key in ("chosen", "rejected"))
    ids = tt.concat([batch[k].pad((0, width - batch[k].shape[1])) for k in ("chosen", "rejected")])
    mask = (ids != 0).astype(tt.f32)
    logits = model(ids.trace() if traced else ids, attention_mask=mask)[0][:, :-1]
    each = logits.log_softmax(-1).gather(ids[:, 1:].unsqueeze(2), axis=2).squeeze(2)
    total, count = (each * mask[:, 1:]).sum(-1), batch["chosen"].shape[0]
    return total[:count] - total[count:]


def main():
    model = inject(Decoder(Config(n_positions=32)), ("attn", "fc"), rank=4)
    batch = {"chosen": tt.randint(5, 11, high=29), "rejected": tt.randint(5, 8, high=29)}
    with disabled(model) as base:
        reference = log_probs(base, batch, False).detach()
    loss = -(0.1 * (log_probs(model, batch, True) - reference)).logsigmoid().mean()
    optim.AdamW(model, lr=1e-3).step(loss.backward())
    out = model(batch["chosen"])
    for _ in range(3):
        out = model(out.logits[:, -1].argmax(-1, keepdims=True), past=out.past)


if __name__ == "__main__":
    main()
