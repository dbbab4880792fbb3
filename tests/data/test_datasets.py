import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import textwrap
import time
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.data import batches

Pair = namedtuple("Pair", "x y")
GLOBAL = np.random.default_rng(0)
WORKERS = pytest.mark.parametrize("workers", [0, 2])


@dataclass(frozen=True)
class Record:
    x: object
    name: str


class Samples:
    def __init__(self, make, count=6):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        assert type(index) is int and 0 <= index < self.count
        return self.make(index)


class Noisy(Samples):
    """It draws from every kind of stream."""

    def __init__(self, count=12):
        self.count, self.transforms = count, [np.random.default_rng(0), random.Random(0)]

    def __getitem__(self, index):
        own = [stream.random() for stream in self.transforms]
        shared = [random.random(), np.random.random(), tt.rand(1).item(), GLOBAL.random()]
        return np.float32([*own, *shared]), index


@pytest.fixture(autouse=True)
def forked_and_none_left():
    """Most datasets here are lambdas, which only a fork can hand to a worker."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    others = set(multiprocessing.active_children())
    yield
    multiprocessing.set_start_method(before, force=True)
    assert set(multiprocessing.active_children()) <= others


def listed(loader):
    return [[part.tolist() for part in batch] for batch in loader]


@WORKERS
def test_a_batch_has_the_structure_of_its_samples(workers):
    def sample(i):
        return {
            "pair": Pair(np.full((2, 3), i, np.uint16).T, i / 2),
            "ids": [i, i + 1],
            "views": [tt.full(2, value=float(i), dtype=tt.bf16), np.float64(i)],
            "record": Record(i > 0, f"n{i}"),
            "words": ["a"] * i,
            "nothing": None,
        }

    first, last = batches(Samples(sample, 3), size=2, workers=workers)
    assert first["pair"].x.tolist() == [[[0, 0]] * 3, [[1, 1]] * 3]
    assert (first["pair"].x.dtype, first["pair"].y.dtype) == (tt.i32, tt.f32)
    assert (first["ids"].dtype, first["ids"].tolist()) == (tt.i64, [[0, 1], [1, 2]])
    assert [(x.dtype, x.shape) for x in first["views"]] == [(tt.bf16, (2, 2)), (tt.f64, (2,))]
    assert (first["record"].x.tolist(), first["record"].name) == ([False, True], ["n0", "n1"])
    assert first["words"] == [[], ["a"]] and first["nothing"] == [None, None]
    assert last["ids"].tolist() == [[2, 3]]
    last["ids"].mut_data()[...] = 0
    assert last["ids"].tolist() == [[0, 0]]


def test_lists_of_samples_and_several_sources():
    [(x, y)] = batches([(np.ones(3, "f4"), 1), (np.zeros(3, "f4"), 0)], size=2)
    assert (x.shape, y.tolist()) == ((2, 3), [1, 0])
    [(names, y)] = batches(["a", "b"], tt.arange(2), size=2)
    assert (names, y.tolist()) == (["a", "b"], [0, 1])
    [whole] = batches([(1, 2), (3, 4)], size=2)
    assert whole.tolist() == [[1, 2], [3, 4]]


@WORKERS
def test_collate_gets_the_samples_and_its_arrays_become_tensors(workers):
    def collate(samples):
        return *tt.data.pad_sequences(samples), {"n": np.array(len(samples))}, "text"

    [(ids, lengths, more, text)] = batches([[7, 8], [9]], size=2, collate=collate, workers=workers)
    assert (ids.tolist(), lengths.tolist(), text) == ([[7, 8], [9, 0]], [2, 1], "text")
    assert isinstance(more["n"], tt.Tensor) and more["n"].item() == 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_draws_are_new_in_each_batch_and_pass_and_alike_for_any_number_of_workers(shuffle):
    def run(workers):
        tt.seed(0), random.seed(0)
        loader = batches(Noisy(), size=2, shuffle=shuffle, workers=workers)
        return listed(loader) + listed(loader), tt.rand(1).item(), random.random()

    alone = run(0)
    assert run(1) == alone == run(3)
    draws = [n for x, _ in alone[0] for row in x for n in row]
    assert len(set(draws)) == len(draws) == 2 * 12 * 6
    assert alone[2] == random.Random(0).random()


def test_a_dataset_is_shuffled_as_a_tensor_is():
    def orders(source):
        tt.seed(0)
        loader = batches(source, size=4, shuffle=True)
        return [x.tolist() for _ in range(2) for x in loader]

    assert orders(Samples(int)) == orders(tt.arange(6))


@WORKERS
def test_each_pass_sees_the_dataset_as_it_is_then(workers):
    dataset = Samples(int, 2)
    loader = batches(dataset, size=4, workers=workers)
    assert [x.tolist() for x in loader] == [[0, 1]]
    dataset.make, dataset.count = lambda i: -i, 5
    assert len(loader) == 2 and [x.tolist() for x in loader] == [[0, -1, -2, -3], [-4]]


def test_workers_read_ahead_but_not_without_end(tmp_path):
    def sample(i):
        (tmp_path / str(i)).touch()
        return np.zeros(5_000_000, np.float32)

    passing = iter(batches(Samples(sample, 50), size=1, workers=1))
    next(passing)
    deadline = time.monotonic() + 30
    while not (tmp_path / "3").exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    time.sleep(0.2)
    assert not (tmp_path / "4").exists()


class Fussy(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


@WORKERS
@pytest.mark.parametrize("error", [ValueError("bad"), KeyError("bad"), FileNotFoundError(2, "bad")])
def test_an_exception_keeps_its_class_and_gains_the_index(workers, error):
    def decode(i):
        if i == 5:
            raise type(error)(*error.args)
        return i

    seen = []
    with pytest.raises(type(error), match=r"(?s)bad.*sample 5 of Samples") as raised:
        seen.extend(x.tolist() for x in batches(Samples(decode), size=2, workers=workers))
    assert seen == [[0, 1], [2, 3]]
    assert not workers or raised.match("in decode")


def test_an_exception_that_cannot_be_rebuilt_still_arrives():
    def fail(i):
        raise Fussy("no", "good")

    with pytest.raises(tt.WorkerError, match=r"(?s)in fail.*Fussy: no good.*sample 0"):
        list(batches(Samples(fail), size=2, workers=1))


@pytest.mark.parametrize(
    ("die", "words"),
    [(lambda: os._exit(3), "code 3"), (lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9")],
)
def test_a_dead_worker_is_an_error(die, words):
    with pytest.raises(tt.WorkerError, match=f"died.*{words}.*samples 2, 3"):
        list(batches(Samples(lambda i: die() if i == 3 else i), size=2, workers=2))


def test_workers_end_with_their_loop():
    loader = batches(Samples(lambda i: time.sleep(60) if i else i), size=1, workers=2)
    before = len(multiprocessing.active_children())
    for _ in loader:
        assert len(multiprocessing.active_children()) == before + 2
        break
    assert len(multiprocessing.active_children()) == before


def test_spawned_workers_give_the_same_and_end_with_a_killed_parent(tmp_path):
    source = """
    import multiprocessing, os, random, time
    import typedtensor as tt

    class Slow:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            time.sleep(600 * index)
            return random.random()

    if __name__ == "__main__":
        passes = []
        for method, workers in [("fork", 0), ("spawn", 1), ("fork", 2)]:
            multiprocessing.set_start_method(method, force=True)
            tt.seed(0)
            passes.append(iter(tt.data.batches(Slow(), size=1, workers=workers)))
            print(next(passes[-1]).item(), flush=True)
        os.kill(os.getpid(), 9)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(source))
    # The output ends only when every process that shares it has.
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, timeout=90)
    first, *others = done.stdout.split()
    assert others == [first, first], done.stderr


def test_what_cannot_be_handed_to_a_spawned_worker_is_explained():
    multiprocessing.set_start_method("spawn", force=True)
    with pytest.raises(tt.ConfigError, match="top level of a module"):
        list(batches(Samples(lambda i: i), size=2, workers=1))


@WORKERS
@pytest.mark.parametrize(
    ("odd", "error", "words"),
    [
        ({"x": np.zeros(3)}, tt.ShapeError, r"\[2\]\['x'\]` is \[2\] but .*\[3\]\['x'\]` is \[3\]"),
        ({"x": np.zeros(2, "f4")}, tt.DTypeError, "is float64 but .* is float32"),
        ({"x": None}, tt.ShapeError, "is numbers but .* is None"),
        ({"x": np.zeros(2), "y": 1}, tt.ShapeError, "record of 'x' but .* record of 'x', 'y'"),
    ],
)
def test_unlike_samples_are_both_named(workers, odd, error, words):
    dataset = Samples(lambda i: odd if i == 3 else {"x": np.zeros(2)})
    with pytest.raises(error, match=f"samples 2 and 3.*{words}"):
        list(batches(dataset, size=2, workers=workers))


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (iter([1]), {}, "stream of samples"),
        ({"train": [1]}, {}, "one of its entries"),
        ("data.csv", {}, "open the data"),
        (Samples(int), {"workers": -1}, "0 or more"),
        (Samples(int), {"collate": "pad"}, "function"),
    ],
)
def test_what_is_no_dataset_is_refused(source, options, words):
    with pytest.raises(tt.ConfigError, match=words):
        batches(source, size=2, **options)


@pytest.mark.parametrize("own_rng", [False, True])
@pytest.mark.parametrize("stop", [1, 3, 5])
def test_a_run_stopped_within_a_pass_resumes_bit_for_bit(tmp_path, own_rng, stop):
    path = tmp_path / "run.safetensors"

    def train(seed, workers, stop=None, resume=False):
        tt.seed(seed)
        model = nn.Sequential(nn.Linear(6, 12), nn.Dropout(0.3))
        opt, start = optim.Adam(model, lr=0.1), 0
        rng = np.random.default_rng(seed) if own_rng else None
        loader = batches(Noisy(), size=4, shuffle=True, workers=workers, rng=rng)
        if resume:
            extra = tt.load(path, model, opt).extra
            loader.load_state_dict(extra["data"])
            start = extra["epoch"]
        for epoch in range(start, 3):
            for x, y in loader:
                opt.step(nn.cross_entropy(model(x.trace()), y).backward())
                if opt.steps == stop:
                    return tt.save(path, model, opt, {"epoch": epoch, "data": loader.state_dict()})
        return opt.steps, model[0].weight.tolist()

    train(0, 2, stop)
    assert train(1, 1, resume=True) == train(0, 0)


def test_a_state_between_passes_starts_a_new_one_and_another_loaders_is_refused():
    loader = batches(tt.arange(6), size=2, shuffle=True, rng=np.random.default_rng(0))
    list(loader)
    twin = batches(tt.arange(6), size=2, shuffle=True, rng=np.random.default_rng(5))
    twin.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert [x.tolist() for x in twin] == [x.tolist() for x in loader]
    next(iter(loader))
    other = batches(tt.arange(6), size=3, shuffle=True, rng=np.random.default_rng(0))
    with pytest.raises(tt.CheckpointError, match="`size` is 3 here but 2"):
        other.load_state_dict(loader.state_dict())
    with pytest.raises(tt.CheckpointError, match="not the `state_dict"):
        other.load_state_dict({"epoch": 1})
    assert len(list(other)) == 2


def test_pytorch_datasets_work_unchanged():
    torch = pytest.importorskip("torch")
    data = torch.utils.data
    whole = data.TensorDataset(torch.arange(24.0).reshape(8, 3).bfloat16(), torch.arange(8))
    part = data.Subset(data.ConcatDataset([whole, whole]), [9, 2, 15, 4, 5])
    assert listed(batches(part, size=2, workers=2)) == listed(data.DataLoader(part, 2))
    theirs = batches(part, size=2, collate=data.default_collate)
    assert [x.dtype for x in next(iter(theirs))] == [tt.bf16, tt.i64]

    def draws(workers):
        tt.seed(0)
        return listed(batches(Samples(lambda i: (torch.rand(2),)), size=2, workers=workers))

    before = torch.get_rng_state()
    assert draws(0) == draws(2) and draws(0)[0] != draws(0)[1]
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
def test_hugging_face_tables_work_unchanged(form):
    datasets, image = pytest.importorskip("datasets"), pytest.importorskip("PIL.Image")
    columns = {"ids": [[1, 2], [3, 4], [5, 6]], "score": [0.5, 1.5, 2.5], "text": ["a", "b", "c"]}
    pictures = {"image": [image.new("RGB", (5, 4), (n, 0, 0)) for n in range(3)]}
    table = datasets.Dataset.from_dict(columns | pictures).with_format(form)
    first, last = batches(table, size=2, workers=2)
    assert (first["ids"].tolist(), first["text"]) == ([[1, 2], [3, 4]], ["a", "b"])
    assert (last["score"].dtype, last["score"].tolist()) == (tt.f32, [2.5])
    assert (last["image"].dtype, last["image"].astype(tt.i64).sum().item()) == (tt.u8, 40)
    with pytest.raises(tt.ConfigError, match="stream of samples"):
        batches(table.to_iterable_dataset(), size=2)
