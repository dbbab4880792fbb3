"""SmolLM2, a chat model of the Llama family, in bf16 and with a cache that grows by `concat`.

    python examples/smollm2.py "What is the capital of France?"

It needs `huggingface_hub` and `tokenizers`. `--model` takes a SmolLM2 of the hub, or a folder.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import typedtensor as tt
from typedtensor import NoTape, Tensor2D, Tensor3D, Tensor4D, i64, nn
from typedtensor.sizes import DT, B, D, H, T

CHAT = (
    "<|im_start|>system\n"
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n"
    "<|im_start|>assistant\n"
)


@dataclass
class Config:
    """The entries of config.json that the model needs."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    max_position_embeddings: int
    rms_norm_eps: float
    rope_theta: float
    eos_token_id: int


@dataclass
class Cache:
    """What one layer remembers of the earlier tokens, as `[batch, heads, tokens, head_dim]`."""

    keys: Tensor4D[Any, Any, Any, Any, NoTape, Any]
    values: Tensor4D[Any, Any, Any, Any, NoTape, Any]


def rotate(
    x: Tensor4D[B, H, T, D, NoTape, DT], start: int, theta: float
) -> Tensor4D[B, H, T, D, NoTape, DT]:
    """The rotary embedding of tokens whose positions count from `start`."""
    _, _, length, size = x.shape
    rates = theta ** (-2 * tt.arange(size // 2, dtype=tt.f32) / size)
    angles = tt.outer(tt.arange(start, start + length, dtype=tt.f32), rates)
    cos, sin = angles.cos().astype(x.dtype), angles.sin().astype(x.dtype)
    low, high = x.chunk(2, axis=-1)
    return tt.concat([low * cos - high * sin, high * cos + low * sin], axis=-1)


class Attention(nn.Module):
    """Several heads of queries share each head of keys and values."""

    def __init__(self, config: Config, dtype: type[tt.DType]) -> None:
        self.config = config
        width, size = config.hidden_size, config.head_dim
        inner, shared = config.num_attention_heads * size, config.num_key_value_heads * size
        self.q_proj = nn.Linear(width, inner, bias=False, dtype=dtype)
        self.k_proj = nn.Linear(width, shared, bias=False, dtype=dtype)
        self.v_proj = nn.Linear(width, shared, bias=False, dtype=dtype)
        self.o_proj = nn.Linear(inner, width, bias=False, dtype=dtype)

    def forward(
        self, x: Tensor3D[B, T, D, NoTape, DT], cache: Cache
    ) -> Tensor3D[B, T, D, NoTape, DT]:
        batch, length, _ = x.shape
        size, theta, past = self.config.head_dim, self.config.rope_theta, cache.keys.shape[2]
        q = self.q_proj(x).reshape(batch, length, -1, size).swapaxes(1, 2)
        k = self.k_proj(x).reshape(batch, length, -1, size).swapaxes(1, 2)
        v = self.v_proj(x).reshape(batch, length, -1, size).swapaxes(1, 2)
        cache.keys = tt.concat([cache.keys, rotate(k, past, theta)], axis=2)
        cache.values = tt.concat([cache.values, v], axis=2)
        q = rotate(q, past, theta)
        mixed = nn.attention(q, cache.keys, cache.values, causal=True, enable_gqa=True)
        return self.o_proj(mixed.swapaxes(1, 2).reshape(batch, length, -1))


class Mlp(nn.Module):
    def __init__(self, config: Config, dtype: type[tt.DType]) -> None:
        width, hidden = config.hidden_size, config.intermediate_size
        self.gate_proj = nn.Linear(width, hidden, bias=False, dtype=dtype)
        self.up_proj = nn.Linear(width, hidden, bias=False, dtype=dtype)
        self.down_proj = nn.Linear(hidden, width, bias=False, dtype=dtype)

    def forward(self, x: Tensor3D[B, T, D, NoTape, DT]) -> Tensor3D[B, T, D, NoTape, DT]:
        return self.down_proj(self.gate_proj(x).silu() * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config: Config, dtype: type[tt.DType]) -> None:
        width, eps = config.hidden_size, config.rms_norm_eps
        self.input_layernorm = nn.RMSNorm(width, eps, dtype=dtype)
        self.self_attn = Attention(config, dtype)
        self.post_attention_layernorm = nn.RMSNorm(width, eps, dtype=dtype)
        self.mlp = Mlp(config, dtype)

    def forward(
        self, x: Tensor3D[B, T, D, NoTape, DT], cache: Cache
    ) -> Tensor3D[B, T, D, NoTape, DT]:
        x = x + self.self_attn(self.input_layernorm(x), cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class SmolLM2(nn.Module):
    def __init__(self, config: Config, dtype: type[tt.DType]) -> None:
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size, dtype=dtype)
        self.layers = [Block(config, dtype) for _ in range(config.num_hidden_layers)]
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps, dtype=dtype)

    def empty_caches(self, batch: int) -> list[Cache]:
        heads, size = self.config.num_key_value_heads, self.config.head_dim
        nothing = tt.zeros(batch, heads, 0, size, dtype=self.embed_tokens.weight.dtype)
        return [Cache(nothing, nothing) for _ in self.layers]

    def forward(
        self, ids: Tensor2D[B, T, NoTape, i64], caches: Sequence[Cache]
    ) -> Tensor2D[B, int, NoTape, tt.f32]:
        """The logits of the token after `ids`, which are added to the caches."""
        x = self.embed_tokens(ids)
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache)
        return (self.norm(x[:, -1]) @ self.embed_tokens.weight.T).astype(tt.f32)


def load(folder: Path, dtype: type[tt.DType] = tt.bf16) -> SmolLM2:
    """The model in a folder that transformers wrote."""
    entries = json.loads((folder / "config.json").read_bytes())
    entries.setdefault("head_dim", entries["hidden_size"] // entries["num_attention_heads"])
    model = SmolLM2(Config(**{field.name: entries[field.name] for field in fields(Config)}), dtype)
    tensors = tt.load_tensors(folder)
    model.load_state_dict({name.removeprefix("model."): x for name, x in tensors.items()})
    return model


def generate(model: SmolLM2, prompt: Sequence[int], count: int) -> Iterator[int]:
    """Up to `count` tokens, each the likeliest. One compiled plan serves every length of cache."""
    caches, step = model.empty_caches(1), tt.compile(model)
    logits = model(tt.tensor([prompt]), caches)
    for _ in range(count):
        token = logits.argmax(axis=1, keepdims=True)
        if token.item() == model.config.eos_token_id:
            return
        yield token.item()
        logits = step(token, caches)


def fetch(model: str) -> Path:
    """A folder with the model's files, downloaded unless `model` is one."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    files = ["config.json", "tokenizer.json", "model.safetensors"]
    return Path(snapshot_download(model, allow_patterns=files))


def main() -> None:
    parser = argparse.ArgumentParser(description="Ask SmolLM2 a question.")
    parser.add_argument("question", nargs="?", default="What is the capital of France?")
    parser.add_argument("--tokens", type=int, default=100, help="the most that the answer has")
    parser.add_argument("--f32", action="store_true", help="compute in f32, not in bf16")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    args = parser.parse_args()
    from tokenizers import Tokenizer

    folder = fetch(args.model)
    model = load(folder, tt.f32 if args.f32 else tt.bf16)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt, room = (
        tokenizer.encode(CHAT.format(args.question)).ids,
        model.config.max_position_embeddings,
    )
    if len(prompt) + args.tokens > room:
        parser.error(f"give a question that, with the answer, is at most {room} tokens")
    print(tokenizer.decode(list(generate(model, prompt, args.tokens))))


if __name__ == "__main__":
    main()
