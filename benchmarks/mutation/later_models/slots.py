"""Slot attention with a broadcast decoder, trained by a class in the manner of Lightning."""

import numpy as np

import typedtensor as tt
from typedtensor import nn, optim


class AttrDict(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


def build_grid(resolution):
    ranges = [np.linspace(0.0, 1.0, num=res) for res in resolution]
    grid = np.stack(np.meshgrid(*ranges, sparse=False, indexing="ij"), axis=-1)
    grid = np.expand_dims(np.reshape(grid, [resolution[0], resolution[1], -1]), axis=0)
    return tt.tensor(np.concatenate([grid, 1.0 - grid], axis=-1).astype(np.float32))


class SoftPosition(nn.Module):
    def __init__(self, hidden, resolution):
        super().__init__()
        self.embedding = nn.Linear(4, hidden)
        self.grid = nn.buffer(build_grid(resolution))

    def forward(self, x):
        return x + self.embedding(self.grid.tape_like(x))


class SlotAttention(nn.Module):
    def __init__(self, num_slots, dim, slot_dim, iters=2):
        super().__init__()
        self.num_slots, self.iters = num_slots, iters
        self.mu = nn.parameter(tt.randn(1, 1, slot_dim))
        self.to_q = nn.Linear(slot_dim, slot_dim)
        self.to_kv = nn.Linear(dim, slot_dim * 2)
        self.gru = nn.GRUCell(slot_dim, slot_dim)

    def forward(self, inputs, num_slots=None):
        b, d = len(inputs), self.mu.shape[-1]
        n_s = num_slots if num_slots is not None else self.num_slots
        slots = self.mu + tt.randn(b, n_s, d).tape_like(inputs)
        k, v = self.to_kv(inputs).chunk(2, axis=-1)
        for _ in range(self.iters):
            attn = tt.einsum("bid,bjd->bij", self.to_q(slots), k).softmax(axis=1)
            attn = attn / attn.sum(axis=-1, keepdims=True)
            updates = tt.einsum("bjd,bij->bid", v, attn)
            slots = self.gru(updates.reshape(-1, d), slots.reshape(-1, d)).reshape(b, -1, d)
        return slots


class Autoencoder(nn.Module):
    def __init__(self, hp):
        super().__init__()
        self.hp = hp
        self.start = tuple(side // 2 for side in hp.resolution)
        self.encoder = nn.Conv2d(3, hp.hidden, 5, padding="same")
        self.encoder_pos = SoftPosition(hp.hidden, hp.resolution)
        self.attention = SlotAttention(hp.slots, hp.hidden, hp.slot_dim)
        self.decoder_pos = SoftPosition(hp.slot_dim, self.start)
        self.decoder = nn.ConvTranspose2d(hp.slot_dim, 4, 5, stride=2, padding=2, output_padding=1)

    def forward(self, image):
        x = self.encoder_pos(self.encoder(image).permute(0, 2, 3, 1)).flatten(1, 2)
        slots = self.attention(x).reshape(-1, self.hp.slot_dim)[:, None, None, :]
        x = self.decoder_pos(slots.tile(1, *self.start, 1)).permute(0, 3, 1, 2)
        colours, masks = self.decoder(x).unflatten(0, (len(image), -1)).split([3, 1], axis=2)
        return (colours * masks.softmax(axis=1)).sum(axis=1)

    def training_step(self, batch, batch_idx):
        return {"loss": nn.mse_loss(self(batch["image"].trace()), batch["image"])}


class Trainer:
    def __init__(self, max_epochs):
        self.max_epochs, self.history = max_epochs, []

    def fit(self, module, loader):
        opt = optim.Adam(module)
        for _ in range(self.max_epochs):
            for index, batch in enumerate(loader()):
                if (loss := module.training_step(batch, index).get("loss")) is not None:
                    opt.step(loss.backward())
                    self.history.append(loss.item())


if __name__ == "__main__":
    hp = AttrDict(resolution=(6, 10), hidden=7, slots=5, slot_dim=9)

    def loader():
        for _ in range(2):
            yield {"image": tt.rand(2, 3, *hp.resolution)}

    Trainer(1).fit(Autoencoder(hp), loader)
