"""Two towers and a contrastive loss, configured as in transformers."""

import json
import math

import typedtensor as tt
from typedtensor import nn


class BaseConfig:
    model_type = ""

    def __init__(self, **kwargs):
        self.eps = kwargs.pop("eps", 1e-5)
        for key, value in kwargs.items():
            setattr(self, key, value)

    @classmethod
    def from_dict(cls, values, **overrides):
        return cls(**{**values, **overrides})


class TowerConfig(BaseConfig):
    def __init__(self, width=12, heads=3, layers=1, ff=None, **kwargs):
        super().__init__(**kwargs)
        self.width, self.heads, self.layers = width, heads, layers
        self.ff = ff or 2 * width


class Tower(nn.Module):
    def __init__(self, config, length, causal):
        super().__init__()
        self.causal = causal
        self.position = nn.parameter(config.width**-0.5 * tt.randn(length, config.width))
        self.layers = [
            nn.TransformerEncoderLayer(config.width, config.heads, dim_feedforward=config.ff)
            for _ in range(config.layers)
        ]
        self.norm = nn.LayerNorm(config.width, eps=config.eps)

    def forward(self, x):
        x = x + self.position
        for layer in self.layers:
            x = layer(x, causal=self.causal)
        return self.norm(x)


class Clip(nn.Module):
    def __init__(self, vision, text, embed_dim):
        super().__init__()
        self.conv = nn.Conv2d(3, vision.width, vision.patch, stride=vision.patch, bias=False)
        self.cls = nn.parameter(tt.randn(vision.width))
        self.visual = Tower(vision, (vision.image // vision.patch) ** 2 + 1, causal=False)
        self.tokens = nn.Embedding(text.vocab, text.width)
        self.textual = Tower(text, getattr(text, "context", 7), causal=True)
        self.image_projection = nn.parameter(tt.randn(vision.width, embed_dim))
        self.text_projection = nn.parameter(tt.randn(text.width, embed_dim))
        self.logit_scale = nn.parameter(tt.ones() * math.log(1 / 0.07))

    def encode_image(self, image):
        x = self.conv(image)
        x = x.reshape(x.shape[0], x.shape[1], -1).permute(0, 2, 1)
        x = tt.concat([self.cls + tt.zeros(x.shape[0], 1, x.shape[-1]).tape_like(x), x], axis=1)
        return self.visual(x)[:, 0, :] @ self.image_projection

    def encode_text(self, text):
        x = self.textual(self.tokens(text))
        return x[tt.arange(x.shape[0]), text.argmax(axis=-1)] @ self.text_projection

    def forward(self, image, text):
        features = self.encode_image(image), self.encode_text(text)
        image, text = map(lambda f: f / f.norm(axis=1, keepdims=True), features)
        return self.logit_scale.exp() * image @ text.T


def zero_shot(model, images, prompts):
    weights = [nn.normalize(model.encode_text(p), axis=-1).mean(axis=0) for p in prompts]
    return (model.encode_image(images) @ tt.stack(weights, axis=1)).argmax(axis=1)


if __name__ == "__main__":
    settings = json.loads('{"width": 10, "heads": 2, "vocab": 31}')
    text = TowerConfig.from_dict(settings, layers=2)
    model = Clip(TowerConfig(image=12, patch=4), text, embed_dim=9)
    images, captions = tt.randn(5, 3, 12, 12), tt.randint(5, 7, high=31)
    logits, labels = model(images.trace(), captions.trace()), tt.arange(5)
    (nn.cross_entropy(logits, labels) + nn.cross_entropy(logits.T, labels)).backward()
    zero_shot(model, images, [tt.randint(2, 7, high=31) for _ in range(6)])
