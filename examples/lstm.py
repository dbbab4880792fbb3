"""An LSTM on sequences of varying length: is this word spelt forwards or backwards?

    python examples/lstm.py

The words are padded to one length, so one compiled step serves every batch. `lengths=` keeps the
padding out of the result, as PyTorch's packed sequences do.
"""

import argparse
import random
import re
from pydoc_data.topics import topics
from typing import Literal as L

import typedtensor as tt
from typedtensor import NoTape, Tensor, Tensor0D, Tensor1D, Tensor2D, f32, i64, nn, optim
from typedtensor.sizes import B, T, Tp

LONGEST = 10

Letters = Tensor2D[int, int, NoTape, i64]
Lengths = Tensor1D[int, NoTape, i64]


class Reader(nn.Module):
    def __init__(self, hidden: int) -> None:
        self.letters = nn.Embedding(27, 16, padding_idx=0)
        self.lstm = nn.LSTM(16, hidden)
        self.head = nn.Linear(hidden, 2)

    def forward(
        self, letters: Tensor2D[B, T, Tp, i64], lengths: Tensor1D[B, NoTape, i64]
    ) -> Tensor2D[B, L[2], Tp]:
        _, (h, _) = self.lstm(self.letters(letters), lengths=lengths)
        return self.head(h[-1])  # Each word's state after its own last letter.


def encode(words: list[str]) -> tuple[Letters, Lengths]:
    numbers = [[ord(letter) - ord("a") + 1 for letter in word] for word in words]
    return tt.data.pad_sequences(numbers, length=LONGEST)


def both_ways(words: list[str]) -> tuple[list[str], Tensor]:
    return words + [word[::-1] for word in words], tt.tensor([0] * len(words) + [1] * len(words))


def train(model: Reader, words: list[str], epochs: int) -> None:
    opt = optim.Adam(model, lr=1e-2)

    @tt.compile
    def step(letters: Letters, lengths: Lengths, backwards: Tensor) -> Tensor0D:
        loss = nn.cross_entropy(model(letters.trace(), lengths), backwards)
        opt.step(loss.backward().clip_norm(1.0))
        return loss.detach()

    spellings, labels = both_ways(words)
    loader = tt.data.batches(*encode(spellings), labels, size=64, shuffle=True, drop_last=True)
    for epoch in range(1, epochs + 1):
        losses = [step(*batch) for batch in loader]
        print(f"epoch {epoch}: loss {tt.stack(losses).mean().item():.3f}")


def accuracy(model: Reader, words: list[str]) -> float:
    spellings, labels = both_ways(words)
    return (model(*encode(spellings)).argmax(axis=1) == labels).astype(f32).mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description="Tell words from their mirror images.")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    words = sorted(set(re.findall(rf"\b[a-z]{{3,{LONGEST}}}\b", " ".join(topics.values()))))
    random.Random(0).shuffle(words)

    tt.seed(0)
    model = Reader(48)
    train(model, words[300:], args.epochs)
    trials = both_ways(words[:3])[0]
    for word, chances in zip(trials, model(*encode(trials)).softmax(), strict=True):
        print(f"{word}: {chances[1].item():.0%} backwards")
    print(f"accuracy on unseen words {accuracy(model, words[:300]):.3f}")


if __name__ == "__main__":
    main()
