"""DenseNet-BC, with a class activation map."""

import math
from collections import OrderedDict

import typedtensor as tt
from typedtensor import nn


class DenseLayer(nn.Module):
    def __init__(self, num_input_features: int, growth_rate: int, bn_size: int) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(num_input_features)
        self.conv1 = nn.Conv2d(num_input_features, bn_size * growth_rate, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(bn_size * growth_rate)
        self.conv2 = nn.Conv2d(bn_size * growth_rate, growth_rate, 3, padding=1, bias=False)

    def forward(self, inputs):
        previous = [inputs] if isinstance(inputs, tt.Tensor) else inputs
        bottleneck = self.conv1(self.norm1(tt.concat(previous, 1)).relu())
        return self.conv2(self.norm2(bottleneck).relu())


class DenseBlock(nn.Module):
    def __init__(self, num_layers: int, num_input_features: int, bn_size: int, growth_rate: int):
        super().__init__()
        self.layers = {}
        for i in range(num_layers):
            layer = DenseLayer(num_input_features + i * growth_rate, growth_rate, bn_size)
            self.layers[f"denselayer{i + 1}"] = layer

    def forward(self, init_features):
        features = [init_features]
        for _name, layer in self.layers.items():
            features.append(layer(features))
        return tt.concat(features, 1)


def transition(num_input_features: int, num_output_features: int) -> nn.Sequential:
    return nn.Sequential(
        nn.BatchNorm2d(num_input_features),
        nn.ReLU(),
        nn.Conv2d(num_input_features, num_output_features, kernel_size=1, bias=False),
        nn.AvgPool2d(kernel_size=2, stride=2),
    )


class DenseNet(nn.Module):
    def __init__(
        self,
        growth_rate: int = 4,
        block_config: tuple[int, ...] = (2, 3, 2),
        num_init_features: int = 6,
        bn_size: int = 2,
        reduction: float = 0.5,
        num_classes: int = 10,
    ) -> None:
        super().__init__()
        self.features = OrderedDict(
            [
                ("conv0", nn.Conv2d(3, num_init_features, 7, stride=2, padding=3, bias=False)),
                ("norm0", nn.BatchNorm2d(num_init_features)),
                ("relu0", nn.ReLU()),
                ("pool0", nn.MaxPool2d(kernel_size=3, stride=2, padding=1)),
            ]
        )
        num_features = num_init_features
        for i, num_layers in enumerate(block_config):
            block = DenseBlock(num_layers, num_features, bn_size, growth_rate)
            self.features["denseblock%d" % (i + 1)] = block
            num_features = num_features + num_layers * growth_rate
            if i != len(block_config) - 1:
                reduced = math.floor(num_features * reduction)
                self.features["transition%d" % (i + 1)] = transition(num_features, reduced)
                num_features = reduced
        self.features["norm5"] = nn.BatchNorm2d(num_features)
        self.classifier = nn.Linear(num_features, num_classes)

    def extract(self, x):
        for layer in self.features.values():
            x = layer(x)
        return x.relu()

    def forward(self, x):
        out = nn.adaptive_avg_pool2d(self.extract(x), (1, 1))
        return self.classifier(out.flatten(1))


def activation_map(model, images, classes):
    features = model.extract(images)
    weights = model.classifier.weight.detach()[classes]
    cam = tt.einsum("bchw,bc->bhw", features, weights).unsqueeze(1)
    cam = nn.interpolate(cam, size=images.shape[-2:], mode="bilinear")
    peak = cam.flatten(1).max(axis=1).reshape(-1, 1, 1, 1)
    return images * cam / peak


if __name__ == "__main__":
    model = DenseNet()
    images, labels = tt.randn(5, 3, 32, 48), tt.randint(5, high=10)
    nn.cross_entropy(model(images.trace()), labels).backward()
    overlay = activation_map(model, images, model(images).argmax(axis=1))
