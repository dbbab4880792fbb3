"""The cache, the compiler's absence, threads and the process's state."""

import os
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor._compiler.cpu import cache, toolchain

PROGRAM = """
import typedtensor as tt
function = tt.compile(lambda x: (x @ x).relu().sum())
assert function(tt.ones(96, 96)).item() == 96**3
print(function.explain())
"""


def start(folder, program=PROGRAM, **variables):
    environment = os.environ | {"TYPEDTENSOR_CACHE": str(folder)} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, "-c", program], env=environment, text=True, **pipes)


def finish(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    return output


@pytest.fixture
def counting_compiler(tmp_path):
    script = tmp_path / "counting-cc"
    script.write_text(f'#!/bin/sh\necho >> "{tmp_path}/runs"\nexec cc "$@"\n')
    script.chmod(0o700)
    return str(script), lambda: len((tmp_path / "runs").read_text())


def test_the_cache_is_shared_private_reused_and_rebuilt_when_corrupt(tmp_path, counting_compiler):
    compiler, runs = counting_compiler
    for process in [start(tmp_path, CC=compiler) for _ in range(3)]:
        assert "native kernels" in finish(process)
    folder, before = tmp_path / "kernels", runs()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {path.suffix for path in folder.iterdir()} == {".so"}
    finish(start(tmp_path, CC=compiler))
    assert runs() == before
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:5000])
    assert "native kernels" in finish(start(tmp_path, CC=compiler))
    assert runs() == before + 4


def test_the_cache_drops_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 250)
    for age, key in enumerate("abc"):
        (tmp_path / "built").write_bytes(key.encode() * 100)
        os.utime(tmp_path / "built", (age, age))
        cache.keep(tmp_path, key, tmp_path / "built")
        cache.fetch(tmp_path, "a")
    assert [cache.fetch(tmp_path, key) is not None for key in "abc"] == [True, False, True]


def test_a_folder_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    monkeypatch.setenv("TYPEDTENSOR_CACHE", str(tmp_path))
    with pytest.warns(RuntimeWarning, match="another user can write to it"):
        assert tmp_path not in cache.folder().parents


@pytest.mark.parametrize("variables", [{"PATH": "", "CC": ""}, {"CC": "false"}])
def test_without_a_working_compiler_there_is_one_warning(tmp_path, variables):
    output = finish(start(tmp_path, PROGRAM * 2, PYTHONWARNINGS="always", **variables))
    assert output.count("so compiled functions run on NumPy") == 1


def test_omp_num_threads_is_honoured(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert toolchain.thread_count() == 1


def test_a_forked_child_can_run_a_plan():
    child = """
import os, warnings
warnings.simplefilter("ignore")
if (pid := os.fork()) == 0:
    os._exit(function(tt.ones(96, 96)).item() != 96**3)
assert os.waitpid(pid, 0)[1] == 0
"""
    finish(start(os.environ["TYPEDTENSOR_CACHE"], PROGRAM + child))


def test_subnormals_survive_in_the_plan_and_after_it():
    tiny = np.full(4, 1e-40, np.float32)
    assert tt.compile(lambda x: x * 2)(tt.tensor(tiny)).tolist() == (tiny * 2).tolist()
    assert (tiny * 2 > 0).all()


def _sources(monkeypatch):
    bodies, build = [], toolchain.build
    monkeypatch.setattr(toolchain, "build", lambda given: bodies.extend(given) or build(given))
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.GELU(), nn.MaxPool2d(2), nn.Dropout(0.5))
    model.telltale = nn.parameter(tt.ones(3))

    def telltale(x, telltale):
        return (model(x.trace()) * model.telltale).softmax().log().sum().backward()

    tt.compile(telltale)(tt.randn(2, 2, 8, 8), "telltale")
    routines = [x.source() for x in set(bodies) if isinstance(x, toolchain.Routine)]
    kernels = toolchain.kernel_source([x for x in bodies if isinstance(x, str)])
    return kernels, toolchain.runtime_source(), *routines


def test_no_text_of_the_users_reaches_the_source(monkeypatch):
    assert "telltale" not in "".join(_sources(monkeypatch))


@pytest.mark.parametrize("compiler", ["aarch64-linux-gnu-gcc", "clang"])
def test_the_sources_build_with_clang_and_for_arm(compiler, monkeypatch, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    others = [
        toolchain.Routine(name, ("REAL_BYTES 4", "HALVES")).source()
        for name in ("attention", "blocks", "depthwise")
    ]
    for source in *_sources(monkeypatch), *others:
        command = [
            compiler,
            *["-march=armv8.6-a"] * ("aarch64" in compiler),
            *toolchain.RUNTIME_FLAGS,
            "-Werror=implicit",
            "-c",
            "-xc",
            "-",
            "-o",
            tmp_path / "out.o",
        ]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


EAGER = """
import typedtensor as tt
from typedtensor._compiler.cpu import eager
def work():
    assert tt.ones(300, 300).relu().sum().item() == 90_000
    print("native" if eager.has_compiler() else "NumPy")
"""


def test_a_ctrl_c_that_the_program_handles_does_not_reach_the_compiler(tmp_path):
    script = tmp_path / "interrupted-cc"
    script.write_text(
        f'#!/bin/sh\necho "$@" >> "{tmp_path}/runs"\nkill -INT -$PPID\nexec cc "$@"\n'
    )
    script.chmod(0o700)
    handled = "import os, signal; os.setsid(); signal.signal(signal.SIGINT, lambda *_: None)"
    process = start(tmp_path, f"{handled}{EAGER}work()", CC=str(script), OMP_NUM_THREADS="1")
    assert finish(process) == "native\n"
    assert all("=native" in run for run in (tmp_path / "runs").read_text().splitlines())


def test_ctrl_c_ends_the_compiler_and_the_next_call_builds_again(tmp_path):
    script = tmp_path / "slow-cc"
    script.write_text(
        f'#!/bin/sh\nmkdir "{tmp_path}/once" || exec cc "$@"\n'
        "sleep 0.2; kill -INT $PPID; exec sleep 500\n"
    )
    script.chmod(0o700)
    heeded = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    program = f"{heeded}{EAGER}try: work()\nexcept KeyboardInterrupt: print('stopped'); work()"
    assert finish(start(tmp_path, program, CC=str(script))).split() == ["stopped", "native"]
    assert {path.suffix for path in (tmp_path / "kernels").iterdir()} == {".so"}


def test_code_is_built_while_python_shuts_down():
    program = f"{EAGER}import atexit; atexit.register(work)"
    assert finish(start(os.environ["TYPEDTENSOR_CACHE"], program)) == "native\n"


def test_with_nowhere_to_write_eager_code_runs_on_numpy(tmp_path):
    (file := tmp_path / "file").touch()
    program = f"import tempfile; tempfile.tempdir = {str(file)!r}{EAGER}work()"
    assert finish(start(file, program)).endswith("NumPy\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_process_that_limits_its_threads_starts_none_for_earlier_plans():
    child = """
import os, warnings
from typedtensor._compiler.cpu import toolchain
warnings.simplefilter("ignore")
if (pid := os.fork()) == 0:
    toolchain.limit_threads(1)
    right = function(tt.ones(96, 96)).item() == 96**3
    os._exit(not right or len(os.listdir("/proc/self/task")) > 1)
assert os.waitpid(pid, 0)[1] == 0
"""
    finish(start(os.environ["TYPEDTENSOR_CACHE"], PROGRAM + child))
