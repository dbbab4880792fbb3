"""Whatever happens to one rank, the job ends."""

import pytest
from support.distributed import needs_mpi, run_script

pytestmark = needs_mpi

TRAINING = """
world = tt.distributed.init()
for step in range(1000):
    if world.rank == 1 and step == 3:
        {fault}
    world.average(tt.ones(4))
print("trained")
"""


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raise ValueError('a bad sample')", "rank 1 of 2 ends the job: ValueError: a bad sample"),
        ("sys.exit('out of disk')", "out of disk"),
        ("sys.exit(0)", "rank 0 is at `world.average` but rank 1 is at the end of the program"),
        ("print('dying', flush=True); os.kill(os.getpid(), 9)", "dying"),
    ],
    ids=["exception", "exit with a message", "early exit", "killed"],
)
def test_a_fault_on_one_rank_ends_the_job(fault, words, tmp_path):
    job = run_script(TRAINING.format(fault=fault), tmp_path)
    assert job.returncode != 0 and words in job.stdout and "trained" not in job.stdout, job.stdout


def test_an_exception_ends_a_rank_that_is_busy_with_something_else(tmp_path):
    source = """
        import time
        world = tt.distributed.init()
        time.sleep(1000) if world.rank else tt.ones(2) + tt.ones(3)
    """
    job = run_script(source, tmp_path)
    assert job.returncode != 0 and "rank 0 of 2 ends the job" in job.stdout
    assert "ShapeError" in job.stdout


def test_an_exception_before_init_ends_the_job(tmp_path):
    source = """
        if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
            open("absent.csv")
        tt.distributed.init()
    """
    job = run_script(source, tmp_path)
    assert job.returncode != 0 and "FileNotFoundError" in job.stdout


def test_one_rank_may_work_on_after_the_others_end(tmp_path):
    source = """
        import time
        if tt.distributed.init().rank == 0:
            time.sleep(0.3)
            print("evaluated")
    """
    job = run_script(source, tmp_path)
    assert (job.returncode, job.stdout) == (0, "evaluated\n")
