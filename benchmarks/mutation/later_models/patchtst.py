"""A forecaster of time series: decomposition, patches and reversible normalisation."""

from dataclasses import asdict, dataclass, replace

import numpy as np

import typedtensor as tt
from typedtensor import nn, optim


@dataclass
class Config:
    seq_len: int = 24
    pred_len: int = 5
    channels: int = 3
    patch_len: int = 8
    stride: int = 4
    d_model: int = 10
    kernel: int = 7
    individual: bool = False


class Windows:
    def __init__(self, data, seq_len, pred_len, **unused):
        self.data = (data - data.mean(0)) / data.std(0)
        self.seq_len, self.pred_len = seq_len, pred_len

    def __len__(self):
        return len(self.data) - self.seq_len - self.pred_len + 1

    def __getitem__(self, index):
        end = index + self.seq_len
        return self.data[index:end], self.data[end : end + self.pred_len]


class RevIN(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.weight = nn.parameter(tt.ones(channels))

    def forward(self, x, mode):
        if mode == "norm":
            axes = tuple(range(1, x.ndim - 1))
            self.mean = x.mean(axis=axes, keepdims=True).detach()
            self.std = (x.var(axis=axes, keepdims=True) + 1e-5).sqrt().detach()
            return (x - self.mean) / self.std * self.weight
        elif mode == "denorm":
            return x / self.weight * self.std + self.mean
        raise NotImplementedError(mode)


def moving_average(x, kernel):
    front = x[:, 0:1, :].tile(1, (kernel - 1) // 2, 1)
    end = x[:, -1:, :].tile(1, (kernel - 1) // 2, 1)
    x = tt.concat([front, x, end], axis=1)
    return nn.avg_pool1d(x.permute(0, 2, 1), kernel, stride=1).permute(0, 2, 1)


class Forecaster(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        self.cfg = cfg
        patches = int((cfg.seq_len - cfg.patch_len) / cfg.stride + 1) + 1
        self.revin = RevIN(cfg.channels)
        self.embed = nn.Linear(cfg.patch_len, cfg.d_model)
        self.pos = nn.parameter(tt.zeros(patches, cfg.d_model))
        self.encoder = nn.TransformerEncoderLayer(cfg.d_model, 2, 14)
        self.head = nn.Sequential(nn.Flatten(-2), nn.Linear(cfg.d_model * patches, cfg.pred_len))
        if cfg.individual:
            self.trend = [nn.Linear(cfg.seq_len, cfg.pred_len) for _ in range(cfg.channels)]
        else:
            self.trend = nn.Linear(cfg.seq_len, cfg.pred_len)

    def forward(self, x):
        cfg = self.cfg
        x = self.revin(x, "norm")
        trend = moving_average(x, cfg.kernel)
        z = (x - trend).permute(0, 2, 1).pad((0, cfg.stride), mode="replicate")
        z = self.embed(z.unfold(-1, cfg.patch_len, cfg.stride))
        u = z.reshape(z.shape[0] * z.shape[1], z.shape[2], z.shape[3])
        z = self.head(self.encoder(u + self.pos).reshape(-1, cfg.channels, *u.shape[-2:]))
        if cfg.individual:
            slow = tt.stack([f(trend[:, :, i]) for i, f in enumerate(self.trend)], axis=1)
        else:
            slow = self.trend(trend.mT)
        return self.revin((z + slow).permute(0, 2, 1), "denorm")


if __name__ == "__main__":
    series = np.random.randn(34, 3).cumsum(axis=0).astype("float32")
    for cfg in Config(), replace(Config(), individual=True):
        model = Forecaster(cfg)
        opt = optim.Adam(model)
        for past, future in tt.data.batches(Windows(series, **asdict(cfg)), size=4):
            opt.step(nn.mse_loss(model(past.trace()), future).backward())
