"""Speech from text: each phoneme is repeated for its duration, and the lengths are padded."""

import json
from collections import OrderedDict

import numpy as np

import typedtensor as tt
from typedtensor import nn

CONFIG = json.loads(
    """{"transformer": {"hidden": 12, "heads": 2, "filter": 20, "kernel": [5, 1], "layers": 2},
        "predictor": {"filter": 9, "kernel": 3, "bins": 7},
        "max_len": 60, "mels": 11, "speakers": 4}"""
)


def sinusoid_table(n_position, d_hid):
    def angles(position):
        return [position / np.power(10000, 2 * (j // 2) / d_hid) for j in range(d_hid)]

    table = np.array([angles(position) for position in range(n_position)])
    table[:, 0::2] = np.sin(table[:, 0::2])
    table[:, 1::2] = np.cos(table[:, 1::2])
    return tt.tensor(table, dtype=tt.f32)


def mask_from_lengths(lengths, max_len=None):
    if max_len is None:
        max_len = lengths.max().item()
    ids = tt.arange(0, max_len).unsqueeze(0).tile(lengths.shape[0], 1)
    return ids >= lengths.unsqueeze(1)


class Conv(nn.Module):
    def __init__(self, cin, cout, kernel):
        super().__init__()
        self.conv = nn.Conv1d(cin, cout, kernel, padding=(kernel - 1) // 2)

    def forward(self, x):
        return self.conv(x.swapaxes(1, 2)).swapaxes(1, 2)


class FFTBlock(nn.Module):
    def __init__(self, hidden, heads, filter, kernel, **_):
        super().__init__()
        self.attn = nn.MultiheadAttention(hidden, heads)
        self.w1, self.w2 = Conv(hidden, filter, kernel[0]), Conv(filter, hidden, kernel[1])

    def forward(self, x, mask):
        x = (x + self.attn(x, key_mask=~mask)).masked_fill(mask.unsqueeze(-1), 0)
        return (x + self.w2(self.w1(x).relu())).masked_fill(mask.unsqueeze(-1), 0)


class Predictor(nn.Module):
    def __init__(self, config):
        super().__init__()
        size, kernel = config["predictor"]["filter"], config["predictor"]["kernel"]
        layers = OrderedDict(
            [
                ("conv", Conv(config["transformer"]["hidden"], size, kernel)),
                ("norm", nn.LayerNorm(size)),
                ("linear", nn.Linear(size, 1)),
            ]
        )
        self.net = nn.Sequential(*layers.values())

    def forward(self, x, mask):
        return self.net(x).squeeze(-1).masked_fill(mask, 0.0)


def regulate(x, durations, max_len):
    rows = []
    for vectors, counts in zip(x, durations):
        parts = [v.broadcast_to(max(int(n.item()), 0), len(v)) for v, n in zip(vectors, counts)]
        rows.append(tt.concat(parts, 0))
    lengths = tt.tensor([len(row) for row in rows])
    return tt.stack([row.pad((0, max_len - row.shape[0]), axis=0) for row in rows]), lengths


class FastSpeech(nn.Module):
    def __init__(self, config, vocab):
        super().__init__()
        hidden, bins = config["transformer"]["hidden"], config["predictor"]["bins"]
        self.words = nn.Embedding(vocab + 1, hidden, padding_idx=0)
        self.speakers = nn.Embedding(config["speakers"], hidden)
        self.position = nn.buffer(sinusoid_table(config["max_len"] + 1, hidden).unsqueeze(0))
        self.encoder, self.decoder = (
            [FFTBlock(**config["transformer"]) for _ in range(config["transformer"]["layers"])]
            for _ in range(2)
        )
        self.duration, self.pitch = Predictor(config), Predictor(config)
        self.bins, self.pitches = (
            nn.buffer(tt.linspace(-1, 1, bins - 1)),
            nn.Embedding(bins, hidden),
        )
        self.mel = nn.Linear(hidden, config["mels"])

    def forward(self, speakers, texts, lengths, durations, pitch, max_mel_len):
        mask = mask_from_lengths(lengths, texts.shape[1])
        x = self.words(texts) + self.position[:, : texts.shape[1], :]
        for block in self.encoder:
            x = block(x, mask)
        x = x + self.speakers(speakers.tape_like(x)).unsqueeze(1)
        guesses = self.duration(x, mask), self.pitch(x, mask)
        x = x + self.pitches(tt.searchsorted(self.bins, pitch).tape_like(x))
        x, mel_lengths = regulate(x, durations, max_mel_len)
        mel_mask = mask_from_lengths(mel_lengths, max_mel_len)
        x = x + self.position[:, :max_mel_len]
        for block in self.decoder:
            x = block(x, mel_mask)
        return self.mel(x), *guesses, mask, mel_mask


def main():
    model = FastSpeech(CONFIG, 30)
    texts, durations, pitch = (
        tt.randint(3, 8, high=30),
        tt.randint(3, 8, low=1, high=4),
        tt.randn(3, 8),
    )
    mels = tt.randn(3, 26, 11)
    mel, log_d, p, mask, mel_mask = model(
        tt.tensor([0, 3, 1]), texts.trace(), tt.tensor([8, 5, 6]), durations, pitch, mels.shape[1]
    )
    loss = nn.l1_loss(mel[~mel_mask], mels[~mel_mask]) + nn.mse_loss(p[~mask], pitch[~mask])
    loss += nn.mse_loss(log_d[~mask], durations.astype(tt.f32).log1p()[~mask])
    loss.backward()


if __name__ == "__main__":
    main()
