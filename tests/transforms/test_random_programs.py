"""On random programs, recorded control flow is eager code's, `vmap` a loop, and `jvp` right."""

import os

import pytest
from support.compiler import check_compiled, check_lazy, no_compiler, random_program
from support.control_flow import random_flow
from support.transforms import check_jvp, check_vmap

import typedtensor as tt

PROGRAMS = int(os.environ.get("RANDOM_PROGRAMS", "12"))
GROUPS = [range(start, start + 12) for start in range(0, PROGRAMS, 12)]
groups = pytest.mark.parametrize("seeds", GROUPS, ids=str)


def flows(seeds):
    return [(f"flow {seed}", *random_flow(seed)) for seed in seeds]


@groups
def test_compiled(seeds):
    assert "loop of" in check_compiled(flows(seeds)).explain()


@groups
def test_lazy_and_without_a_compiler(seeds):
    for job in flows(seeds):
        check_lazy(*job)
    with no_compiler():
        check_compiled(flows(seeds))


@groups
def test_vmap_and_jvp(seeds):
    plain = [(f"seed {seed}", *random_program(seed)) for seed in seeds if seed % 3]  # all finite
    for label, program, inputs in [*plain, *flows(seeds[::2])]:
        wide = [x.astype(tt.f64) for x in inputs]
        check_vmap(label, program, wide)
        if wide[0].numpy().size <= 100:
            check_jvp(label, program, wide)


@groups
def test_compiled_vmap(seeds):
    jobs = [
        (label, tt.vmap(program), [tt.stack([x, -x, x * x]) for x in inputs])
        for label, program, inputs in flows(seeds[::4])
    ]
    check_compiled(jobs)
