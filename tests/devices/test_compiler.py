"""The compiler's own kernel tests with the plan on a card, and what only a card's plans do."""

import shutil
import subprocess
from functools import partial
from typing import TypeVar

import numpy as np
import pytest
import strict_cupy
from compiler import test_kernels as on_host
from support.compiler import check_random_programs, with_gradients
from support.devices import assert_all_same, check_compiled_on, made_on
from transforms import test_control

import typedtensor as tt
from typedtensor import nn
from typedtensor._compiler import placement
from typedtensor._compiler.cpu import toolchain
from typedtensor._compiler.cuda import cublas

N = TypeVar("N", bound=int)


@pytest.fixture
def redirected(device, monkeypatch):
    monkeypatch.setattr(on_host, "check_compiled", partial(check_compiled_on, device))


@pytest.mark.parametrize(
    ("dtype", "cases"),
    [(tt.f32, on_host.COMPILABLE[part::3]) for part in range(3)]
    + [(dtype, on_host.COMPILABLE[i::17]) for i, dtype in enumerate([tt.f64, tt.f16, tt.bf16])],
)
def test_the_op_cases(redirected, dtype, cases):
    on_host.test_the_op_cases(dtype, cases)


def test_products(redirected):
    on_host.test_products_of_any_size_and_layout()


def test_convolution_and_pooling(redirected):
    on_host.test_convolution_and_pooling_of_any_geometry(0)


def test_reductions(redirected):
    on_host.test_reductions_that_threads_share()


def test_random_programs(device):
    sizes = 7, 12, 12, 12, 20, 1, 0  # A size that stays is replayed as a graph.
    assert "CUDA kernels" in check_random_programs(range(8), sizes, device).explain()


def assorted():
    """Jobs that between them need every kind of kernel, dtype and function."""

    def floats(x):
        smooth = x.gelu().softplus().log().sigmoid().sin().cos().abs().sqrt() ** x
        return [smooth, x.cumsum(1), x.max(), x.dropout(0.5, rng=np.random.default_rng(0)), x @ x.T]

    def integers(x, index):
        return [x.scatter_add(index, x, axis=1), x.argmax(1), (x > 1).any(), x.astype(tt.f32)]

    def halves(x):
        return [x[1:, ::2] @ x[:, ::2].T, x.T.reshape(2, 4, 70) @ x.tanh().T, x.astype(tt.i64)]

    x, index = tt.randn(8, 70), tt.randint(8, 70, high=70)
    return [
        *((f"{kind}", floats, [x.astype(kind)]) for kind in (tt.f32, tt.f64)),
        *((f"{kind}", halves, [x.astype(kind)]) for kind in (tt.f16, tt.bf16)),
        *((f"{kind}", integers, [index.astype(kind), index]) for kind in (tt.u8, tt.i32, tt.i64)),
    ]


@pytest.fixture(scope="module")
def generated():
    """The source and the options of a module of assorted kernels."""

    def run_all(all_inputs):
        return [
            with_gradients(job[1])(*inputs) for job, inputs in zip(jobs, all_inputs, strict=True)
        ]

    jobs = assorted()
    with strict_cupy.installed(), made_on("cuda"):
        tt.compile(run_all)([[x.to("cuda") for x in inputs] for _, _, inputs in jobs])
    code, options = strict_cupy.kernels.SOURCES[-1]
    assert all(word in code for word in ("atomicMin((u64 *)&p", "add_i64(&p", "total", "noise(v"))
    return code, options


def test_nvrtc_builds_the_generated_code(generated):
    """Through CuPy's bare binding, which needs no driver."""
    nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc")
    code, options = generated
    program = nvrtc.createProgram(code, "k.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*options, "-arch=sm_80"))
        assert nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_builds_the_generated_code(generated, tmp_path):
    code, options = generated
    (tmp_path / "k.cu").write_text(code)
    done = subprocess.run(
        ["nvcc", "--cubin", *options, "k.cu"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_every_dtype(device):
    check_compiled_on(device, assorted()[2:])


def test_long_sums_stay_accurate(device):
    x = tt.full(1 << 19, 2, value=0.1, device=device)
    found = tt.compile(lambda x: [x.sum() / 2, x.sum(0)[0], x.cumsum(0)[-1, 0]])(x)
    assert [total.item() for total in found] == pytest.approx([0.1 * 2**19] * 3, 2e-6)


def test_results_are_never_overwritten(device):
    double = tt.compile(lambda x: x * 2)
    results = [double(tt.full(2, value=float(i), device=device)) for i in range(4)]
    assert [x.tolist() for x in results] == [[2 * i] * 2 for i in range(4)]


def test_state_that_moves_is_followed(device):
    weight, total = tt.ones(2, 2, device=device), tt.zeros(2, 2, device=device)
    add = tt.compile(lambda: total.assign(total + weight))
    kept = []
    for step in range(1, 4):
        weight.assign(tt.full(2, 2, value=float(step), device=device).T)
        for _ in range(3):
            add()
        kept.append(total.detach())
    assert [x[0, 0].item() for x in kept] == [3, 9, 18]


def test_the_host_has_its_own_inputs_results_and_state(device):
    calls = tt.zeros()

    @tt.compile
    def function(here, there, scale):
        calls.assign(calls + 1)
        return here.sum(), (here.exp().to(device) + there * calls.to(device)) * scale, scale * 2

    for call in range(1, 4):
        total, result, twice = function(tt.zeros(2), tt.ones(2, device=device), call / 2)
        assert (total.device, result.device, twice) == ("cpu", device, call)
        assert result.tolist() == [(1 + call) * call / 2] * 2
    assert "CUDA kernels" in function.explain(timed=True) and calls.item() == 3


def test_an_op_without_a_kernel_runs_at_every_call(device):
    seen = []

    @tt.custom_op(forward=lambda x, by: seen.append(by) or x / by)
    def halved(x: tt.Tensor1D[N], by: float) -> tt.Tensor1D[N]:
        raise NotImplementedError

    function = tt.compile(lambda x, by: halved((x + 1)[::-1], by) * 3)
    for by in (1.0, 2.0, 4.0):
        assert function(tt.tensor([1.0, 3.0], device=device), by).tolist() == [12 / by, 6 / by]
    assert seen == [1, 2, 4] and "1 ops by definition" in function.explain()


def test_the_first_bad_index_of_the_first_check_is_reported(device):
    def function(x, first, second):
        return nn.embedding(first + 1, x).sum() + x[second].sum()

    compiled, x = tt.compile(function), tt.ones(4, 2)
    for first, second in ([0, 8, 9], [7, 0, 0]), ([0, 0, 0], [0, -5, 6]), ([-2, 0, 0], [0, 0, 0]):
        inputs = [x, tt.tensor(first), tt.tensor(second)]
        with pytest.raises(IndexError) as expected:
            function(*inputs)
        with pytest.raises(IndexError) as found:
            compiled(*(tensor.to(device) for tensor in inputs))
        assert str(found.value) == str(expected.value)


def fail(*args):
    raise toolchain.NoToolchain("cuBLAS could not be loaded")


@pytest.mark.parametrize("why", ["copies to the host", "several cards", "cuBLAS could not"])
def test_a_plan_falls_back_to_the_definitions(strict, monkeypatch, why):
    monkeypatch.setattr(cublas, "handle", fail)
    placement._warn_once.cache_clear()
    target = {"copies to the host": "cpu", "several cards": "cuda:0"}.get(why, strict)
    layer = nn.Linear(4, 4, device=strict)
    opt, x = tt.optim.SGD(layer, lr=0.5), tt.eye(4, device=strict)

    @tt.compile
    def step(x):
        opt.step(layer(x.trace()).sum().backward())
        return layer.weight.detach().to(target)

    expected = (layer.weight.detach() - 0.5).to("cpu")
    with pytest.warns(RuntimeWarning, match=why):
        assert_all_same([step(x)], [expected], target)
    assert "on CuPy" in step.explain() and opt.steps == 1


def test_loops_and_branches(device):
    check_compiled_on(device, test_control.JOBS)


def test_a_check_in_a_loop_reports_its_first_bad_index(device):
    table = tt.ones(3, device=device)
    run = tt.compile(lambda at: tt.scan(lambda h, i: (h + table[i], None), table[0], at)[0])
    assert run(tt.tensor([0, 2, 1], device=device)).item() == 4
    with pytest.raises(IndexError, match="index 7"):
        run(tt.tensor([0, 7, 1], device=device))


def test_dropout_in_a_loop_and_under_vmap_draws_as_on_the_host(device):
    def program(xs):
        looped = tt.scan(lambda h, x: (h + x.dropout(), None), xs[0], xs.trace())[0]
        return looped.detach(), tt.vmap(lambda x: x.trace().dropout().detach())(xs)

    results = []
    for run, place in (program, "cpu"), (program, device), (tt.compile(program), device):
        tt.seed(0)
        results.append([y.tolist() for y in run(tt.ones(3, 8, device=place))])
    assert results[0] == results[1] == results[2]
