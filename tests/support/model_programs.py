"""Random models with config classes, loops, lists and branches, run and checked.

For a long check: `PYTHONPATH=tests python -m support.model_programs COUNT [FIRST_SEED]`.
"""

import itertools
import re
import sys
from collections import Counter
from random import Random
from textwrap import indent
from types import SimpleNamespace

import typedtensor as tt
from benchmarks.mutation.observing import check, contradictions, run
from support.python_programs import Scribbler

TEMPLATE = """\
import itertools
import random
from dataclasses import dataclass

import typedtensor as tt
from typedtensor import Tensor3D, nn
from typedtensor.sizes import B, D, T, Tp

@dataclass
class Config:
{fields}

    @property
    def inner(self):
        return self.heads * self.size

{helpers}
class Net(nn.Module):
    def __init__(self, cfg{config_type}):
        self.cfg = cfg
{made}

    def forward(self, x{input_type}):
        cfg = self.cfg
{used}
        return x

model = Net(Config({given}))
{driver}
"""
HELPERS = {
    "mlp(": """\
def mlp(first: int, hidden: int, last: int):
    return nn.Sequential(nn.Linear(first, hidden), nn.ReLU(), nn.Linear(hidden, last))
""",
    "Block(": """\
class Block(nn.Module):
    def __init__(self, first: int, last: int):
        self.layer, self.adds = nn.Linear(first, last), first == last

    def forward(self, x):
        return x + self.layer(x) if self.adds else self.layer(x)
""",
}
FLAGS = "wide", "gated"
COIN = "random.random() < 0.5"


class Writer:
    """Each step takes `x` of `[batch, time, width]` to another such. It is right, or it slips."""

    def __init__(self, random):
        self.random, self.has_slipped = random, False
        sizes = {name: random.randint(2, 6) for name in ("dim", "hidden", "size", "limit")}
        self.values = sizes | {
            "heads": random.randint(1, 3),
            "kernel": random.randint(1, 4),
            "depth": random.randint(0, 3),
            "widths": tuple(random.randint(2, 6) for _ in range(random.randint(1, 3))),
            "mode": self.pick("a", "b"),
            **{name: self.pick(True, False) for name in FLAGS},
        }
        self.batch, self.time = random.randint(2, 4), random.randint(4, 7)
        self.width, self.made, self.used = "cfg.dim", [], []
        self.slips = self.pick(0, 0.08)

    def pick(self, *options):
        return self.random.choice(options)

    def slip(self, right, *wrong):
        if self.random.random() >= self.slips:
            return right
        self.has_slipped = True
        return self.pick(*wrong)

    def size(self):
        plain = "cfg.dim", "cfg.hidden", "cfg.inner", "cfg.widths[0]", "3", "4"
        worked_out = "2 * cfg.size", "cfg.dim + cfg.hidden", "cfg.hidden // 2", "int(cfg.dim * 1.5)"
        return self.pick(*plain, *plain, *(f"({size})" for size in worked_out))

    def given(self):
        return self.slip(self.width, self.size(), f"({self.width} + 1)")

    def last(self):
        return self.slip(self.pick(2, -1), 0, 1)

    def layer(self, first, last):
        plain = f"nn.Linear({first}, {last})"
        return self.pick(plain, plain, f"mlp({first}, cfg.size, {last})", f"Block({first}, {last})")

    def condition(self):
        about_sizes = "cfg.dim > cfg.hidden", "x.shape[1] > 4", "cfg.depth", "cfg.mode == 'a'"
        return self.pick("cfg.wide", "not cfg.gated", COIN, *about_sizes)

    def through(self, layers):
        return self.pick(
            f"for layer in {layers}:\n    x = layer(x)",
            f"for i in range(len({layers})):\n    x = {layers}[i](x)",
            f"for i, layer in enumerate({layers}):\n    x = layer(x).relu() if i else layer(x)",
            f"for layer in {self.slip(f'{layers}[:]', f'reversed({layers})')}:\n    x = layer(x)",
            f"i = 0\nwhile i < len({layers}):\n    x = {layers}[i](x)\n    i += 1",
        )

    # Each step gives what `__init__` does, what `forward` does, and the new width.

    def single(self, me):
        last = self.size()
        return f"{me} = {self.layer(self.given(), last)}", f"x = {me}(x)", last

    def stack(self, me):
        layer = self.layer("a", "b")
        sizes = f"sizes = [{self.given()}, *cfg.widths]\n"
        made = self.pick(
            f"{sizes}{me} = [{layer} for a, b in zip(sizes, sizes[1:])]",
            f"{sizes}{me} = [{layer} for a, b in itertools.pairwise(sizes)]",
            f"{me}, a = [], {self.given()}\nfor b in cfg.widths:\n    {me}.append({layer})\n"
            f"    a = {self.slip('b', 'a')}",
        )
        if self.pick(True, False):
            return f"{made}\n{me} = nn.Sequential(*{me})", f"x = {me}(x)", "cfg.widths[-1]"
        return made, self.through(me), "cfg.widths[-1]"

    def repeated(self, me):
        layer = self.layer(self.given(), self.given())
        return f"{me} = [{layer} for _ in range(cfg.depth)]", self.through(me), self.width

    def widening(self, me):
        made = f"{me}, n = [], {self.given()}\nfor _ in range(cfg.depth):\n"
        made += f"    {me} += [{self.layer('n', '2 * n')}]\n    n *= {self.slip(2, 3)}"
        return made, self.through(me), f"({self.width} * 2**cfg.depth)"

    def dense(self, me):
        layer = self.layer(f"{self.given()} + i * cfg.size", "cfg.size")
        used = f"xs = [x]\nfor layer in {me}:\n    xs.append(layer(tt.concat(xs, {self.last()})))\n"
        used += f"x = tt.concat(xs, {self.last()})"
        width = f"({self.width} + cfg.depth * cfg.size)"
        return f"{me} = [{layer} for i in range(cfg.depth)]", used, width

    def hourglass(self, me):
        made = f"pairs = list(itertools.pairwise([{self.given()}, *cfg.widths]))\n"
        made += f"{me}_down = [{self.layer('a', 'b')} for a, b in pairs]\n"
        made += f"{me}_up = [{self.layer('2 * b', 'a')} for a, b in pairs[::-1]]"
        used = f"skips = []\nfor layer in {me}_down:\n    x = layer(x)\n    skips.append(x)\n"
        used += self.pick(
            f"for layer in {me}_up:\n    skip = skips.pop({self.slip('', 0)})\n",
            f"for layer, skip in zip({me}_up, {self.slip('reversed(skips)', 'skips')}):\n",
        )
        return made, f"{used}    x = layer(tt.concat([x, skip], {self.last()}))", self.width

    def named(self, me):
        a, b = self.size(), self.size()
        sizes = f"{{'a': {a}, 'b': {b}}}"
        made = f"{me} = {{key: {self.layer(self.given(), 'n')} for key, n in {sizes}.items()}}"
        return self.pick(
            (made, f"x = {me}[cfg.mode](x)", f"{sizes}[cfg.mode]"),
            (made, f"x = {me}[{self.slip('b', 'a')!r}](x)", b),
            (made, f"x = tt.concat([f(x) for f in {me}.values()], {self.last()})", f"({a} + {b})"),
        )

    def optional(self, me):
        last, flag = self.size(), f"cfg.{self.pick(*FLAGS)}"
        layer, width = self.layer(self.given(), last), f"({last} if {flag} else {self.width})"
        return self.pick(
            (
                f"{me} = {layer} if {flag} else None",
                f"if {me} is not None:\n    x = {me}(x)",
                width,
            ),
            (f"{me} = {layer} if {flag} else nn.Identity()", f"x = {me}(x)", width),
            (f"if {flag}:\n    {me} = {layer}", f"if {flag}:\n    x = {me}(x)", width),
            (
                f"{me} = {self.layer(self.given(), f'2 * {last} if {flag} else {last}')}",
                f"x = {me}(x)\nif {flag}:\n    a, b = x.chunk(2, {self.last()})\n    x = a * b",
                last,
            ),
        )

    def branch(self, me):
        last = self.size()
        made = f"{me} = {self.layer(self.given(), last)}, {self.layer(self.given(), last)}"
        used = f"if {self.condition()}:\n    x = {me}[0](x)\nelse:\n    x = {me}[1](x[:, ::2])"
        return made, used, last

    def attention(self, me):
        heads = self.slip("cfg.heads, cfg.size", "cfg.size, cfg.heads", "cfg.heads, cfg.dim")
        used = f"b, t, _ = x.shape\nq, k, v = {me}(x).chunk(3, {self.last()})\n"
        used += f"q, k, v = (y.reshape(b, t, {heads}).swapaxes(1, 2) for y in (q, k, v))\n"
        used += f"y = (q @ k{self.slip('.mT', '')}).softmax({self.slip(-1, 0)}) @ v\n"
        used += f"x = y{self.slip('.swapaxes(1, 2)', '')}.reshape(b, t, -1)"
        return f"{me} = nn.Linear({self.given()}, 3 * cfg.inner)", used, "cfg.inner"

    def convolution(self, me):
        last, options = self.size(), self.pick("padding=cfg.kernel // 2", "stride=2", "padding=1")
        made = f"{me} = nn.Conv1d({self.given()}, {last}, cfg.kernel, {options})"
        return made, f"x = {me}(x{self.slip('.mT', '')}).mT", last

    def positions(self, me):
        made = f"{me} = nn.parameter(tt.zeros(cfg.limit, {self.given()}))"
        cut = self.slip("x = x[:, -cfg.limit :]\n", "")
        return made, f"{cut}x = x + {me}[: x.shape[{self.slip(1, 0)}]]", self.width

    def recurrent(self, me):
        last, leave = self.size(), self.pick("", "", "break", "continue")
        used = f"h, hs = tt.zeros(x.shape[{self.slip(0, 1)}], {last}), []\n"
        used += f"for t in range(x.shape[1]):\n    h = {me}(x[:, t], h)\n"
        used += f"    if hs and {self.condition()}:\n        {leave}\n" * bool(leave)
        used += f"    hs.append(h)\nx = tt.stack(hs, {self.slip(1, 2)})"
        return f"{me} = nn.GRUCell({self.given()}, {last})", used, last

    def cache(self, me):
        used = f"if {me} is not None:\n    x = tt.concat([{me}, x], {self.slip(1, 2)})\n"
        return f"{me} = None", f"{used}{me} = x.detach()", self.width

    def in_time(self, me):
        change = self.pick("x[:, ::2]", "x[:, : cfg.limit]", "tt.concat([x, x[:, -1:]], 1)")
        around = self.pick(f"if {self.condition()}:", "for _ in range(cfg.depth):")
        return "", f"{around}\n    x = {change}", self.width

    def scribble(self, me):
        return "", Scribbler(self.random, self.condition).program(), self.width

    def source(self):
        steps = [self.single, self.stack, self.repeated, self.widening, self.dense, self.hourglass]
        steps += [self.named, self.optional, self.branch, self.attention, self.convolution]
        steps += [self.positions, self.recurrent, self.cache, self.in_time, *[self.scribble] * 4]
        for number in range(self.random.randint(1, 3)):
            made, used, self.width = self.pick(*steps)(f"self.part{number}")
            self.made.append(made)
            self.used.append(used)
        self.made.append(f"self.head = nn.Linear({self.given()}, 2)")
        self.used.append("x = self.head(x)")
        made, used = (indent("\n".join(filter(None, x)), " " * 8) for x in (self.made, self.used))
        kinds = {int: "int", bool: "bool", str: "str", tuple: "tuple[int, ...]"}
        fields = [f"    {key}: {kinds[type(x)]} = {x!r}" for key, x in self.values.items()]
        call = f"model(tt.ones({self.batch}, {self.time}, {self.values['dim']}){{}})"
        call = call.format(self.pick("", ".trace()"))
        return TEMPLATE.format(
            fields="\n".join(fields),
            helpers="\n".join(text for name, text in HELPERS.items() if name in made),
            config_type=self.pick(": Config", ": Config", ""),
            input_type=self.pick(": Tensor3D[B, T, D, Tp]", ": Tensor3D[B, T, D, Tp]", ""),
            given=self.pick("", f"dim={self.values['dim']}, wide={self.values['wide']}"),
            made=made,
            used=used,
            driver=self.pick(f"y = {call}", f"for step in range(2):\n    y = {call}"),
        )


def may_fail(source, writer):
    """Whether it fails on other branches, or with a batch and a length like no other size."""
    numbers = f"ones({writer.batch}, {writer.time},"
    choices = [(True, False)] * 3 + ["ab", (0, 3), (numbers, "ones(11, 13,", "ones(11, 3,")]
    for wide, gated, coin, mode, depth, ones in itertools.product(*choices):
        given = f"wide={wide}, gated={gated}, mode={mode!r}, depth={depth}"
        other = re.sub(r"Net\(Config\(.*", f"Net(Config({given}))", source)
        if isinstance(
            run(other.replace(COIN, str(coin)).replace(numbers, ones)).error, tt.ShapeError
        ):
            return True
    return False


def judge(source, writer):
    """The verdict on a program, and where the checker is wrong about it."""
    ran, survey = run(source), check(source)
    problems = [f"line {x.node.lineno}: {x.message}" for x in survey.problems]
    if isinstance(ran.error, tt.ShapeError):
        return "fails, found" if problems else "fails, missed", []
    if not problems:
        cfg = SimpleNamespace(**writer.values, inner=writer.values["heads"] * writer.values["size"])
        names = {"cfg": cfg, "B": writer.batch, "T": writer.time, "D": cfg.dim}
        verdict = "runs, accepted" if ran.error is None else "fails in another way"
        return verdict, contradictions(survey, ran, names)
    if ran.error is not None:
        return "fails in another way", []
    faults = survey.records.faults
    is_not_taken = not any(faults[0].places[-1].node.lineno == span[0] for span in ran.shapes)
    if writer.has_slipped and (faults[0].runs or is_not_taken or may_fail(source, writer)):
        return "runs, refused on purpose", []
    fails = any(isinstance(run(source, seed).error, tt.ShapeError) for seed in range(1, 9))
    return "runs, refused", problems + ["it does fail when its coins fall otherwise"] * fails


def compare(seeds):
    """How many programs got each verdict, and the reports of those that the checker got wrong."""
    verdicts, reports = Counter(), []
    for seed in seeds:
        writer = Writer(Random(seed))
        verdict, mistakes = judge(source := writer.source(), writer)
        verdicts[verdict] += 1
        if mistakes:
            reports.append("\n".join([f"seed {seed}", source, *mistakes]))
    return verdicts, reports


if __name__ == "__main__":
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    verdicts, reports = compare(range(first, first + int(sys.argv[1])))
    print(*reports, sep="\n\n")
    print(f"{dict(sorted(verdicts.items()))}, {len(reports)} wrong")
    sys.exit(bool(reports))
