"""Checks that every rank of a job runs. Each one that passes prints its name on rank 0."""

import copy
import ctypes
import os
import random
import sys
from itertools import islice
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor._compiler.cpu import blas, toolchain
from typedtensor._devices.device import Device
from typedtensor.distributed import _averaging, _group

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def network(*middle):
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), *middle, nn.Linear(8, 3))


def samples(count):
    rng = np.random.default_rng(1)
    return tt.randn(count, 6, rng=rng), tt.randint(count, high=3, rng=rng)


def flat(model):
    return np.concatenate([x.astype(tt.f64).numpy().ravel() for x in model.state_dict().values()])


def everyones(item):
    from mpi4py import MPI

    return MPI.COMM_WORLD.allgather(item)


def stepper(model, average):
    opt = optim.SGD(model, lr=0.3, momentum=0.9)  # Adam would hide a wrong scale.

    def step(x, y):
        loss = nn.cross_entropy(model(x.trace()), y)
        opt.step(average(loss.backward()).clip_norm(1.0))
        return average(loss.detach())

    return step, opt


def train_like_one_process(world, compiled, left_over):
    tt.seed(world.rank)
    model = network()
    world.broadcast(model)
    alone, start = copy.deepcopy(model), flat(model)
    data = samples(8 * world.size + left_over)
    step, _ = stepper(model, world.average)
    step = tt.compile(step) if compiled else step
    reference, _ = stepper(alone, lambda x: x)
    ours, theirs = np.random.default_rng(world.rank), np.random.default_rng(0)
    loader = world.shard(tt.data.batches(*data, size=4, shuffle=True, rng=ours))
    whole = tt.data.batches(*data, size=4 * world.size, shuffle=True, rng=theirs)
    assert len(loader) == len(whole) == 3
    for _ in range(3):
        losses = [step(*batch).item() for batch in loader]
        np.testing.assert_allclose(losses, [reference(*b).item() for b in whole], rtol=1e-4)
    np.testing.assert_allclose(flat(model), flat(alone), rtol=1e-4, atol=1e-5)
    assert np.abs(flat(model) - start).max() > 0.1
    assert len(set(everyones(flat(model).tobytes()))) == 1


@check
def eager_training_with_uneven_batches(world):
    train_like_one_process(world, False, world.size + 1)


@check
def eager_training_with_an_empty_batch(world):
    train_like_one_process(world, False, 1)


@check
def compiled_training_where_ranks_record_at_different_steps(world):
    train_like_one_process(world, True, 4 * world.size - 1)


@check
def compiled_training_with_an_empty_batch(world):
    train_like_one_process(world, True, 1)


@check
def compiled_and_eager_ranks_with_several_buffers(world):
    with mock.patch.object(_averaging, "BUFFER_ELEMENTS", 30):
        train_like_one_process(world, world.rank == 0, 1)


@check
def gradients_travel_in_one_buffer_for_each_precision(world):
    model = {x.__name__: network().to(x) for x in (tt.bf16, tt.f16, tt.f32, tt.f64)}
    world.broadcast(model)
    parameters = [p for part in model.values() for p in part.parameters()]
    # The ranks meet the parameters in opposite orders, and an f16 sum would overflow.
    order = list(enumerate(parameters))[:: 1 if world.rank else -1]
    terms = [p.trace().astype(tt.f32).sum() * (60000.0 - i * 1024 - world.rank) for i, p in order]
    real = _group.MpiGroup.add_up
    with mock.patch.object(_group.MpiGroup, "add_up", autospec=True, side_effect=real) as sent:
        grads = world.average(sum(terms[1:], terms[0]).backward())
    assert sent.call_count == 2
    for i, p in order:
        assert (grads[p].dtype, grads[p].shape) == (p.dtype, p.shape)
        np.testing.assert_allclose(grads[p].astype(tt.f32).numpy(), 60000 - i * 1024, rtol=4e-3)


@check
def weights_of_every_kind(world):
    ranks = np.arange(world.size)
    x = tt.tensor([float(world.rank)])
    assert world.average(x).item() == pytest.approx(ranks.mean())
    compiled = tt.compile(lambda x, weight: world.average(x, weight=weight))
    for average in (lambda x, weight: world.average(x, weight=weight), compiled):
        for offset in (1, 5):
            for kind in (int, float, tt.tensor):
                found = average(x, kind(world.rank + offset)).item()
                assert found == pytest.approx(np.average(ranks, weights=ranks + offset))
    only_first = world.average(x + (np.nan if world.rank else 7), weight=int(world.rank == 0))
    assert only_first.item() == 7
    with pytest.raises(tt.ConfigError, match="weight of 0 on every rank"):
        world.average(x, weight=0)
    with pytest.raises(tt.ConfigError, match=r"gets -1\.0 on rank 1"):
        compiled(x, -1.0 if world.rank == 1 else 1.0)


@check
def the_default_weight_follows_the_innermost_loop(world):
    x, size = tt.tensor(float(world.rank)), world.size
    for _ in world.shard(tt.data.batches(tt.arange(1), size=1)):
        for _ in world.shard(tt.data.batches(tt.arange(size * 2), size=1)):
            assert world.average(x).item() == pytest.approx((size - 1) / 2)
            break
        assert world.average(x).item() == 0
    assert world.average(x).item() == pytest.approx((size - 1) / 2)


def uneven(world, steps):
    """At the last step, rank 0 alone has a sample."""
    count = (steps - 1) * world.size + 1
    return world.shard(tt.data.batches(tt.ones(count, 2), size=1))


@check
def batches_that_are_read_ahead_or_added_up_need_a_weight(world):
    model = nn.Linear(2, 1)
    world.broadcast(model)

    def grads(x):
        return model(x.trace()).sum().backward()

    def ahead(loader):
        held = next(passing := iter(loader)) * 2
        for x in passing:
            yield held
            held = x * 2
        yield held

    def in_pairs(loader):
        return (grads(a) + grads(next(passing)) for passing in [iter(loader)] for a in passing)

    for values in (
        lambda: (x.mean() for x in list(uneven(world, 1))),
        lambda: map(grads, [x * 2 for x in uneven(world, 3)]),
        lambda: map(grads, ahead(uneven(world, 3))),
        lambda: in_pairs(uneven(world, 4)),
    ):
        with pytest.raises(tt.ConfigError, match="read ahead or added up"):
            list(map(world.average, values()))
    for x in list(uneven(world, 2)):
        assert world.average(x.mean(), weight=len(x)).item() == 1
    for x in islice(uneven(world, 3), 2, None):
        assert world.average(grads(x))[model.bias].item() == 1
    total = sum(x.sum() for x in uneven(world, 2))
    assert world.average(total).item() == pytest.approx(2 + 2 / world.size)
    for x in uneven(world, 2):
        world.average(grads(x))


@check
def parameters_that_differ_are_not_trained(world):
    tt.seed(world.rank)
    model = nn.Linear(2, 1)
    model.features = tt.randn(2)
    opt = optim.SGD(model)

    def step():
        opt.step(world.average(model(model.features.trace()).sum().backward()))

    step = tt.compile(step) if (world.rank, world.size) == (0, 2) else step
    for _ in range(2):
        with pytest.raises(tt.ConfigError, match=r"different parameters.*world\.broadcast"):
            step()
    assert opt.steps == 0
    world.broadcast(model)
    step()
    assert len(set(everyones((flat(model).tobytes(), *model.features.tolist())))) == 1


class Noisy:
    def __len__(self):
        return 7

    def __getitem__(self, index):
        return {"index": index, "noise": random.random(), "name": str(index)}


@check
def a_sharded_dataset_resumes_within_a_pass(world):
    def start(seed, workers):
        tt.seed(seed + world.rank)
        return world.shard(tt.data.batches(Noisy(), size=1, shuffle=True, workers=workers))

    def rows(loader):
        return [(x["index"].tolist(), x["noise"].tolist(), x["name"]) for x in loader]

    whole, stopped = rows(start(0, 0)), start(0, 0)
    everything = [batch for own in everyones(whole) for batch in own]
    assert sorted(name for batch in everything for name in batch[2]) == list("0123456")
    assert len({n for batch in everything for n in batch[1]}) == 7
    next(iter(stopped))
    resumed = start(5, 1)
    resumed.load_state_dict(everyones(stopped.state_dict())[0])
    assert rows(resumed) == whole[1:]


@check
def shards_hold_each_sample_once(world):
    for count in (0, 1, 6, 12, 13, 17):
        loader = world.shard(tt.data.batches(np.arange(count), size=3, shuffle=True))
        steps = everyones([x.tolist() for x in loader])
        assert {len(own) for own in steps} == {len(loader)}
        assert sorted(n for own in steps for batch in own for n in batch) == list(range(count))
    full = world.shard(tt.data.batches(tt.arange(9 * world.size - 3), size=3, drop_last=True))
    assert [x.shape for x in full] == [(3,), (3,)]
    with pytest.raises(tt.ShapeError, match="would drop all 4 samples"):
        world.shard(tt.data.batches(tt.arange(4), size=3, drop_last=True))
    with pytest.raises(tt.ConfigError, match="samples is 4 on rank 0 but 5 on rank 1"):
        world.shard(tt.data.batches(tt.arange(4 + world.rank), size=3))


@check
def broadcast_covers_buffers_and_reaches_compiled_steps(world):
    tt.seed(world.rank)
    model = network(nn.BatchNorm1d(8))
    model(tt.randn(5, 6).trace())
    model.mask = nn.buffer(tt.rand(9) > 0.5)
    run, x = tt.compile(model), tt.ones(2, 6)
    first, result = everyones(flat(model))[0], everyones(run(x).tolist())[0]
    world.broadcast(model)
    assert np.array_equal(flat(model), first) and run(x).tolist() == result


@check
def models_that_differ_are_refused(world):
    tied = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    untied = copy.deepcopy(tied)
    tied[1].weight = tied[0].weight
    frozen = nn.Linear(2, 2)
    frozen.freeze()
    for first, other, words in [
        (nn.Linear(2, 3), nn.Linear(2, 4), r"`bias` is a parameter f32\[3\] on rank 0 but .*\[4\]"),
        (nn.Linear(2, 3), nn.Linear(2, 3, bias=False), "`bias` .* but absent on rank 1"),
        (nn.Linear(2, 3), nn.Linear(2, 3).half(), "but a parameter f16"),
        (nn.Linear(2, 2), frozen, "but frozen"),
        (tied, untied, "`1.weight` is tied to `0.weight` on rank 0"),
    ]:
        model = other if world.rank else first
        before = flat(model)
        with pytest.raises(tt.ConfigError, match=f"(?s)models differ.*{words}"):
            world.broadcast(model)
        assert np.array_equal(flat(model), before)


@check
def ranks_out_of_step_are_told_so(world):
    model = nn.Linear(2, 2)
    world.broadcast(model)
    loss = model.weight.trace().sum() + (model.bias.sum() if world.rank else 0)
    with pytest.raises(tt.ConfigError, match="gradient of `bias` is absent on rank 0"):
        world.average(loss.backward())
    with pytest.raises(
        tt.ConfigError, match=r"0 is at `world\.barrier` but rank 1 is at `world\.av"
    ):
        world.average(tt.ones(1)) if world.rank else world.barrier()


@check
def resuming_is_exact_with_each_ranks_own_dropout(world):
    def start(seed):
        tt.seed(seed + world.rank)
        own = nn.Dropout(0.2, rng=np.random.default_rng(seed + 10 + world.rank))
        model = network(nn.Dropout(0.3), own)
        world.broadcast(model)
        step, opt = stepper(model, world.average)
        loader = world.shard(tt.data.batches(*samples(21), size=4, shuffle=True))
        return model, opt, lambda: [step(*batch).item() for batch in loader]

    model, opt, epoch = start(0)
    epoch()
    world.save("run.safetensors", model, opt, extra={"epoch": 1})
    saved, expected = flat(model), epoch()
    again, opt, epoch = start(100)
    assert world.load("run.safetensors", again, opt).extra == {"epoch": 1}
    assert epoch() == expected and np.array_equal(flat(again), flat(model))
    tt.load("run.safetensors", again, opt)
    assert np.array_equal(flat(again), saved)


@check
def a_checkpoint_of_fewer_ranks_leaves_the_streams_distinct(world):
    tt.seed(world.rank)
    model = network()
    opt = optim.Adam(model)
    if world.rank == 0:
        tt.save("alone.npz", model, opt)
    world.load("alone.npz", model, opt)
    assert len(set(everyones(tt.rand(1).item()))) == world.size


@check
def a_failed_save_or_load_raises_on_every_rank(world):
    model = network()
    world.save("good.npz", model)
    with pytest.raises(tt.CheckpointError, match="not JSON"):
        world.save("bad.npz", model, extra=object())
    with pytest.raises(tt.CheckpointError, match=r"absent\.npz"):
        world.load("absent.npz" if world.rank == 1 else "good.npz", model)
    world.barrier()


@check
def ranks_divide_the_cores(world):
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    most = max(1, cores // world.size)
    assert world.local_rank == world.rank and toolchain.thread_count() <= most
    if (found := blas.find()) and found.get_threads:
        assert ctypes.CFUNCTYPE(ctypes.c_int)(found.get_threads)() <= most


class CardArray:
    """What NCCL needs of a CuPy array, over host memory."""

    def __init__(self, host, bus):
        self.host, self.size, self.itemsize = host, host.size, host.itemsize
        self.data = SimpleNamespace(ptr=host.ctypes.data)
        self.device = mock.MagicMock(pci_bus_id=bus)


class Card(Device):
    name, bus, copies = "cuda:0", "", 0

    def to_host(self, array):
        self.copies += 1
        return array.host.copy()

    def from_host(self, array):
        return CardArray(array, self.bus)


def stand_in_for_cupy(world, available):
    """CuPy's modules, with an NCCL that has the real one's signatures and sums through MPI."""
    from mpi4py import MPI

    class Communicator:
        def __init__(self, ndev, commId, rank):
            assert (ndev, commId, rank) == (world.size, b"made on rank 0", world.rank)

        def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
            assert (sendbuf, op, stream) == (recvbuf, 0, 1234)
            memory = ({7: ctypes.c_float, 8: ctypes.c_double}[datatype] * count).from_address(
                sendbuf
            )
            MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, np.ctypeslib.as_array(memory))

    nccl = SimpleNamespace(available=available, NcclCommunicator=Communicator)
    nccl.NCCL_SUM, nccl.NCCL_FLOAT32, nccl.NCCL_FLOAT64 = 0, 7, 8
    nccl.get_unique_id = lambda: b"made on rank %d" % world.rank
    cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=1234))
    return {"cupy": SimpleNamespace(ndarray=CardArray), "cupy.cuda": cuda, "cupy.cuda.nccl": nccl}


@check
def cards_use_nccl_if_all_can_and_else_the_host(world):
    for available, bus, copies in [
        (True, world.rank, 0),
        (world.rank == 0, world.rank, 2),
        (True, "one card for all", 2),
    ]:
        card = Card()
        card.bus = bus
        with mock.patch.dict(sys.modules, stand_in_for_cupy(world, available)):
            for dtype in (np.float32, np.float64):
                total = world._group.add_up(card.from_host(np.arange(3, dtype=dtype)), card)
                assert total.host.tolist() == [0, world.size, 2 * world.size]
        assert card.copies == copies


@check
def training_on_cards_matches_one_process(world):
    import strict_cupy

    card, data = f"cuda:{world.local_rank % 2}", samples(4 * world.size + 1)
    with strict_cupy.installed():
        tt.seed(world.rank)
        model = network().to(card)
        world.broadcast(model)
        alone = copy.deepcopy(model).to("cpu")
        (step, _), (reference, _) = stepper(model, world.average), stepper(alone, lambda x: x)
        for run in (step, tt.compile(step) if world.rank == 0 else step):
            # Enough passes that a plan which was replayed without its exchange would show.
            for _ in range(3):
                for batch in world.shard(tt.data.batches(*data, size=4, device=card)):
                    run(*batch)
                for batch in tt.data.batches(*data, size=4 * world.size):
                    reference(*batch)
        np.testing.assert_allclose(flat(model.to("cpu")), flat(alone), rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    world = tt.distributed.init()
    assert world.size == int(sys.argv[1])
    for name in sys.argv[2:] or CHECKS:
        CHECKS[name](world)
        world.barrier()
        if world.rank == 0:
            print(f"passed {name}", flush=True)
