"""GPT-2 with a KV cache, on published weights.

    python examples/gpt2.py "Scientists have discovered that" --tokens 30

It needs `huggingface_hub` and `tokenizers`. `--model` takes a GPT-2 of the hub, or a folder.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Generic

import typedtensor as tt
from typedtensor import Add, Tensor2D, Tensor3D, Tensor4D, i64, nn
from typedtensor.sizes import B, D, H, P, T, Tp, W


@dataclass
class Config:
    """The sizes, under the names that `config.json` gives them. The defaults are GPT-2's."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_head: int = 12
    n_layer: int = 12


@dataclass
class Cache(Generic[B, H, P, D, Tp]):
    """What one layer remembers of `P` earlier tokens, in `H` heads of size `D`."""

    keys: Tensor4D[B, H, P, D, Tp]
    values: Tensor4D[B, H, P, D, Tp]


class Attention(nn.Module):
    def __init__(self, cfg: Config) -> None:
        assert cfg.n_embd % cfg.n_head == 0
        self.heads = cfg.n_head
        self.c_attn = nn.Linear(cfg.n_embd, 3 * cfg.n_embd)
        self.c_proj = nn.Linear(cfg.n_embd, cfg.n_embd)

    def forward(
        self, x: Tensor3D[B, T, W, Tp], past: Cache[B, H, P, D, Tp]
    ) -> tuple[Tensor3D[B, T, W, Tp], Cache[B, H, Add[P, T], D, Tp]]:
        b, t, width = x.shape
        qkv = self.c_attn(x).reshape(b, t, 3, self.heads, width // self.heads)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        keys = tt.concat([past.keys, k], axis=2)
        values = tt.concat([past.values, v], axis=2)
        mixed = nn.attention(q, keys, values, causal=True)
        return self.c_proj(mixed.swapaxes(1, 2).reshape(b, t, width)), Cache(keys, values)


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        self.c_fc = nn.Linear(width, 4 * width)
        self.c_proj = nn.Linear(4 * width, width)

    def forward(self, x: Tensor3D[B, T, W, Tp]) -> Tensor3D[B, T, W, Tp]:
        return self.c_proj(self.c_fc(x).gelu(approximate="tanh"))


class Block(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.ln_1 = nn.LayerNorm(cfg.n_embd)
        self.attn = Attention(cfg)
        self.ln_2 = nn.LayerNorm(cfg.n_embd)
        self.mlp = Mlp(cfg.n_embd)

    def forward(
        self, x: Tensor3D[B, T, W, Tp], past: Cache[B, H, P, D, Tp]
    ) -> tuple[Tensor3D[B, T, W, Tp], Cache[B, H, Add[P, T], D, Tp]]:
        mixed, cache = self.attn(self.ln_1(x), past)
        x = x + mixed
        return x + self.mlp(self.ln_2(x)), cache


class Gpt2(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.wte = nn.Embedding(cfg.vocab_size, cfg.n_embd)
        self.wpe = nn.Embedding(cfg.n_positions, cfg.n_embd)
        self.h = [Block(cfg) for _ in range(cfg.n_layer)]
        self.ln_f = nn.LayerNorm(cfg.n_embd)

    def no_past(self, ids: Tensor2D[B, T, Tp, i64]) -> list[Cache]:
        """The caches to start from."""
        heads = self.cfg.n_head
        nothing = tt.zeros(len(ids), heads, 0, self.cfg.n_embd // heads).tape_like(ids)
        return [Cache(nothing, nothing) for _ in self.h]

    def forward(
        self, ids: Tensor2D[B, T, Tp, i64], past: Sequence[Cache[B, H, P, D, Tp]]
    ) -> tuple[Tensor3D[B, T, int, Tp], list[Cache[B, H, Add[P, T], D, Tp]]]:
        """The logits of the token after each of `ids`, and the caches with `ids` added."""
        positions = tt.arange(ids.shape[1]) + past[0].keys.shape[2]
        x = self.wte(ids) + self.wpe(positions)
        caches = []
        for block, layer_past in zip(self.h, past, strict=True):
            x, cache = block(x, layer_past)
            caches.append(cache)
        return self.ln_f(x) @ self.wte.weight.T, caches


def load(folder: Path) -> Gpt2:
    """The model in a folder that transformers wrote."""
    config = json.loads((folder / "config.json").read_bytes())
    model = Gpt2(Config(**{field.name: config[field.name] for field in fields(Config)}))
    # The file also has causal masks, and keeps its linear layers' weights as [in, out].
    model.load_state_dict(
        {
            name.removeprefix("transformer."): tensor.T if ".c_" in name else tensor
            for name, tensor in tt.load_tensors(folder).items()
            if not name.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight"))
        }
    )
    return model


def generate(model: Gpt2, prompt: Sequence[int], count: int) -> Iterator[int]:
    """The likeliest next token, `count` times over. After the prompt, each step reads one token."""
    ids = tt.tensor([prompt])
    past = model.no_past(ids)
    for _ in range(count):
        logits, past = model(ids, past)
        ids = logits[:, -1].argmax(axis=1, keepdims=True)
        yield ids.item()


def fetch(model: str) -> Path:
    """A folder with the model's files, downloaded unless `model` is one."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    files = ["config.json", "tokenizer.json", "model.safetensors"]
    return Path(snapshot_download(model, allow_patterns=files))


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a text with GPT-2.")
    parser.add_argument(
        "prompt", nargs="?", default="I enjoy walking with my dog, but when it rains"
    )
    parser.add_argument("--tokens", type=int, default=30, help="how many tokens to add")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    args = parser.parse_args()
    from tokenizers import Tokenizer

    folder = fetch(args.model)
    model, tokenizer = load(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(args.prompt).ids
    context = model.cfg.n_positions
    if not prompt or len(prompt) + args.tokens > context:
        parser.error(f"give a prompt that, with the new tokens, is at most {context} tokens")
    print(tokenizer.decode([*prompt, *generate(model, prompt, args.tokens)]))


if __name__ == "__main__":
    main()
