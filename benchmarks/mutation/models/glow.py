"""Glow: a multi-scale normalising flow, forwards and backwards."""

from math import log, pi

import typedtensor as tt
from typedtensor import nn


def gaussian_log_p(x, mean, log_sd):
    return -0.5 * log(2 * pi) - log_sd - 0.5 * (x - mean) ** 2 / (2 * log_sd).exp()


class ActNorm(nn.Module):
    def __init__(self, in_channel):
        super().__init__()
        self.loc = nn.parameter(tt.zeros(1, in_channel, 1, 1))
        self.scale = nn.parameter(tt.ones(1, in_channel, 1, 1))
        self.initialized = False

    def initialize(self, x):
        flat = x.detach().permute(1, 0, 2, 3).reshape(x.shape[1], -1)
        self.loc.assign(-flat.mean(1).reshape(1, -1, 1, 1))
        self.scale.assign(1 / (flat.std(1).reshape(1, -1, 1, 1) + 1e-6))

    def forward(self, x):
        _, _, height, width = x.shape
        if not self.initialized:
            self.initialize(x)
            self.initialized = True
        return self.scale * (x + self.loc), height * width * self.scale.abs().log().sum()

    def reverse(self, y):
        return y / self.scale - self.loc


class InvConv(nn.Module):
    def __init__(self, in_channel):
        super().__init__()
        q, _ = tt.linalg.qr(tt.randn(in_channel, in_channel))
        self.weight = nn.parameter(q)

    def forward(self, x):
        _, _, height, width = x.shape
        out = nn.conv2d(x, self.weight.unsqueeze(2).unsqueeze(3))
        return out, height * width * tt.linalg.slogdet(self.weight)[1]

    def reverse(self, y):
        return nn.conv2d(y, tt.linalg.inv(self.weight)[:, :, None, None])


class Coupling(nn.Module):
    def __init__(self, in_channel, filter_size=10, affine=True):
        super().__init__()
        self.affine = affine
        self.net = nn.Sequential(
            nn.Conv2d(in_channel // 2, filter_size, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(filter_size, in_channel if affine else in_channel // 2, 3, padding=1),
        )

    def forward(self, x):
        a, b = x.chunk(2, 1)
        if not self.affine:
            return tt.concat([a, b + self.net(a)], 1), None
        log_s, t = self.net(a).chunk(2, 1)
        s = (log_s + 2).sigmoid()
        return tt.concat([a, (b + t) * s], 1), s.log().reshape(x.shape[0], -1).sum(1)

    def reverse(self, y):
        a, b = y.chunk(2, 1)
        if not self.affine:
            return tt.concat([a, b - self.net(a)], 1)
        log_s, t = self.net(a).chunk(2, 1)
        return tt.concat([a, b / (log_s + 2).sigmoid() - t], 1)


class Block(nn.Module):
    def __init__(self, in_channel, n_flow, split=True, affine=True):
        super().__init__()
        dim = in_channel * 4
        self.flows = []
        for _ in range(n_flow):
            self.flows += [ActNorm(dim), InvConv(dim), Coupling(dim, affine=affine)]
        self.split = split
        if split:
            self.prior = nn.Conv2d(in_channel * 2, in_channel * 4, 3, padding=1)
        else:
            self.prior = nn.Conv2d(in_channel * 4, in_channel * 8, 3, padding=1)

    def forward(self, x):
        b, c, h, w = x.shape
        squeezed = x.reshape(b, c, h // 2, 2, w // 2, 2).permute(0, 1, 3, 5, 2, 4)
        out = squeezed.reshape(b, c * 4, h // 2, w // 2)
        logdet = 0
        for flow in self.flows:
            out, det = flow(out)
            if det is not None:
                logdet = logdet + det
        if self.split:
            out, z = out.chunk(2, 1)
            mean, log_sd = self.prior(out).chunk(2, 1)
        else:
            z = out
            mean, log_sd = self.prior(tt.zeros_like(out)).chunk(2, 1)
        return out, logdet, gaussian_log_p(z, mean, log_sd).reshape(b, -1).sum(1), z

    def reverse(self, y, z):
        x = tt.concat([y, z], 1) if self.split else z
        for flow in self.flows[::-1]:
            x = flow.reverse(x)
        b, c, h, w = x.shape
        x = x.reshape(b, c // 4, 2, 2, h, w).permute(0, 1, 4, 2, 5, 3)
        return x.reshape(b, c // 4, h * 2, w * 2)


class Glow(nn.Module):
    def __init__(self, in_channel, n_flow, n_block, affine=True):
        super().__init__()
        self.blocks = []
        n_channel = in_channel
        for _ in range(n_block - 1):
            self.blocks.append(Block(n_channel, n_flow, affine=affine))
            n_channel *= 2
        self.blocks.append(Block(n_channel, n_flow, split=False, affine=False))

    def forward(self, x):
        total, zs = 0, []
        for block in self.blocks:
            x, logdet, log_p, z = block(x)
            zs.append(z)
            total = total + logdet + log_p
        return total, zs

    def reverse(self, zs):
        x = None
        for block in reversed(self.blocks):
            x = block.reverse(x, zs.pop())
        return x


if __name__ == "__main__":
    model = Glow(3, n_flow=1, n_block=2)
    images = tt.rand(5, 3, 8, 28)
    log_likelihood, zs = model(images.trace())
    (-log_likelihood / (log(2) * images[0].numel())).mean().backward()
    restored = model.reverse([z.detach() for z in zs])
    print((restored - images).abs().max().item())
