"""Self-distillation on several crops of each image, with a trainer that calls hooks."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections import defaultdict, deque

import typedtensor as tt
from typedtensor import nn, optim


class Task(nn.Module, ABC):
    def save_hyperparameters(self, **values):
        self.hparams = type("Values", (), values)

    def log(self, name, value):
        self.trainer.history[name].append(float(value))

    @abstractmethod
    def training_step(self, batch, index): ...

    def on_batch_end(self):
        pass


class Trainer:
    def __init__(self, max_epochs=1, callbacks=None):
        self.max_epochs, self.callbacks = max_epochs, callbacks or []
        self.history = defaultdict(lambda: deque(maxlen=20))

    def fit(self, task, loader):
        task.trainer = self
        opt = task.configure_optimizer()
        for _, (index, batch) in itertools.product(range(self.max_epochs), enumerate(loader)):
            out = task.training_step(batch, index)
            opt.step((out["loss"] if isinstance(out, dict) else out).backward())
            task.on_batch_end()
            for callback in self.callbacks:
                callback(task, batch)


class MultiCrop(nn.Module):
    def __init__(self, width, hidden, out_dim, layers=3):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, width, 3, 2), nn.GELU(), nn.AdaptiveAvgPool2d((1, 1)), nn.Flatten()
        )
        mlp = [nn.Linear(width, hidden)]
        for _ in range(layers - 2):
            mlp.extend((nn.GELU(), nn.Linear(hidden, hidden)))
        self.mlp, self.last = nn.Sequential(*mlp), nn.Linear(hidden, out_dim, bias=False)

    def forward(self, crops):
        if not isinstance(crops, list):
            crops = [crops]
        groups = itertools.groupby(crops, key=lambda crop: crop.shape[-1])
        features = tt.concat([self.backbone(tt.concat(list(group))) for _, group in groups])
        return self.last(nn.normalize(self.mlp(features), axis=-1))


class Dino(Task):
    def __init__(self, out_dim=13, crops=5, queue=18):
        super().__init__()
        self.save_hyperparameters(out_dim=out_dim, crops=crops, temperature=0.1)
        self.student = MultiCrop(7, 10, out_dim)
        self.teacher = copy.deepcopy(self.student).freeze()
        self.center = nn.buffer(tt.zeros(1, out_dim))
        self.queue, self.pointer = nn.buffer(tt.randn(out_dim, queue)), 0

    def configure_optimizer(self):
        return optim.AdamW(self.student, lr=1e-3)

    def enqueue(self, keys):
        count = keys.shape[0]
        self.queue[:, self.pointer : self.pointer + count] = keys.T
        self.pointer = (self.pointer + count) % self.queue.shape[1]

    def training_step(self, batch, index):
        crops, _ = batch
        teacher = self.teacher(crops[:2]).detach()
        student = self.student([crop.trace() for crop in crops]) / self.hparams.temperature
        targets = (teacher - self.center).softmax(axis=-1).chunk(2)
        total, terms = 0, 0
        for iq, q in enumerate(targets):
            for iv, v in enumerate(student.chunk(self.hparams.crops)):
                if iv == iq:
                    continue
                total += (-q * v.log_softmax(axis=-1)).sum(axis=-1).mean()
                terms += 1
        first = student[: len(targets[0])]
        positive = tt.einsum("nc,nc->n", first, targets[1]).unsqueeze(-1)
        logits = tt.concat([positive, tt.einsum("nc,ck->nk", first, self.queue.clone())], axis=1)
        contrast = nn.cross_entropy(logits, tt.zeros(logits.shape[0], dtype=tt.i64))
        self.center.assign(0.9 * self.center + 0.1 * teacher.mean(axis=0, keepdims=True))
        self.enqueue(targets[1])
        self.log("contrast", contrast.detach())
        return {"loss": total / terms + contrast}

    def on_batch_end(self):
        for ours, theirs in zip(self.student.parameters(), self.teacher.parameters()):
            theirs.assign(0.99 * theirs + 0.01 * ours.detach())


def neighbours(task, batch, k=3, classes=4):
    crops, labels = batch
    features = nn.normalize(task.teacher.backbone(crops[0]), axis=1)
    weights, nearest = (features @ features.T).topk(k)
    votes = tt.eye(classes)[labels.reshape(1, -1).tile(len(features), 1).gather(nearest, axis=1)]
    predicted = (votes * weights.reshape(len(features), -1, 1)).sum(1).argmax(1)
    task.log("accuracy", (predicted == labels).astype(tt.f32).mean())


if __name__ == "__main__":
    sizes = [16] * 2 + [9] * 3
    data = [([tt.rand(6, 3, n, n) for n in sizes], tt.randint(6, high=4)) for _ in range(4)]
    Trainer(max_epochs=2, callbacks=[neighbours]).fit(Dino(), data)
