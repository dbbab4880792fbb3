"""A world of one, and what is refused before any rank is asked. None of this needs MPI."""

import copy
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.distributed import _launch


@pytest.fixture
def world():
    return tt.distributed.init()


def test_a_world_of_one_does_not_import_mpi4py():
    code = (
        "import sys, typedtensor as tt; world = tt.distributed.init();"
        "assert (world.rank, world.size, 'mpi4py' in sys.modules) == (0, 1, False)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_world_of_one_changes_nothing(world, tmp_path):
    model = nn.Linear(3, 2)
    world.broadcast(model)
    grads = model(tt.ones(4, 3).trace()).sum().backward()
    assert world.average(grads, weight=4)[model.bias].tolist() == [4, 4]
    whole = tt.data.batches(tt.arange(7), size=3, shuffle=True)
    tt.seed(1)
    expected = [x.tolist() for x in whole]
    tt.seed(1)
    assert [x.tolist() for x in world.shard(whole)] == expected
    world.save(tmp_path / "a.npz", model, optim.Adam(model), extra=3)
    other = nn.Linear(3, 2)
    assert world.load(tmp_path / "a.npz", other, optim.Adam(other)).extra == 3
    assert other.weight.tolist() == model.weight.tolist()


def test_there_is_one_world(world):
    assert tt.distributed.init() is world is copy.deepcopy(world)
    with pytest.raises(tt.ConfigError, match="cannot be pickled"):
        pickle.dumps(world)


@pytest.mark.parametrize("name", ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "PMIX_RANK"])
def test_a_launcher_without_mpi4py_is_an_error(name, monkeypatch):
    monkeypatch.setenv(name, "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(tt.ConfigError, match="pip install mpi4py"):
        _launch.join()


def test_a_launcher_of_another_mpi_is_an_error(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    lonely = SimpleNamespace(COMM_WORLD=SimpleNamespace(Get_size=lambda: 1))
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", lonely)
    with pytest.raises(tt.ConfigError, match="4 processes were started but MPI sees this one"):
        _launch.join()


@pytest.mark.parametrize(
    ("everyone", "threads"),
    [([range(12)] * 3, 4), ([range(4), range(4, 8)], 4), ([range(2)] * 5, 1), ([range(7)] * 2, 3)],
)
def test_cores_are_divided_among_the_ranks_that_may_use_them(everyone, threads):
    assert _launch.fair_share(set(everyone[0]), list(map(set, everyone))) == threads


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda w: w.average(1.5), tt.DTypeError, "gets float"),
        (lambda w: w.average(tt.arange(2)), tt.DTypeError, "average"),
        (lambda w: w.average(tt.ones(2).trace()), tt.TapeError, "detach"),
        (lambda w: w.average(tt.ones(2), weight=-1), tt.ConfigError, "0 or more"),
        (lambda w: w.average(tt.ones(2), weight=tt.ones(2)), tt.ShapeError, "scalar"),
        (lambda w: w.broadcast([tt.ones(2)]), tt.ConfigError, "needs a module"),
        (lambda w: w.broadcast(nn.Linear(2, 2).state_dict()), tt.ConfigError, "no parameters"),
        (lambda w: w.shard(tt.ones(4)), tt.ConfigError, "tt.data.batches"),
        (lambda w: w.shard(w.shard(tt.data.batches([1], size=1))), tt.ConfigError, "sharded"),
        (lambda w: tt.compile(w.barrier)(), tt.GraphError, "barrier"),
        (lambda w: tt.compile(w.broadcast)(nn.Linear(2, 2)), tt.GraphError, "broadcast"),
    ],
)
def test_mistakes_show_without_mpiexec_too(call, error, words, world):
    with pytest.raises(error, match=words):
        call(world)


def test_an_average_does_not_drop_a_gradient_silently(world):
    mean = world.average(nn.Linear(2, 2).weight.sum())
    with pytest.raises(tt.TapeError, match="detach"):
        mean.trace()
