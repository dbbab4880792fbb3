"""A character GPT, trained from scratch: attention by hand, with every reshape checked.

    python examples/char_gpt.py [TEXT_FILE] --steps 1500

Without a file it learns from the language reference that Python's `help()` shows.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import typedtensor as tt
from typedtensor import NoTape, Tensor0D, Tensor1D, Tensor2D, Tensor3D, i64, nn, optim
from typedtensor.sizes import B, C, N, T, Tp

BATCH = 16


@dataclass
class Config:
    vocabulary: int
    context: int = 64
    width: int = 64
    heads: int = 4
    layers: int = 2


class SelfAttention(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.heads = cfg.heads
        self.qkv = nn.Linear(cfg.width, 3 * cfg.width)
        self.out = nn.Linear(cfg.width, cfg.width)

    def forward(self, x: Tensor3D[B, T, C, Tp]) -> Tensor3D[B, T, C, Tp]:
        b, t, c = x.shape
        q, k, v = self.qkv(x).chunk(3, axis=2)
        q = q.reshape(b, t, self.heads, c // self.heads).swapaxes(1, 2)
        k = k.reshape(b, t, self.heads, c // self.heads).swapaxes(1, 2)
        v = v.reshape(b, t, self.heads, c // self.heads).swapaxes(1, 2)
        # `nn.attention(q, k, v, causal=True)` does these three lines.
        scores = q @ k.mT * k.shape[-1] ** -0.5
        scores = scores.masked_fill(tt.ones(t, t).tril() == 0, float("-inf"))
        y = scores.softmax() @ v
        return self.out(y.swapaxes(1, 2).reshape(b, t, c))


class Block(nn.Module):
    def __init__(self, cfg: Config) -> None:
        width = cfg.width
        self.attend = nn.Sequential(nn.LayerNorm(width), SelfAttention(cfg))
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor3D[B, T, C, Tp]) -> Tensor3D[B, T, C, Tp]:
        x = x + self.attend(x)
        return x + self.think(x)


class Gpt(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.context = cfg.context
        small = nn.init.Normal(std=0.02)
        self.tokens = nn.Embedding(cfg.vocabulary, cfg.width, weight_init=small)
        self.positions = nn.Embedding(cfg.context, cfg.width, weight_init=small)
        self.blocks = nn.Sequential(*[Block(cfg) for _ in range(cfg.layers)])
        self.norm = nn.LayerNorm(cfg.width)
        self.head = nn.Linear(cfg.width, cfg.vocabulary, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, ids: Tensor2D[B, T, Tp, i64]) -> Tensor3D[B, T, int, Tp]:
        x = self.tokens(ids) + self.positions(tt.arange(ids.shape[1]))
        return self.head(self.norm(self.blocks(x)))


def train(model: Gpt, text: Tensor1D[N, NoTape, i64], steps: int) -> None:
    opt = optim.AdamW(model, lr=optim.warmup(optim.cosine(5e-3, steps), steps // 20 + 1))
    opt.group(lambda name, parameter: parameter.ndim < 2, weight_decay=0)

    @tt.compile
    def step() -> Tensor0D:
        """Draws are made anew at each call, so the step can pick its own batch."""
        starts = tt.randint(BATCH, 1, high=len(text) - model.context)
        windows = text[starts + tt.arange(model.context + 1).unsqueeze(0)]
        loss = nn.cross_entropy(model(windows[:, :-1].trace()), windows[:, 1:])
        opt.step(loss.backward().clip_norm(1.0))
        return loss.detach()

    for done in range(steps):
        loss = step()
        if done % 250 == 0 or done == steps - 1:
            print(f"step {done + 1}: loss {loss.item():.3f}")


def generate(model: Gpt, first: int, count: int, temperature: float = 0.7) -> list[int]:
    ids = tt.tensor([[first]])
    for _ in range(count):
        logits = model(ids[:, -model.context :])[:, -1]
        ids = tt.concat([ids, tt.categorical(logits / temperature).unsqueeze(1)], axis=1)
    return ids[0].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a character GPT, and let it write.")
    parser.add_argument("file", type=Path, nargs="?", help="a UTF-8 text")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--characters", type=int, default=300, help="how many to write")
    args = parser.parse_args()
    text = args.file.read_text("utf-8") if args.file else " ".join("".join(topics.values()).split())
    if len(text) <= Config.context or min(args.steps, args.layers) < 1:
        parser.error(f"give a text of more than {Config.context} characters, a step and a layer")
    alphabet = sorted(set(text))
    ids = {character: index for index, character in enumerate(alphabet)}

    tt.seed(0)
    model = Gpt(Config(len(alphabet), layers=args.layers))
    train(model, tt.tensor([ids[character] for character in text]), args.steps)
    print("".join(alphabet[index] for index in generate(model, ids[text[0]], args.characters)))


if __name__ == "__main__":
    main()
