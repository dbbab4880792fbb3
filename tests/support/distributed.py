"""Starting real ranks on this machine, which talk over shared memory."""

import os
import shutil
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
needs_mpi = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs `make oracles`")

PREAMBLE = """
import os, sys
import numpy as np
import pytest
import typedtensor as tt
from typedtensor import nn, optim
"""


def launch(ranks, *arguments, cwd, **variables):
    """Run Python on `ranks` processes. A job that hangs fails the test."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    env |= {"HYDRA_IFACE": loopback, "FI_TCP_IFACE": loopback, "UCX_TLS": "self,sm"}
    env |= {"PYTHONPATH": str(ROOT / "tests"), **variables}
    command = [MPIEXEC, "-n", str(ranks), sys.executable, "-W", "error", *map(str, arguments)]
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as job:
        try:
            said, _ = job.communicate(timeout=120)
        except subprocess.TimeoutExpired:
            job.terminate()  # which, unlike a kill, it passes on to the ranks
            pytest.fail(f"the job hung:\n{job.communicate()[0]}")
    return subprocess.CompletedProcess(command, job.returncode, said)


def run_script(source, folder, ranks=2):
    (folder / "script.py").write_text(PREAMBLE + textwrap.dedent(source), "utf-8")
    return launch(ranks, "script.py", cwd=folder)
