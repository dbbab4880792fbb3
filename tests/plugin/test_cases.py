"""Every correct program checks and runs, and each faulty twin gets its one pinned error."""

import re

import pytest
from support.plugin import CASES, Mypy, programs, run
from support.plugin_programs import disagreements, generate

import typedtensor as tt

PROGRAMS = [program for path in sorted(CASES.glob("*.txt")) for program in programs(path)]
ERRORS = {"shape": (tt.ShapeError, tt.ConfigError, IndexError), "dtype": tt.DTypeError}
ERRORS["tape"] = tt.TapeError


def each(selected):
    return pytest.mark.parametrize("program", selected, ids=lambda program: program.name)


@pytest.fixture(scope="module")
def said(tmp_path_factory, mypy_cache):
    checker = Mypy(tmp_path_factory.mktemp("cases"), mypy_cache)
    return checker.check({program.name: program.source for program in PROGRAMS})


@each([program for program in PROGRAMS if program.error is None])
def test_a_correct_program_checks_and_runs(program, said):
    assert said[program.name] == []
    run(program)


@each([program for program in PROGRAMS if program.error is not None])
def test_a_mistake_gets_one_error(program, said):
    errors = [text for _, text in said[program.name] if re.search(r"  \[[\w-]+]$", text)]
    assert errors == [program.error]


@each([program for program in PROGRAMS if program.error and program.name.startswith("fixed")])
def test_the_run_time_says_the_same(program):
    message, _, code = program.error.removesuffix("]").rpartition("  [")
    with pytest.raises(ERRORS[code]) as caught:
        run(program)
    assert str(caught.value) == message


def test_random_programs_get_the_verdict_and_types_of_the_run_time(mypy):
    generated = generate(300, 0)
    refused = sum("  [" in program[-1][1] for program in generated)
    assert 50 < refused < 250
    assert disagreements(generated, mypy) == []


def test_the_comparison_can_fail(mypy):
    wrong_type = [("v = tt.ones(2); reveal_type(v)", "Tensor1D[Literal[3], NoTape, f32]")]
    wrong_verdict = [("v = tt.ones(2) + tt.ones(2)", "cannot add  [shape]")]
    assert len(disagreements([wrong_type, wrong_verdict], mypy)) == 2
