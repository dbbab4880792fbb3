"""A neural radiance field: rays, positional encoding, and volume rendering in chunks."""

from collections import defaultdict
from types import SimpleNamespace

import typedtensor as tt
from typedtensor import nn, optim


class Embedder:
    def __init__(self, input_dims, num_freqs, include_input=True):
        self.fns = []
        self.out_dim = 0
        if include_input:
            self.fns.append(lambda x: x)
            self.out_dim += input_dims
        for freq in [2.0**i for i in range(num_freqs)]:
            for fn in [tt.Tensor.sin, tt.Tensor.cos]:
                self.fns.append(lambda x, fn=fn, freq=freq: fn(x * freq))
                self.out_dim += input_dims

    def __call__(self, inputs):
        return tt.concat([fn(inputs) for fn in self.fns], -1)


class NeRF(nn.Module):
    def __init__(self, D=4, W=16, input_ch=3, input_ch_views=3, skips=(1,)):
        super().__init__()
        self.input_ch, self.input_ch_views, self.skips = input_ch, input_ch_views, skips
        self.pts_linears = [nn.Linear(input_ch, W)] + [
            nn.Linear(W, W) if i not in skips else nn.Linear(W + input_ch, W) for i in range(D - 1)
        ]
        self.views_linear = nn.Linear(input_ch_views + W, W // 2)
        self.feature_linear = nn.Linear(W, W)
        self.alpha_linear = nn.Linear(W, 1)
        self.rgb_linear = nn.Linear(W // 2, 3)

    def forward(self, x):
        input_pts, input_views = x.split([self.input_ch, self.input_ch_views], axis=-1)
        h = input_pts
        for i, layer in enumerate(self.pts_linears):
            h = layer(h).relu()
            if i in self.skips:
                h = tt.concat([input_pts, h], -1)
        alpha = self.alpha_linear(h)
        h = self.views_linear(tt.concat([self.feature_linear(h), input_views], -1)).relu()
        return tt.concat([self.rgb_linear(h), alpha], -1)


def get_rays(H, W, focal, c2w):
    i, j = tt.meshgrid(tt.linspace(0, W - 1, W), tt.linspace(0, H - 1, H), indexing="xy")
    dirs = tt.stack([(i - W * 0.5) / focal, -(j - H * 0.5) / focal, -tt.ones_like(i)], -1)
    rays_d = dirs @ c2w[:3, :3].T
    return c2w[:3, -1].broadcast_to(*rays_d.shape), rays_d


def run_network(pts, viewdirs, model, embed, embed_dirs):
    flat = pts.reshape(-1, pts.shape[-1])
    dirs = viewdirs[:, None].broadcast_to(*pts.shape).reshape(-1, 3)
    outputs = model(tt.concat([embed(flat), embed_dirs(dirs)], -1))
    return outputs.reshape(*list(pts.shape[:-1]) + [outputs.shape[-1]])


def raw2outputs(raw, z_vals, rays_d, white_background):
    dists = z_vals[..., 1:] - z_vals[..., :-1]
    dists = tt.concat([dists, tt.full_like(dists[..., :1], 1e10)], -1)
    dists = dists * rays_d[..., None, :].norm(axis=-1)
    rgb = raw[..., :3].sigmoid()
    alpha = 1.0 - (-raw[..., 3].relu() * dists).exp()
    clear = tt.concat([tt.ones(alpha.shape[0], 1), 1.0 - alpha + 1e-10], -1)
    weights = alpha * clear.cumprod(-1)[:, :-1]
    rgb_map = (weights[..., None] * rgb).sum(-2)
    if white_background:
        rgb_map = rgb_map + (1.0 - weights.sum(-1)[..., None])
    return {"rgb": rgb_map, "depth": (weights * z_vals).sum(-1)}


def render_rays(rays, query, n_samples, near=2.0, far=6.0, white_background=False):
    rays_o, rays_d = rays[:, 0:3], rays[:, 3:6]
    t_vals = tt.linspace(0.0, 1.0, n_samples)
    z_vals = (near * (1.0 - t_vals) + far * t_vals).broadcast_to(rays.shape[0], n_samples)
    mids = 0.5 * (z_vals[..., 1:] + z_vals[..., :-1])
    upper = tt.concat([mids, z_vals[..., -1:]], -1)
    lower = tt.concat([z_vals[..., :1], mids], -1)
    z_vals = lower + (upper - lower) * tt.rand(*z_vals.shape)
    pts = rays_o[..., None, :] + rays_d[..., None, :] * z_vals[..., :, None]
    raw = query(pts, rays_d / rays_d.norm(axis=-1, keepdims=True))
    return raw2outputs(raw, z_vals, rays_d, white_background)


def render(rays_o, rays_d, chunk, **kwargs):
    shape = rays_d.shape
    rays = tt.concat([rays_o.reshape(-1, 3), rays_d.reshape(-1, 3)], -1)
    pieces = defaultdict(list)
    for i in range(0, rays.shape[0], chunk):
        for key, value in render_rays(rays[i : i + chunk], **kwargs).items():
            pieces[key].append(value)
    joined = {key: tt.concat(values, 0) for key, values in pieces.items()}
    return {key: v.reshape(*shape[:-1], *v.shape[1:]) for key, v in joined.items()}


if __name__ == "__main__":
    args = SimpleNamespace(multires=3, multires_views=2, n_samples=9, chunk=20, H=5, W=7)
    embed, embed_dirs = Embedder(3, args.multires), Embedder(3, args.multires_views)
    model = NeRF(input_ch=embed.out_dim, input_ch_views=embed_dirs.out_dim)
    opt = optim.Adam(model, lr=5e-4)
    rays_o, rays_d = get_rays(args.H, args.W, 4.0, tt.eye(4))
    out = render(
        rays_o.trace(),
        rays_d,
        args.chunk,
        query=lambda pts, dirs: run_network(pts, dirs, model, embed, embed_dirs),
        n_samples=args.n_samples,
        white_background=True,
    )
    opt.step(nn.mse_loss(out["rgb"], tt.rand(args.H, args.W, 3)).backward())
