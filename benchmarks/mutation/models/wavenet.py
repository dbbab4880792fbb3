"""WaveNet, conditioned on a spectrogram and a speaker."""

import math
from dataclasses import dataclass, field

import typedtensor as tt
from typedtensor import Tensor3D, nn
from typedtensor.sizes import B, C, T, Tp


@dataclass
class Hparams:
    classes: int = 32
    residual_channels: int = 6
    gate_channels: int = 14
    skip_channels: int = 10
    n_mels: int = 5
    speakers: int = 4
    speaker_dim: int = 9
    layers: int = 4
    stacks: int = 2
    kernel_size: int = 3
    upsample_scales: list[int] = field(default_factory=lambda: [2, 4])

    def __post_init__(self):
        self.hop = math.prod(self.upsample_scales)
        self.layers_per_stack = self.layers // self.stacks


class CausalConv(nn.Conv1d):
    def __init__(self, cin, cout, kernel_size, dilation=1):
        self.trim = (kernel_size - 1) * dilation
        super().__init__(cin, cout, kernel_size, padding=self.trim, dilation=dilation)

    def forward(self, x):
        y = super().forward(x)
        return y[:, :, : -self.trim] if self.trim else y


class ResidualBlock(nn.Module):
    def __init__(self, hp: Hparams, dilation: int):
        super().__init__()
        self.hp = hp
        self.conv = CausalConv(hp.residual_channels, hp.gate_channels, hp.kernel_size, dilation)
        self.local = nn.Conv1d(hp.n_mels, hp.gate_channels, 1, bias=False)
        self.speaker = nn.Linear(hp.speaker_dim, hp.gate_channels, bias=False)
        self.out = nn.Conv1d(hp.gate_channels // 2, hp.residual_channels + hp.skip_channels, 1)

    def forward(self, x: Tensor3D[B, C, T, Tp], mel, speaker=None):
        h = self.conv(x) + self.local(mel)
        if speaker is not None:
            h = h + self.speaker(speaker).unsqueeze(-1)
        a, b = h.split(h.shape[1] // 2, axis=1)
        h = self.out(a.tanh() * b.sigmoid())
        residual, skip = h.split([self.hp.residual_channels, self.hp.skip_channels], axis=1)
        return (x + residual) * math.sqrt(0.5), skip


class WaveNet(nn.Module):
    def __init__(self, hp: Hparams):
        super().__init__()
        self.embed = nn.Embedding(hp.classes, hp.residual_channels)
        self.speakers = nn.Embedding(hp.speakers, hp.speaker_dim)
        self.upsample = [
            nn.ConvTranspose1d(hp.n_mels, hp.n_mels, 2 * s, stride=s, padding=s // 2)
            for s in hp.upsample_scales
        ]
        self.blocks = [ResidualBlock(hp, 2 ** (i % hp.layers_per_stack)) for i in range(hp.layers)]
        self.post = nn.Sequential(
            nn.ReLU(),
            nn.Conv1d(hp.skip_channels, hp.skip_channels, 1),
            nn.ReLU(),
            nn.Conv1d(hp.skip_channels, hp.classes, 1),
        )

    def condition(self, mel):
        for up in self.upsample:
            mel = up(mel).leaky_relu(0.4)
        return mel

    def forward(self, audio, condition, speaker_ids=None):
        x = self.embed(audio).swapaxes(1, 2)
        speaker = None if speaker_ids is None else self.speakers(speaker_ids)
        skips = None
        for block in self.blocks:
            x, skip = block(x, condition, speaker)
            skips = skip if skips is None else skips + skip
        return self.post(skips / math.sqrt(len(self.blocks)))

    def generate(self, mel, samples):
        condition = self.condition(mel)
        audio = tt.zeros(mel.shape[0], 1, dtype=tt.i64)
        for t in range(1, samples):
            logits = self(audio, condition[:, :, :t])[:, :, -1]
            audio = tt.concat([audio, tt.categorical(logits)[:, None]], axis=1)
        return audio


def mu_law(wave, classes):
    mu = classes - 1
    squeezed = wave.sign() * (mu * wave.abs()).log1p() / math.log1p(mu)
    return ((squeezed + 1) / 2 * mu + 0.5).astype(tt.i64)


if __name__ == "__main__":
    hp = Hparams()
    model = WaveNet(hp)
    frames = 3
    mel = tt.randn(2, hp.n_mels, frames)
    audio = mu_law(tt.rand(2, frames * hp.hop + 1) * 2 - 1, hp.classes)
    logits = model(audio[:, :-1].trace(), model.condition(mel.trace()), tt.tensor([0, 3]).trace())
    nn.cross_entropy(logits.swapaxes(1, 2), audio[:, 1:]).backward()
    model.generate(mel, 4)
