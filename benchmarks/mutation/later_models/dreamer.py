"""A world model with a recurrent, categorical state, which is kept in dicts."""

import numpy as np

import typedtensor as tt
from typedtensor import nn, optim

CONFIG = {
    "rssm": {"stoch": 4, "classes": 5, "deter": 12, "hidden": 9},
    "shapes": {"image": (8, 8, 3), "position": (7,)},
    "depth": 6,
    "actions": 2,
    "horizon": 3,
}


def static_scan(fn, inputs, start):
    last, outputs = start, []
    for index in range(inputs[0].shape[0]):
        last = fn(last, *(x[index] for x in inputs))
        outputs.append(last)
    return {key: tt.stack([o[key] for o in outputs]) for key in last}


class Encoder(nn.Module):
    def __init__(self, shapes, depth):
        super().__init__()
        self.cnn_keys = [k for k, v in shapes.items() if len(v) == 3]
        self.mlp_keys = [k for k, v in shapes.items() if len(v) == 1]
        size = shapes[self.cnn_keys[0]][0]
        channels = sum(shapes[k][-1] for k in self.cnn_keys)
        layers = []
        for i in range(int(np.log2(size) - np.log2(2))):
            layers += [nn.Conv2d(channels, depth * 2**i, 4, 2, 1), nn.SiLU()]
            channels, size = depth * 2**i, size // 2
        self.cnn = nn.Sequential(*layers)
        self.mlp = nn.Linear(sum(sum(shapes[k]) for k in self.mlp_keys), 10)
        self.outdim = channels * size * size + 10

    def forward(self, obs):
        image = tt.concat([obs[k] for k in self.cnn_keys], -1)
        x = image.reshape(*((-1,) + tuple(image.shape[-3:]))).permute(0, 3, 1, 2)
        x = self.cnn(x)
        x = x.reshape(*(list(image.shape[:-3]) + [int(np.prod(x.shape[1:]))]))
        return tt.concat([x, self.mlp(tt.concat([obs[k] for k in self.mlp_keys], -1))], -1)


class RSSM(nn.Module):
    def __init__(self, embed, actions, stoch=32, classes=32, deter=200, hidden=200):
        super().__init__()
        self._stoch, self._classes, self._deter = stoch, classes, deter
        self.inp = nn.Linear(stoch * classes + actions, hidden)
        self.cell = nn.GRUCell(hidden, deter)
        self.stats = {
            "prior": nn.Linear(deter, stoch * classes),
            "post": nn.Linear(deter + embed, stoch * classes),
        }

    def initial(self, batch):
        zeros = tt.zeros(batch, self._stoch, self._classes)
        return dict(logit=zeros, stoch=zeros, deter=tt.zeros(batch, self._deter))

    def get_feat(self, state):
        return tt.concat([state["stoch"].flatten(-2), state["deter"]], -1)

    def _state(self, name, x, deter):
        logit = self.stats[name](x).reshape(*x.shape[:-1], self._stoch, self._classes)
        probs = logit.softmax(-1)
        sample = tt.eye(self._classes)[tt.categorical(logit.detach())]
        return {"logit": logit, "stoch": sample + probs - probs.detach(), "deter": deter}

    def img_step(self, prev, action):
        x = self.inp(tt.concat([prev["stoch"].flatten(1), action], -1)).silu()
        deter = self.cell(x, prev["deter"])
        return self._state("prior", deter, deter)

    def obs_step(self, prev, action, embed, is_first):
        keep = 1.0 - is_first
        prev = {k: v * keep.reshape(*keep.shape, *(1,) * (v.ndim - 1)) for k, v in prev.items()}
        prior = self.img_step(prev, action * keep[:, None])
        post = self._state("post", tt.concat([prior["deter"], embed], -1), prior["deter"])
        return {**post, "prior": prior["logit"]}

    def observe(self, embed, action, is_first):
        def swap(x):
            return x.permute(*([1, 0] + list(range(2, len(x.shape)))))

        start = self.initial(len(action))
        states = static_scan(self.obs_step, (swap(action), swap(embed), swap(is_first)), start)
        return {k: swap(v) for k, v in states.items()}


class WorldModel(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.encoder = Encoder(config["shapes"], config["depth"])
        self.dynamics = RSSM(self.encoder.outdim, config["actions"], **config["rssm"])
        rssm = config["rssm"]
        feat = rssm["stoch"] * rssm["classes"] + rssm["deter"]
        self.shapes = {**config["shapes"], "reward": ()}
        self.heads = {k: nn.Linear(feat, int(np.prod(v))) for k, v in self.shapes.items()}
        self.actor = nn.Linear(feat, config["actions"])

    def loss(self, data):
        post = self.dynamics.observe(self.encoder(data), data["action"], data["is_first"])
        feat, losses = self.dynamics.get_feat(post), {}
        for name, head in self.heads.items():
            mean = head(feat).reshape(*feat.shape[:-1], *self.shapes[name])
            losses[name] = (mean - data[name]).square().reshape(*feat.shape[:2], -1).sum(-1)
        gap = post["logit"].log_softmax(-1) - post["prior"].log_softmax(-1)
        losses["kl"] = (post["logit"].softmax(-1) * gap).sum((-2, -1))
        return sum(losses.values()).mean(), post

    def imagine(self, start, horizon):
        state, feats = {k: v.flatten(0, 1) for k, v in start.items()}, []
        for _ in range(horizon):
            feats.append(self.dynamics.get_feat(state))
            state = self.dynamics.img_step(state, self.actor(feats[-1]).tanh())
        return self.heads["reward"](tt.stack(feats))


def main(batch=6, length=11):
    model = WorldModel(CONFIG)
    opt = optim.Adam(model, lr=1e-3)
    data = {k: tt.randn(batch, length, *v) for k, v in CONFIG["shapes"].items()}
    data.update(action=tt.randn(batch, length, CONFIG["actions"]), reward=tt.randn(batch, length))
    data["is_first"] = tt.zeros(batch, length)
    loss, post = model.loss({k: v.trace() for k, v in data.items()})
    rewards = model.imagine(post, CONFIG["horizon"])
    discount = 0.99 ** tt.arange(CONFIG["horizon"]).astype(tt.f32)
    opt.step((loss - (rewards * discount[:, None, None]).mean()).backward())


if __name__ == "__main__":
    main()
