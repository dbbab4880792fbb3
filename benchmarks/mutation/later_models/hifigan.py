"""A vocoder: a generator of transposed convolutions, and discriminators over periods and scales."""

from types import SimpleNamespace

import typedtensor as tt
from typedtensor import nn, optim

h = SimpleNamespace(
    num_mels=10,
    upsample_rates=[4, 2],
    upsample_kernel_sizes=[8, 4],
    upsample_initial_channel=24,
    resblock_kernel_sizes=[3, 7],
    resblock_dilation_sizes=[[1, 3], [1, 5]],
    periods=(2, 3, 5),
)


def get_padding(kernel_size, dilation=1):
    return int((kernel_size * dilation - dilation) / 2)


class ResBlock(nn.Module):
    def __init__(self, channels, kernel_size, dilations):
        super().__init__()
        self.convs1 = [
            nn.Conv1d(channels, channels, kernel_size, 1, get_padding(kernel_size, d), d)
            for d in dilations
        ]
        self.convs2 = [
            nn.Conv1d(channels, channels, kernel_size, 1, get_padding(kernel_size))
            for _ in dilations
        ]

    def forward(self, x):
        for c1, c2 in zip(self.convs1, self.convs2):
            x = x + c2(c1(x.leaky_relu(0.1)).leaky_relu(0.1))
        return x


class Generator(nn.Module):
    def __init__(self, h):
        super().__init__()
        self.num_kernels = len(h.resblock_kernel_sizes)
        self.conv_pre = nn.Conv1d(h.num_mels, h.upsample_initial_channel, 7, 1, padding=3)
        self.ups, self.resblocks = [], []
        for i, (u, k) in enumerate(zip(h.upsample_rates, h.upsample_kernel_sizes)):
            ch = h.upsample_initial_channel // (2 ** (i + 1))
            self.ups.append(nn.ConvTranspose1d(ch * 2, ch, k, u, padding=(k - u) // 2))
            for size, dilations in zip(h.resblock_kernel_sizes, h.resblock_dilation_sizes):
                self.resblocks.append(ResBlock(ch, size, dilations))
        self.conv_post = nn.Conv1d(ch, 1, 7, 1, padding=3)

    def forward(self, x):
        x = self.conv_pre(x)
        for i in range(len(self.ups)):
            x = self.ups[i](x.leaky_relu(0.1))
            xs = None
            for j in range(self.num_kernels):
                if xs is None:
                    xs = self.resblocks[i * self.num_kernels + j](x)
                else:
                    xs += self.resblocks[i * self.num_kernels + j](x)
            x = xs / self.num_kernels
        return self.conv_post(x).tanh()


class PeriodDiscriminator(nn.Module):
    def __init__(self, period, widths=(1, 6, 14)):
        super().__init__()
        self.period = period
        self.convs = [
            nn.Conv2d(a, b, (5, 1), (3, 1), padding=(2, 0)) for a, b in zip(widths, widths[1:])
        ]
        self.conv_post = nn.Conv2d(widths[-1], 1, (3, 1), 1, padding=(1, 0))

    def forward(self, x):
        fmap = []
        b, c, t = x.shape
        if t % self.period != 0:
            n_pad = self.period - (t % self.period)
            x = x.pad((0, n_pad), axis=-1, mode="reflect")
            t = t + n_pad
        x = x.reshape(b, c, t // self.period, self.period)
        for conv in self.convs:
            x = conv(x).leaky_relu(0.1)
            fmap.append(x)
        return self.conv_post(x).flatten(1), fmap


class Discriminators(nn.Module):
    def __init__(self, periods):
        super().__init__()
        self.discriminators = [PeriodDiscriminator(p) for p in periods]

    def forward(self, y, y_hat):
        real, fake = zip(*[(d(y), d(y_hat)) for d in self.discriminators])
        return (
            [s for s, _ in real],
            [s for s, _ in fake],
            [f for _, f in real],
            [f for _, f in fake],
        )


def feature_loss(fmap_r, fmap_g):
    loss = 0
    for dr, dg in zip(fmap_r, fmap_g):
        for rl, gl in zip(dr, dg):
            loss += (rl.detach() - gl).abs().mean()
    return loss * 2


def main():
    generator, mpd = Generator(h), Discriminators(h.periods)
    opt = optim.AdamW(generator, lr=2e-4)
    mel, wave = tt.randn(3, h.num_mels, 11), tt.randn(3, 88)
    y_hat = generator(mel.trace())
    _, scores, fmap_r, fmap_g = mpd(wave.unsqueeze(1).trace(), y_hat)
    loss = feature_loss(fmap_r, fmap_g) + sum((1 - s).square().mean() for s in scores)
    opt.step((loss + nn.l1_loss(y_hat.squeeze(1), wave)).backward())


if __name__ == "__main__":
    main()
