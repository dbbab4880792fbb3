"""A masked autoencoder: a vision transformer that sees a quarter of the patches."""

import numpy as np

import typedtensor as tt
from typedtensor import nn


def sincos_1d(dim, positions):
    omega = np.arange(dim // 2, dtype=np.float32) / (dim / 2.0)
    out = np.einsum("m,d->md", positions.reshape(-1), 1.0 / 10000**omega)
    return np.concatenate([np.sin(out), np.cos(out)], axis=1)


def sincos_2d(dim, grid_size, cls_token=False):
    steps = np.arange(grid_size, dtype=np.float32)
    grid = np.stack(np.meshgrid(steps, steps), axis=0)
    table = np.concatenate([sincos_1d(dim // 2, grid[0]), sincos_1d(dim // 2, grid[1])], axis=1)
    if cls_token:
        table = np.concatenate([np.zeros([1, dim]), table], axis=0)
    return tt.tensor(table).astype(tt.f32).unsqueeze(0)


class Attention(nn.Module):
    def __init__(self, dim, num_heads):
        super().__init__()
        self.num_heads = num_heads
        self.scale = (dim // num_heads) ** -0.5
        self.qkv = nn.Linear(dim, dim * 3)
        self.proj = nn.Linear(dim, dim)

    def forward(self, x):
        B, N, C = x.shape
        qkv = self.qkv(x).reshape(B, N, 3, self.num_heads, C // self.num_heads)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        attn = ((q @ k.swapaxes(-2, -1)) * self.scale).softmax(axis=-1)
        return self.proj((attn @ v).swapaxes(1, 2).reshape(B, N, C))


class Block(nn.Module):
    def __init__(self, dim, num_heads, mlp_ratio=4.0, norm_layer=nn.LayerNorm):
        super().__init__()
        self.norm1, self.norm2 = norm_layer(dim), norm_layer(dim)
        self.attn = Attention(dim, num_heads)
        hidden = int(dim * mlp_ratio)
        self.mlp = nn.Sequential(nn.Linear(dim, hidden), nn.GELU(), nn.Linear(hidden, dim))

    def forward(self, x):
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class MaskedAutoencoder(nn.Module):
    def __init__(self, img_size=20, patch_size=4, in_chans=3, embed_dim=28, decoder_dim=16):
        super().__init__()
        self.patch_size = patch_size
        self.patch_embed = nn.Conv2d(in_chans, embed_dim, patch_size, stride=patch_size)
        grid = img_size // patch_size
        self.cls_token = nn.parameter(tt.zeros(1, 1, embed_dim))
        self.pos_embed = nn.buffer(sincos_2d(embed_dim, grid, cls_token=True))
        self.blocks = nn.Sequential(*[Block(embed_dim, 4) for _ in range(2)])
        self.decoder_embed = nn.Linear(embed_dim, decoder_dim)
        self.mask_token = nn.parameter(tt.zeros(1, 1, decoder_dim))
        self.decoder_pos_embed = nn.parameter(tt.zeros(1, grid**2 + 1, decoder_dim))
        self.decoder_blocks = [Block(decoder_dim, 2, mlp_ratio=2.5)]
        self.decoder_pred = nn.Linear(decoder_dim, patch_size**2 * in_chans)

    def patchify(self, imgs):
        p = self.patch_size
        h = w = imgs.shape[2] // p
        x = tt.einsum("nchpwq->nhwpqc", imgs.reshape(imgs.shape[0], 3, h, p, w, p))
        return x.reshape(imgs.shape[0], h * w, p**2 * 3)

    def unpatchify(self, x):
        p = self.patch_size
        h = w = int(x.shape[1] ** 0.5)
        x = tt.einsum("nhwpqc->nchpwq", x.reshape(x.shape[0], h, w, p, p, 3))
        return x.reshape(x.shape[0], 3, h * p, w * p)

    def random_masking(self, x, mask_ratio):
        N, L, D = x.shape
        len_keep = int(L * (1 - mask_ratio))
        ids_shuffle = tt.rand(N, L).argsort(axis=1)
        ids_restore = ids_shuffle.argsort(axis=1)
        kept = x.gather(ids_shuffle[:, :len_keep].unsqueeze(-1).tile(1, 1, D), axis=1)
        mask = tt.ones(N, L)
        mask[:, :len_keep] = 0
        return kept, mask.gather(ids_restore, axis=1), ids_restore

    def forward_encoder(self, x, mask_ratio):
        x = self.patch_embed(x).flatten(2).swapaxes(1, 2) + self.pos_embed[:, 1:, :]
        x, mask, ids_restore = self.random_masking(x, mask_ratio)
        cls_token = self.cls_token + self.pos_embed[:, :1, :]
        x = tt.concat((cls_token.tile(x.shape[0], 1, 1), x), axis=1)
        return self.blocks(x), mask, ids_restore

    def forward_decoder(self, x, ids_restore):
        x = self.decoder_embed(x)
        mask_tokens = self.mask_token.tile(x.shape[0], ids_restore.shape[1] + 1 - x.shape[1], 1)
        x_ = tt.concat([x[:, 1:, :], mask_tokens], axis=1)
        x_ = x_.gather(ids_restore.unsqueeze(-1).tile(1, 1, x.shape[2]), axis=1)
        x = tt.concat([x[:, :1, :], x_], axis=1) + self.decoder_pos_embed
        for blk in self.decoder_blocks:
            x = blk(x)
        return self.decoder_pred(x)[:, 1:, :]

    def forward(self, imgs, mask_ratio=0.75):
        latent, mask, ids_restore = self.forward_encoder(imgs, mask_ratio)
        pred = self.forward_decoder(latent, ids_restore)
        target = self.patchify(imgs)
        mean, var = target.mean(axis=-1, keepdims=True), target.var(axis=-1, keepdims=True)
        loss = ((pred - (target - mean) / (var + 1e-6) ** 0.5) ** 2).mean(axis=-1)
        return (loss * mask).sum() / mask.sum(), pred, mask


if __name__ == "__main__":
    model = MaskedAutoencoder()
    imgs = tt.randn(2, 3, 20, 20)
    loss, pred, mask = model(imgs.trace())
    loss.backward()
    hidden = model.unpatchify(mask.unsqueeze(-1).tile(1, 1, model.patch_size**2 * 3))
    pasted = imgs * (1 - hidden) + model.unpatchify(pred.detach()) * hidden
