"""Compiled calls beside Ctrl-C, other threads and forks, and what they keep alive."""

import contextvars
import gc
import multiprocessing
import os
import random
import re
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.compiler import no_compiler

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor._tensor.staging.recording import RECORDER, Recorder, recording


def interrupted(step, x, line):
    """Call the step, and press Ctrl-C once so many lines have run. It gives the number that ran."""
    lines = 0

    def trace(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        if event == "line" and lines == line:
            signal.raise_signal(signal.SIGINT)
        return trace

    handler, tracer = signal.signal(signal.SIGINT, signal.default_int_handler), sys.gettrace()
    gc.disable()  # Python ignores an interrupt that comes in a finalizer.
    try:
        sys.settrace(trace)
        step(x)
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(tracer)
        signal.signal(signal.SIGINT, handler)
        gc.enable()
    return lines


class Training:
    """Each step takes 1 from every parameter. It may also keep count in other ways."""

    def __init__(self, counts):
        self.weights = {name: nn.parameter(tt.zeros(3)) for name in "abc"}
        self.opt, self.counts = optim.SGD(self.weights, lr=1.0), counts
        self.steps, self.rate, self.log, self.total = 0, 1.0, [], tt.zeros()

    def step(self, x):
        loss = sum((weight * x.trace()).sum() for weight in self.weights.values()) * self.rate
        self.opt.step(loss.backward())
        if self.counts:
            self.steps += 1
            self.log.append(x)
            self.total = self.total + x

    def taken(self):
        found = {self.opt.steps, *(-x for w in self.weights.values() for x in w.tolist())}
        found |= {self.steps, len(self.log), self.total.item()} if self.counts else set()
        assert len(found) == 1, "a step was taken in part"
        assert (type(self.steps), type(self.rate), RECORDER.get()) == (int, float, None)
        return found.pop()


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("backend", [nullcontext, no_compiler])
def test_a_step_is_whole_or_not_taken_wherever_ctrl_c_comes(backend, counts):
    run, x = Training(counts), tt.ones()
    step = tt.compile(run.step)
    with backend():
        step(x), step(x), run.taken()
    lines, outcomes = interrupted(step, x, line=0), set()
    for line in random.Random(0).sample(range(1, lines + 1), min(250, lines)):
        before = run.taken()
        interrupted(step, x, line)
        after = run.taken()
        step(x)
        assert run.taken() == after + 1
        outcomes.add(after - before)
    assert outcomes == {0, 1}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_in_the_first_call_leaves_no_trace_of_the_recording():
    x, profiler = tt.ones(), sys.getprofile()
    with no_compiler():
        tt.compile(Training(True).step)(x)
        lines = interrupted(tt.compile(Training(True).step), x, line=0)
        for line in random.Random(0).sample(range(1, lines), 40):
            run = Training(True)
            step = tt.compile(run.step)
            interrupted(step, x, line)
            taken = run.taken()
            step(x)
            assert run.taken() == taken + 1 and sys.getprofile() is profiler


def test_threads_lose_no_update_through_several_plans_and_functions():
    state = SimpleNamespace(total=nn.buffer(tt.zeros(200_000)), calls=0)

    def counting(x):
        state.total.assign(state.total + x.mean())
        state.calls += 1

    first = tt.compile(counting)
    second = tt.compile(lambda x: state.total.assign(state.total + x.max()))
    jobs = [(first, tt.ones(2)), (first, tt.ones(2, 2)), (second, tt.ones(2))]
    for function, x in jobs:
        function(x)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda job: [job[0](job[1]) for _ in range(199)], jobs))
    assert (state.total.min().item(), state.calls) == (600, 400)


def test_a_thread_with_a_copy_of_the_context_does_not_record():
    with recording(Recorder()):
        context = contextvars.copy_context()
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(context.run, lambda: (tt.ones() + 1).item()).result() == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_can_call_what_another_thread_was_in_when_it_was_forked():
    double, inside, leave = tt.compile(lambda x: x * 2), threading.Event(), threading.Event()
    double(tt.ones())

    def stay():
        with double._lock:
            inside.set(), leave.wait()

    thread = threading.Thread(target=stay)
    thread.start(), inside.wait()
    child = multiprocessing.get_context("fork").Process(target=double, args=(tt.ones(),))
    child.start(), leave.set(), thread.join(), child.join(30)
    code = child.exitcode
    child.kill()
    assert code == 0


class Trainer:
    def __init__(self):
        self.model = nn.Linear(2, 2)
        self.opt = optim.Adam(self.model)

    @tt.compile
    def step(self, x):
        self.opt.step(self.model(x.trace()).sum().backward())


APPLY = tt.compile(lambda model, x: model(x))


@pytest.mark.parametrize("use", [Trainer.step, lambda trainer, x: APPLY(trainer.model, x)])
def test_a_function_that_lives_on_lets_go_of_a_deleted_model(use):
    trainer = Trainer()
    use(trainer, tt.ones(2))
    cell = weakref.ref(trainer.model.weight._cell)
    del trainer
    gc.collect(), gc.collect()
    assert cell() is None


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_the_code_of_a_dropped_plan_is_unloaded_and_that_of_a_kept_one_is_not():
    def libraries():
        gc.collect()
        return set(re.findall(r"build-\S+", Path("/proc/self/maps").read_text()))

    kept, dropped = (tt.compile(lambda x: x.exp() * 3) for _ in range(2))
    kept(tt.ones(1013))
    before = libraries()
    dropped(tt.ones(1019, 3)), tt.compile(lambda x: x.exp() * 3)(tt.ones(1013))
    assert libraries() > before
    del dropped
    assert libraries() == before
    assert kept(tt.zeros(1013)).min().item() == 3
