"""A conditional convolutional GAN with self-attention and a gradient penalty."""

import argparse

import numpy as np

import typedtensor as tt
from typedtensor import nn, optim


class SelfAttention(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.query = nn.Conv2d(channels, channels // 4, 1)
        self.key = nn.Conv2d(channels, channels // 4, 1)
        self.value = nn.Conv2d(channels, channels, 1)
        self.gamma = nn.parameter(tt.zeros(1))

    def forward(self, x):
        batch, channels, height, width = x.shape
        query = self.query(x).reshape(batch, -1, width * height).permute(0, 2, 1)
        key = self.key(x).reshape(batch, -1, width * height)
        attention = (query @ key).softmax(axis=-1)
        value = self.value(x).reshape(batch, -1, width * height)
        out = (value @ attention.permute(0, 2, 1)).reshape(batch, channels, height, width)
        return self.gamma * out + x


class Generator(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.label_emb = nn.Embedding(args.n_classes, args.embed_dim)
        ups = int(np.log2(args.img_size)) - 2
        width = args.ngf * 2**ups

        def block(cin, cout, stride=2, padding=1):
            conv = nn.ConvTranspose2d(cin, cout, 4, stride, padding, bias=False)
            return [conv, nn.BatchNorm2d(cout), nn.ReLU()]

        layers = block(args.latent_dim + args.embed_dim, width, 1, 0)
        for _ in range(ups - 1):
            layers += block(width, width // 2)
            width //= 2
        self.main = nn.Sequential(
            *layers,
            SelfAttention(width),
            nn.ConvTranspose2d(width, args.channels, 4, 2, 1),
            nn.Tanh(),
        )

    def forward(self, noise, labels):
        z = tt.concat((noise, self.label_emb(labels.tape_like(noise))), -1)
        return self.main(z[..., None, None])


class Critic(nn.Module):
    def __init__(self, args):
        super().__init__()
        layers, cin = [], args.channels + 1
        for cout in [args.ndf, args.ndf * 2]:
            layers.extend([nn.Conv2d(cin, cout, 3, 2, 1), nn.LeakyReLU(0.2)])
            cin = cout
        self.main = nn.Sequential(*layers)
        self.img_shape = (1, args.img_size, args.img_size)
        self.label_map = nn.Embedding(args.n_classes, int(np.prod(self.img_shape)))
        size = args.img_size // 2**2
        self.score = nn.Linear((cin + 1) * size**2, 1)

    def forward(self, img, labels):
        plane = self.label_map(labels.tape_like(img)).reshape(labels.shape[0], *self.img_shape)
        h = self.main(tt.concat([img, plane], 1))
        spread = h.std(axis=0).mean().broadcast_to(h.shape[0], 1, *h.shape[2:])
        return self.score(tt.concat([h, spread], 1).flatten(1)).squeeze(1)


def gradient_penalty(critic, real, fake, labels):
    alpha = tt.rand(real.shape[0], 1, 1, 1)
    mixed = (alpha * real + (1 - alpha) * fake).trace()
    gradients = tt.grad(critic(mixed, labels), mixed)
    gradients = gradients.reshape(gradients.shape[0], -1)
    return ((gradients.norm(axis=1) - 1) ** 2).mean()


def train(args):
    generator, critic = Generator(args), Critic(args)
    opt_g, opt_d = optim.Adam(generator, lr=args.lr), optim.Adam(critic, lr=args.lr)
    for step in range(args.steps):
        real = tt.randn(args.batch_size, args.channels, args.img_size, args.img_size)
        labels = tt.randint(args.batch_size, high=args.n_classes)
        noise = tt.randn(args.batch_size, args.latent_dim)
        fake = generator(noise, labels).detach()
        gap = critic(fake.trace(), labels) - critic(real.trace(), labels)
        opt_d.step((gap.mean() + 10 * gradient_penalty(critic, real, fake, labels)).backward())
        if step % args.n_critic == 0:
            opt_g.step((-critic(generator(noise.trace(), labels), labels).mean()).backward())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--n-critic", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--lr", type=float, default=2e-4)
    parser.add_argument("--latent-dim", type=int, default=11)
    parser.add_argument("--embed-dim", type=int, default=7)
    parser.add_argument("--n-classes", type=int, default=10)
    parser.add_argument("--img-size", type=int, default=16)
    parser.add_argument("--channels", type=int, default=3)
    parser.add_argument("--ngf", type=int, default=6)
    parser.add_argument("--ndf", type=int, default=5)
    train(parser.parse_args())
