"""A language model of linear attention, run in parallel for training and by steps for sampling."""

import math
from dataclasses import asdict, dataclass, replace
from functools import wraps

import typedtensor as tt
from typedtensor import nn

REGISTRY = {}


def register(name):
    def add(cls):
        REGISTRY[name] = cls
        return cls

    return add


def evaluating(method):
    @wraps(method)
    def inner(self, *args, **kwargs):
        self.eval()
        try:
            return method(self, *args, **kwargs)
        finally:
            self.train()

    return inner


def default(value, other):
    return value if value is not None else other() if callable(other) else other


@dataclass(frozen=True)
class Config:
    vocab: int = 23
    dim: int = 12
    heads: int = 3
    value_dim: int | None = None
    pattern: str = "time,channel,time,channel"


def shift(x, last=None):
    front = default(last, lambda: tt.zeros_like(x[:, 0]))
    return tt.concat([front.unsqueeze(1), x[:, :-1]], axis=1)


@register("time")
class TimeMix(nn.Module):
    def __init__(self, *, dim, heads, value_dim=None, **_):
        super().__init__()
        value_dim = default(value_dim, dim)
        self.heads, self.k_size, self.v_size = heads, dim // heads, value_dim // heads
        self.mix = nn.parameter(tt.rand(3, 1, 1, dim))
        self.maps = [nn.Linear(dim, size, bias=False) for size in (dim, dim, value_dim)]
        decay = [math.log(1 - 2 ** (-5 - i)) for i in range(heads)]
        self.decay = nn.buffer(tt.tensor(decay))
        self.norm, self.output = nn.GroupNorm(heads, value_dim), nn.Linear(value_dim, dim)

    def initial(self, batch):
        return {"wkv": tt.zeros(batch, self.heads, self.k_size, self.v_size)}

    def forward(self, x, state=None):
        b, t, _ = x.shape
        mixed = tt.lerp(x[None], shift(x, state and state.get("last"))[None], self.mix)
        r, k, v = (
            f(m).unflatten(-1, (self.heads, -1)).swapaxes(1, 2) for f, m in zip(self.maps, mixed)
        )
        if state is None:
            gap = (tt.arange(t)[:, None] - tt.arange(t)[None]).astype(tt.f32)
            y = (r @ k.mT * (self.decay[:, None, None] * gap[None]).exp().tril()) @ v
        else:
            state["wkv"] = state["wkv"] * self.decay.exp().reshape(-1, 1, 1) + k.mT @ v
            state["last"] = x[:, -1]
            y = r @ state["wkv"]
        return self.output(self.norm(y.swapaxes(1, 2).reshape(b * t, -1)).reshape(b, t, -1))


@register("channel")
class ChannelMix(nn.Module):
    def __init__(self, *, dim, **_):
        super().__init__()
        hidden = int((dim * 3.5) // 8 * 8)
        self.key, self.value = nn.Linear(2 * dim, hidden), nn.Linear(hidden, dim)

    def initial(self, batch):
        return {"last": tt.zeros(batch, self.value.out_features)}

    def forward(self, x, state=None):
        before = shift(x, state["last"] if state else None)
        if state is not None:
            state["last"] = x[:, -1]
        return self.value(self.key(tt.concat([x, before], axis=-1)).relu().square())


class Model(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.emb = nn.Embedding(cfg.vocab, cfg.dim)
        self.blocks = {
            f"{i}_{kind}": REGISTRY[kind](**asdict(cfg))
            for i, kind in enumerate(cfg.pattern.split(","))
        }
        self.head = nn.Linear(cfg.dim, cfg.vocab)

    def forward(self, ids, states=None):
        x = self.emb(ids)
        for name, block in self.blocks.items():
            x = x + block(nn.layer_norm(x, x.shape[-1:]), states[name] if states else None)
        return self.head(x)

    @evaluating
    def sample(self, prompt, count, top_p=0.9):
        states = {name: block.initial(len(prompt)) for name, block in self.blocks.items()}
        for column in prompt.unbind(1):
            logits = self(column[:, None], states)
        out = []
        while len(out) < count:
            probs, order = logits[:, -1].softmax(-1).sort(descending=True)
            probs = probs.masked_fill(probs.cumsum(-1) - probs > top_p, 0.0)
            out.append(order.gather(tt.categorical(probs.log())[:, None]))
            logits = self(out[-1], states)
        return tt.concat([prompt, *out], axis=1)


def main():
    model = Model(replace(Config(), value_dim=21))
    ids = tt.randint(2, 10, high=23)
    nn.cross_entropy(model(ids[:, :-1].trace()).flatten(0, 1), ids[:, 1:].flatten()).backward()
    print(model.sample(ids[:, :5], 3).shape)


if __name__ == "__main__":
    main()
