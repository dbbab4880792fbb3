"""Real ranks. Starting a job costs more than most checks, so one job runs many."""

import subprocess
import sys

import numpy as np
import pytest
from support.distributed import ROOT, launch, needs_mpi
from support.distributed_checks import CHECKS

import typedtensor as tt

pytestmark = needs_mpi


@pytest.mark.parametrize("ranks", [2, 3])
def test_every_check_passes(ranks, tmp_path):
    # Compiling is most of the time, and the same for any number of ranks.
    names = [x for x in CHECKS if ranks == 2 or not x.startswith(("compiled", "training_on_cards"))]
    job = launch(ranks, "-m", "support.distributed_checks", ranks, *names, cwd=tmp_path)
    assert job.returncode == 0, job.stdout
    assert [name for name in names if f"passed {name}\n" not in job.stdout] == []


def test_the_example_resumes_and_ends_like_one_process(tmp_path):
    script = [ROOT / "examples" / "data_parallel.py", "--checkpoint"]
    alone = [sys.executable, *script, "one.npz", "--epochs=2"]
    subprocess.run(alone, cwd=tmp_path, check=True, capture_output=True)
    for epoch in (1, 2):
        job = launch(2, *script, "two.npz", f"--epochs={epoch}", cwd=tmp_path)
        assert job.returncode == 0, job.stdout
        assert job.stdout.count("loss") == 1 and f"epoch {epoch}: loss" in job.stdout
    one, two = (tt.load_tensors(tmp_path / name) for name in ("one.npz", "two.npz"))
    assert one.keys() == two.keys()
    for name in one:
        np.testing.assert_allclose(two[name].numpy(), one[name].numpy(), rtol=1e-3, atol=1e-4)
