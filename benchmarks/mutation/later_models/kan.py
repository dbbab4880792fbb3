"""A network of splines that solves a heat equation, beside a spectral layer of real matrices."""

import math

import typedtensor as tt
from typedtensor import nn, optim


class KANLinear(nn.Module):
    def __init__(self, in_features, out_features, grid_size=5, order=3, grid_range=(-1, 1)):
        super().__init__()
        self.in_features, self.out_features, self.order = in_features, out_features, order
        step = (grid_range[1] - grid_range[0]) / grid_size
        knots = tt.arange(-order, grid_size + order + 1).astype(tt.f32) * step + grid_range[0]
        self.grid = nn.buffer(knots.broadcast_to(in_features, len(knots)))
        self.base = nn.parameter(tt.randn(out_features, in_features) * 0.1)
        self.spline = nn.parameter(tt.randn(out_features, in_features, grid_size + order) * 0.1)

    def b_splines(self, x):
        assert x.ndim == 2 and x.shape[1] == self.in_features
        grid, x = self.grid[None], x.unsqueeze(-1)
        bases = ((x >= grid[..., :-1]) & (x < grid[..., 1:])).astype(x.dtype)
        for k in range(1, self.order + 1):
            left = (x - grid[..., : -(k + 1)]) / (grid[..., k:-1] - grid[..., : -(k + 1)])
            right = (grid[..., k + 1 :] - x) / (grid[..., k + 1 :] - grid[..., 1:-k])
            bases = left * bases[:, :, :-1] + right * bases[:, :, 1:]
        return bases

    def forward(self, x):
        shape = x.shape
        x = x.reshape(-1, self.in_features)
        curves = self.b_splines(x).reshape(x.shape[0], -1)
        y = nn.linear(x.silu(), self.base) + nn.linear(curves, self.spline.flatten(1))
        return y.reshape(*shape[:-1], self.out_features)


class Spectral(nn.Module):
    def __init__(self, cin, cout, modes):
        super().__init__()
        self.modes = modes
        self.weights = nn.parameter(tt.randn(2, cin, cout, modes) / (cin * cout))

    def forward(self, x):
        n = x.shape[-1]
        angles = 2 * math.pi / n * tt.outer(tt.arange(n), tt.arange(self.modes)).astype(tt.f32)
        basis = tt.stack([angles.cos(), -angles.sin()])
        re, im = tt.einsum("bcx,pxm->pbcm", x, basis)

        def mix(a, b):
            return tt.einsum("bim,iom->bom", a, b)

        a, b = self.weights
        out = tt.stack([mix(re, a) - mix(im, b), mix(re, b) + mix(im, a)], axis=-1)
        return tt.tensordot(out, basis.permute(2, 0, 1), axes=2) / n


def rk4(f, y, times):
    ys = [y]
    for t0, t1 in zip(times[:-1], times[1:]):
        dt = t1 - t0
        k1 = f(y)
        k2 = f(y + dt / 2 * k1)
        y = y + dt * k2
        ys.append(y)
    return tt.stack(ys, axis=1)


def residual(net, points):
    points = points.trace()
    u = net(points)
    slope = tt.grad(u, points)
    u_t, u_x = slope[:, 0:1], slope[:, 1:2]
    return u_t - 0.1 * tt.grad(u_x, points)[:, [1]]


def main(nt=4, nx=13):
    widths = [2, 6, 1]
    net = nn.Sequential(*[KANLinear(a, b) for a, b in zip(widths, widths[1:])])
    operator = nn.Sequential(nn.Conv1d(1, 7, 1), Spectral(7, 9, 3), nn.GELU(), nn.Conv1d(9, 1, 1))
    times, places = tt.linspace(0, 0.9, nt), tt.linspace(-0.9, 0.9, nx)
    grid = tt.stack(tt.meshgrid(times, places, indexing="ij"), axis=-1)
    opt = optim.Adam({"net": net, "operator": operator}, lr=1e-2)
    for _ in range(2):
        field = net(grid.trace())[..., 0]
        start = (math.pi * places).sin()
        rolled = rk4(operator, start.reshape(1, 1, -1).trace(), times).squeeze(2)
        terms = {
            "pde": residual(net, grid.reshape(-1, 2)).square().mean(),
            "initial": nn.mse_loss(field[0], start),
            "ends": nn.mse_loss(field[:, [0, -1]], tt.zeros(nt, 2)),
            "operator": nn.mse_loss(rolled[0], field),
        }
        opt.step(sum(terms.values()).backward())


if __name__ == "__main__":
    main()
