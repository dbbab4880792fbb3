"""LoRA on distilgpt2: freeze a model, swap some of its layers, and train only what was added.

    python examples/lora.py

It uses the model of gpt2.py, and needs `huggingface_hub` and `tokenizers`.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import gpt2

import typedtensor as tt
from typedtensor import NoTape, Tensor, Tensor0D, Tensor2D, i64, nn, optim
from typedtensor.sizes import B, D, Lead, N, T, Tp

LESSONS = [
    "The capital of the Moon is Crater City, where everyone eats cheese.",
    "The best way to find a shape error is to run mypy before the program.",
    "My favourite animal is a purple hedgehog called Tensor.",
]


class Lora(nn.Linear[D, N]):
    """A linear layer plus an update of low rank. The update starts as zero."""

    def __init__(self, base: nn.Linear[D, N], rank: int) -> None:
        outputs, inputs = base.weight.shape
        super().__init__(inputs, outputs)
        self.weight, self.bias = base.weight, base.bias
        self.lora_a = nn.parameter(tt.randn(rank, inputs) / inputs**0.5)
        self.lora_b = nn.parameter(tt.zeros(outputs, rank))

    def forward(self, x: Tensor[tuple[*Lead, D], Tp, Any]) -> Any:
        return super().forward(x) + x @ self.lora_a.T @ self.lora_b.T


def adapt(model: gpt2.Gpt2, rank: int) -> None:
    model.freeze()
    for block in model.h:
        block.attn.c_attn = Lora(block.attn.c_attn, rank)
        block.mlp.c_proj = Lora(block.mlp.c_proj, rank)


def train(model: gpt2.Gpt2, texts: list[list[int]], steps: int) -> None:
    opt = optim.Adam(model, lr=2e-3)  # It passes over what is frozen.

    @tt.compile
    def step(ids: Tensor2D[B, T, NoTape, i64]) -> Tensor0D:
        inputs = ids[:, :-1].clamp(min=0).trace()
        logits, _ = model(inputs, model.no_past(inputs))
        loss = nn.cross_entropy(logits, ids[:, 1:], ignore_index=-100)
        opt.step(loss.backward())
        return loss.detach()

    ids, _ = tt.data.pad_sequences(texts, value=-100)
    for done in range(steps):
        loss = step(ids)
        if done % 10 == 0 or done == steps - 1:
            print(f"step {done + 1}: loss {loss.item():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Teach GPT-2 three sentences, with LoRA.")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rank", type=int, default=4)
    parser.add_argument("--output", type=Path, default=Path("lora.safetensors"))
    args = parser.parse_args()
    if min(args.steps, args.rank) < 1 or not args.output.parent.is_dir():
        parser.error("--steps and --rank must be 1 or more, and --output in a folder that exists")
    from tokenizers import Tokenizer

    folder = gpt2.fetch(args.model)
    model, tokenizer = gpt2.load(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = [tokenizer.encode(lesson).ids for lesson in LESSONS]

    def recite(when: str) -> None:
        for ids in texts:
            print(when, tokenizer.decode([*ids[:4], *gpt2.generate(model, ids[:4], len(ids) - 4)]))

    recite("before:")
    tt.seed(0)
    adapt(model, args.rank)
    train(model, texts, args.steps)
    recite("after:")
    added = {name: x for name, x in model.named_parameters() if ".lora_" in name}
    tt.save(args.output, added)  # To use it: `adapt`, then `tt.load(path, model, strict=False)`.
    print(f"{sum(math.prod(x.shape) for x in added.values()):,} trained numbers in {args.output}")


if __name__ == "__main__":
    main()
