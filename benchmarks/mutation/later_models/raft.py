"""Optical flow from a pyramid of correlations, refined by a convolutional GRU."""

import argparse

import typedtensor as tt
from typedtensor import nn


def coords_grid(batch, ht, wd):
    coords = tt.meshgrid(tt.arange(ht), tt.arange(wd), indexing="ij")
    return tt.stack(coords[::-1], axis=0).astype(tt.f32)[None].tile(batch, 1, 1, 1)


def bilinear_sampler(img, coords):
    height, width = img.shape[-2:]
    xgrid, ygrid = coords.split([1, 1], axis=-1)
    grid = tt.concat([2 * xgrid / (width - 1) - 1, 2 * ygrid / (height - 1) - 1], axis=-1)
    return nn.grid_sample(img, grid, align_corners=True)


class CorrBlock:
    def __init__(self, fmap1, fmap2, num_levels, radius):
        self.radius, self.pyramid = radius, []
        corr = CorrBlock.corr(fmap1, fmap2)
        batch, h1, w1, dim, h2, w2 = corr.shape
        corr = corr.reshape(batch * h1 * w1, dim, h2, w2)
        self.pyramid.append(corr)
        for _ in range(num_levels - 1):
            corr = nn.avg_pool2d(corr, 2, stride=2)
            self.pyramid.append(corr)

    def __call__(self, coords):
        r = self.radius
        coords = coords.permute(0, 2, 3, 1)
        batch, h1, w1, _ = coords.shape
        out = []
        for i, corr in enumerate(self.pyramid):
            d = tt.linspace(-r, r, 2 * r + 1)
            delta = tt.stack(tt.meshgrid(d, d, indexing="ij"), axis=-1)
            centroid = coords.reshape(batch * h1 * w1, 1, 1, 2) / 2**i
            found = bilinear_sampler(corr, centroid + delta.reshape(1, 2 * r + 1, 2 * r + 1, 2))
            out.append(found.reshape(batch, h1, w1, -1))
        return tt.concat(out, axis=-1).permute(0, 3, 1, 2)

    @staticmethod
    def corr(fmap1, fmap2):
        batch, dim, ht, wd = fmap1.shape
        corr = fmap1.reshape(batch, dim, ht * wd).swapaxes(1, 2) @ fmap2.reshape(batch, dim, -1)
        return corr.reshape(batch, ht, wd, 1, ht, wd) / dim**0.5


class Encoder(nn.Module):
    def __init__(self, output_dim):
        super().__init__()
        self.in_planes = 3
        self.layer1, self.layer2 = self._make_layer(7), self._make_layer(11)
        self.out = nn.Conv2d(11, output_dim, kernel_size=1)

    def _make_layer(self, dim):
        layers = (nn.Conv2d(self.in_planes, dim, 3, 2, 1), nn.InstanceNorm2d(dim), nn.ReLU())
        self.in_planes = dim
        return nn.Sequential(*layers)

    def forward(self, x):
        is_list = isinstance(x, (tuple, list))
        if is_list:
            batch_dim = x[0].shape[0]
            x = tt.concat(x, axis=0)
        x = self.out(self.layer2(self.layer1(x)))
        return x.split([batch_dim, batch_dim], axis=0) if is_list else x


class UpdateBlock(nn.Module):
    def __init__(self, args, hidden_dim, context_dim):
        super().__init__()
        planes = args.corr_levels * (2 * args.corr_radius + 1) ** 2
        self.convc, self.convf = nn.Conv2d(planes, 13, 1), nn.Conv2d(2, 5, 7, padding=3)
        self.conv = nn.Conv2d(13 + 5, 16 - 2, 3, padding=1)
        for name in "zrq":
            conv = nn.Conv2d(hidden_dim + context_dim + 16, hidden_dim, (1, 5), padding=(0, 2))
            setattr(self, "conv" + name, conv)
        self.flow_head = nn.Conv2d(hidden_dim, 2, 3, padding=1)
        self.mask = nn.Conv2d(hidden_dim, 16 * 9, 1)

    def forward(self, net, inp, corr, flow):
        motion = self.conv(tt.concat([self.convc(corr), self.convf(flow)], axis=1).relu())
        x = tt.concat([inp, motion, flow], axis=1)
        hx = tt.concat([net, x], axis=1)
        z, r = self.convz(hx).sigmoid(), self.convr(hx).sigmoid()
        net = (1 - z) * net + z * self.convq(tt.concat([r * net, x], axis=1)).tanh()
        return net, 0.25 * self.mask(net), self.flow_head(net)


class RAFT(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.args = args
        self.hidden_dim, self.context_dim = hdim, cdim = (10, 6) if args.small else (32, 32)
        args.corr_levels = 2
        if "corr_radius" not in args:
            args.corr_radius = 1
        self.fnet, self.cnet = Encoder(output_dim=15), Encoder(output_dim=hdim + cdim)
        self.update_block = UpdateBlock(args, hdim, cdim)

    def upsample_flow(self, flow, mask):
        n, _, h, w = flow.shape
        mask = mask.reshape(n, 1, 9, 4, 4, h, w).softmax(axis=2)
        up = nn.unfold(4 * flow, (3, 3), padding=1).reshape(n, 2, 9, 1, 1, h, w)
        return (mask * up).sum(axis=2).permute(0, 1, 4, 2, 5, 3).reshape(n, 2, 4 * h, 4 * w)

    def forward(self, image1, image2, iters=12):
        fmap1, fmap2 = self.fnet([image1, image2])
        corr_fn = CorrBlock(fmap1, fmap2, self.args.corr_levels, self.args.corr_radius)
        net, inp = self.cnet(image1).split([self.hidden_dim, self.context_dim], axis=1)
        n, _, h, w = image1.shape
        coords0 = coords1 = coords_grid(n, h // 4, w // 4)
        predictions = []
        for _ in range(iters):
            coords1 = coords1.detach().trace()
            net, mask, delta = self.update_block(net, inp, corr_fn(coords1), coords1 - coords0)
            coords1 = coords1 + delta
            predictions.append(self.upsample_flow(coords1 - coords0, mask))
        return predictions


def sequence_loss(predictions, flow, valid, gamma=0.8):
    valid = (valid >= 0.5) & (flow.square().sum(axis=1).sqrt() < 400)
    loss = 0.0
    for i, guess in enumerate(predictions):
        error = valid[:, None].astype(tt.f32) * (guess - flow).abs()
        loss += gamma ** (len(predictions) - i - 1) * error.mean()
    epe = (predictions[-1] - flow).square().sum(axis=1).sqrt().reshape(-1)[valid.reshape(-1)]
    return loss, {"epe": epe.mean().item()}


if __name__ == "__main__":
    model = RAFT(argparse.Namespace(small=True))
    first, second = tt.rand(2, 5, 3, 24, 32).trace()
    loss, metrics = sequence_loss(
        model(first, second, 2), tt.randn(5, 2, 24, 32), tt.rand(5, 24, 32)
    )
    loss.backward()
