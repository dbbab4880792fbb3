"""Random functions that are all loops, jumps and shared lists, each run on many configs.

For a long check: `PYTHONPATH=tests python -m support.flow_programs COUNT [FIRST_SEED]`.
"""

import sys
from random import Random
from textwrap import indent
from types import SimpleNamespace

from benchmarks.mutation.observing import check, contradictions, run
from support.python_programs import END, Scribbler

TEMPLATE = """\
import random
from dataclasses import dataclass

import typedtensor as tt

@dataclass
class Config:
    dim: int
    hidden: int
    size: int
    limit: int
    heads: int
    depth: int
    widths: tuple[int, ...]
    mode: str
    wide: bool

def outer(cfg: Config, x: tt.Tensor):
{start}
    rows = [ns, [1]]

    def inner(n, m, z, ns, zs, other):
{block}
        return n, m, z, ns, zs, other

    n, m, z, ns, zs, other = inner(n, m, z, ns, zs, other)
{end}
    tt.ones(len(rows[0]), len(rows[1]), rows[1][-1])
"""
RUNS = 8


class Jumper(Scribbler):
    """It also returns from loops, gives them an `else`, and passes lists from name to name."""

    def __init__(self, random):
        conditions = "cfg.wide", "random.random() < 0.5", "cfg.depth", "cfg.dim > cfg.hidden"
        super().__init__(random, lambda: self.pick(*conditions))

    def simple(self):
        row = f"rows[{self.pick(0, 1, 'n % 2')}]"
        shared = "other = ns", "ns, other = other, ns", f"ns = {row}", f"{row} = other"
        return self.pick(*[super().simple()] * 15, *shared, f"{row}.append({self.number()})")

    def statement(self, depth, in_loop):
        ends = ["return n, m, z, ns, zs, other", *["break", "continue"] * in_loop]
        text, end = super().statement(depth, in_loop), self.pick(*ends)
        if text.startswith(("for", "i1 ", "i2 ", "i3 ")):
            last = self.pick("break", "return n, m, z, ns, zs, other")
            otherwise = f"\nelse:\n{indent(self.pick(self.simple(), end), '    ')}"
            return text + self.pick("", "", "", "", f"\n    {last}", otherwise)
        return self.pick(*[text] * 6, f"if {self.condition()}:\n    {end}")

    def source(self):
        return TEMPLATE.format(
            start=indent(self.start(), "    "),
            block=indent(self.block(self.pick(2, 2, 3), False), " " * 8),
            end=indent(END, "    "),
        )


def config(random):
    sizes = {name: random.randint(1, 4) for name in ("dim", "hidden", "size", "limit", "heads")}
    widths = tuple(random.randint(1, 4) for _ in range(random.randint(0, 3)))
    flags = {"mode": random.choice("ab"), "wide": random.random() < 0.5}
    return sizes | flags | {"depth": random.randint(0, 4), "widths": widths}


def mistakes(source, seed):
    """Where the checker, which sees no call, is contradicted by one."""
    survey, random = check(source), Random(seed)
    found = [f"line {x.node.lineno}: {x.message}" for x in survey.problems]
    for number in range(RUNS):
        values = config(random)
        ran = run(f"{source}outer(Config(**{values}), tt.ones(2, 3))", number)
        names = {"cfg": SimpleNamespace(**values)}
        if found := found or contradictions(survey, ran, names):
            return [str(values), *found]
    return []


def compare(seeds):
    """The reports of the programs that the checker got wrong."""
    sources = ((seed, Jumper(Random(seed)).source()) for seed in seeds)
    found = ((seed, source, mistakes(source, seed)) for seed, source in sources)
    return ["\n".join([f"seed {seed}", source, *lines]) for seed, source, lines in found if lines]


if __name__ == "__main__":
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    reports = compare(range(first, first + int(sys.argv[1])))
    print(*reports, f"{len(reports)} wrong", sep="\n\n")
    sys.exit(bool(reports))
