"""A generator with modulated convolutions, and a discriminator that looks across its batch."""

import math
import random

import typedtensor as tt
from typedtensor import nn

CHANNELS = {4: 14, 8: 10, 16: 6}


class Blur(nn.Module):
    def __init__(self, kernel, pad):
        super().__init__()
        k = tt.tensor(kernel, dtype=tt.f32)
        if k.ndim == 1:
            k = k[None, :] * k[:, None]
        self.kernel, self.pad = nn.buffer(k / k.sum()), pad

    def forward(self, x):
        _, channel, h, w = x.shape
        out = x.reshape(-1, 1, h, w).pad([(0, 0), (0, 0), self.pad, self.pad])
        out = nn.conv2d(out, self.kernel.reshape(1, 1, *self.kernel.shape))
        return out.reshape(-1, channel, *out.shape[2:])


class ModulatedConv(nn.Module):
    def __init__(self, cin, cout, k, style_dim, demodulate=True, upsample=False, blur=(1, 3, 3, 1)):
        super().__init__()
        self.cout, self.k, self.demodulate, self.upsample = cout, k, demodulate, upsample
        if upsample:
            p = (len(blur) - 2) - (k - 1)
            self.blur = Blur(list(blur), pad=((p + 1) // 2 + 1, p // 2 + 1))
        self.weight = nn.parameter(tt.randn(1, cout, cin, k, k) / math.sqrt(cin * k**2))
        self.modulation = nn.Linear(style_dim, cin)

    def forward(self, x, style):
        batch, cin, height, width = x.shape
        weight = self.weight * self.modulation(style).reshape(batch, 1, cin, 1, 1)
        if self.demodulate:
            demod = (weight.square().sum((2, 3, 4)) + 1e-8).rsqrt()
            weight = weight * demod.reshape(batch, self.cout, 1, 1, 1)
        x = x.reshape(1, batch * cin, height, width)
        if self.upsample:
            weight = weight.swapaxes(1, 2).reshape(batch * cin, self.cout, self.k, self.k)
            out = nn.conv_transpose2d(x, weight, stride=2, groups=batch)
            return self.blur(out.reshape(batch, self.cout, *out.shape[2:]))
        weight = weight.reshape(batch * self.cout, cin, self.k, self.k)
        out = nn.conv2d(x, weight, padding=self.k // 2, groups=batch)
        return out.reshape(batch, self.cout, height, width)


class Generator(nn.Module):
    def __init__(self, size, style_dim):
        super().__init__()
        self.style = nn.Sequential(nn.Linear(style_dim, style_dim), nn.LeakyReLU(0.2))
        self.input = nn.parameter(tt.randn(1, CHANNELS[4], 4, 4))
        self.log_size = int(math.log(size, 2))
        self.n_latent = self.log_size * 2 - 3
        self.convs, self.to_rgbs, self.noises = [], [], []
        cin = CHANNELS[4]
        for i in range(3, self.log_size + 1):
            cout = CHANNELS[2**i]
            self.convs.append(ModulatedConv(cin, cout, 3, style_dim, upsample=True))
            self.convs.append(ModulatedConv(cout, cout, 3, style_dim))
            self.to_rgbs.append(ModulatedConv(cout, 3, 1, style_dim, demodulate=False))
            self.noises.append(nn.buffer(tt.randn(1, 1, 2**i, 2**i)))
            cin = cout

    def forward(self, styles):
        styles = [self.style(s) for s in styles]
        inject = random.randint(1, self.n_latent - 1)
        first = styles[0].unsqueeze(1).tile(1, inject, 1)
        latent = tt.concat([first, styles[1].unsqueeze(1).tile(1, self.n_latent - inject, 1)], 1)
        out, skip, i = self.input.tile(latent.shape[0], 1, 1, 1), None, 0
        parts = zip(self.convs[::2], self.convs[1::2], self.noises, self.to_rgbs)
        for conv1, conv2, noise, to_rgb in parts:
            out = conv2((conv1(out, latent[:, i]) + noise).leaky_relu(0.2), latent[:, i + 1])
            rgb = to_rgb(out, latent[:, i + 2])
            skip = rgb if skip is None else rgb + nn.interpolate(skip, scale_factor=2)
            i += 2
        return skip, latent


class Discriminator(nn.Module):
    def __init__(self, size, group=4):
        super().__init__()
        self.group = group
        convs = [nn.Conv2d(3, CHANNELS[size], 1)]
        while size > 4:
            convs += [nn.Conv2d(CHANNELS[size], CHANNELS[size // 2], 3, 2, 1), nn.LeakyReLU(0.2)]
            size //= 2
        self.convs = nn.Sequential(*convs)
        self.final_conv = nn.Conv2d(CHANNELS[4] + 1, CHANNELS[4], 3, padding=1)
        self.final_linear = nn.Linear(CHANNELS[4] * 4 * 4, 1)

    def forward(self, x):
        out = self.convs(x)
        batch, channel, height, width = out.shape
        group = min(batch, self.group)
        stddev = (out.reshape(group, -1, 1, channel, height, width).var(0) + 1e-8).sqrt()
        stddev = stddev.mean((2, 3, 4), keepdims=True).squeeze(2).tile(group, 1, height, width)
        out = self.final_conv(tt.concat([out, stddev], 1))
        return self.final_linear(out.reshape(batch, -1))


def path_lengths(image, latent):
    noise = tt.randn_like(image) / math.sqrt(image.shape[2] * image.shape[3])
    return tt.grad((image * noise).sum(), latent).square().sum(2).mean(1).sqrt()


if __name__ == "__main__":
    generator, discriminator = Generator(16, 9), Discriminator(16)
    image, latent = generator(tt.randn(2, 12, 9).trace().unbind(0))
    score = discriminator(image)
    ((-score).softplus().squeeze(1) + path_lengths(image, latent)).mean().backward()
