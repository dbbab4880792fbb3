"""Knowing less must never make an error, and many layers must not make much more work."""

import ast
import random
from dataclasses import replace

import pytest
from support.plugin import CASES, programs

from typedtensor._analysis import Project, Source
from typedtensor._analysis.interpreter import Interpreter
from typedtensor._analysis.values.tensors import ANY_AXES, Run, Static
from typedtensor._shapes.dims import UNKNOWN

CORRECT = [x for x in programs(CASES / "natural.txt") if x.error is None]
BLURS = {
    "markers": lambda x: replace(x, tape=None, dtype=None),
    "sizes": lambda x: replace(x, shape=tuple(n if type(n) is Run else UNKNOWN for n in x.shape)),
    "axes": lambda x: replace(x, shape=(ANY_AXES,)),
}
STACK = """\
import typedtensor as tt
from typedtensor import nn
class Block(nn.Module):
    def __init__(self, inputs, outputs):
        self.up, self.down = nn.Linear(inputs, 8), nn.Linear(8, outputs)
    def forward(self, x):
        return self.down(self.up(x).relu())
net = nn.Sequential(*[Block(at + 1, at + 2) for at in range({count})])
for step in range(1000):
    net(tt.ones(2, 1)) + tt.ones({count})
"""


def problems(source, machine):
    return Project(lambda _: None, machine).survey(Source("net", "net.py", source)).problems


@pytest.mark.parametrize("blur", BLURS)
def test_a_correct_program_passes_when_less_is_known_of_its_tensors(blur):
    generator, is_blurred = random.Random(0), {}

    class Blurring(Interpreter):
        def evaluate(self, node):
            value = super().evaluate(node)
            if type(value) is Static and isinstance(node, ast.Call):
                is_chosen = is_blurred.setdefault(node, generator.random() < 0.3)
                return BLURS[blur](value) if is_chosen else value
            return value

    found = [(x.name, p.message) for x in CORRECT for p in problems(x.source, Blurring)]
    assert found == [] and sum(is_blurred.values()) > 30


def test_the_work_grows_with_the_layers_and_no_faster():
    def work(count):
        steps = []

        class Counting(Interpreter):
            def evaluate(self, node):
                steps.append(None)
                return super().evaluate(node)

        [problem] = problems(STACK.format(count=count), Counting)
        assert problem.message.startswith(f"cannot add [2, {count + 1}] with [{count}]")
        return len(steps)

    assert work(200) < 11 * work(20)
