"""Random Python functions that read and change the state around them, and worlds to run them in.

A program is source text. It is run twice, to give two equal worlds: one is called plainly and the
other through `tt.compile`, and between calls both get the same changes from outside.
"""

import random
import types
from collections import deque

import numpy as np

import typedtensor as tt

WORLD = """
import collections, contextlib, copy, dataclasses, functools, itertools, math, operator, random
import time, types
import numpy as np
import typedtensor as tt
from typedtensor import nn

FIELDS = ["f", "n", "t", "on", "ts", "d", "q", "pair", "child"]
Pair = collections.namedtuple("Pair", "f t")

class Methods:
    __slots__ = ()
    shared = 0.25
    def scaled(self, h): return h * self.f
    def bump(self): self.n += 1
    def keep(self, h): self.t = h
    @property
    def twice(self): return self.f * 2
    @twice.setter
    def twice(self, value): self.f = value / 2

class Plain(Methods):
    pass

class Slotted(Methods):
    __slots__ = FIELDS

class Layer(Methods, nn.Module):
    def forward(self, h): return h + self.t

Record = dataclasses.make_dataclass("Record", FIELDS, bases=(Methods,), eq=False)
KINDS = [Plain, Slotted, Layer, Record]

def box(kind, number, child=None):
    made = object.__new__(KINDS[kind])
    made.f, made.n, made.on = number / 4, number, number % 2 == 0
    made.t, made.ts = tt.tensor([number / 8, 1.0]), [tt.tensor([0.5, number / 8])]
    made.d = {"f": number / 2, "t": tt.tensor([1.0, -number / 4])}
    made.q, made.pair = collections.deque([0.5], maxlen=2), Pair(1.5, tt.ones(2))
    made.child = child or made
    return made

def same(value): return value
def half(h): return h / 2
def shifted(h): return h + F
def get_box(): return BOX
def get_f(default=[0.75]): return default[0]
def first(items): return items[0]
def entry(table, key="f"): return table["f"] if key == "f" else table[key]
def push(items, item): items.append(item)
def put(table, h): table["t"] = h
def packed(*tables): return tables[0]["f"]
def each():
    yield from boxes

@contextlib.contextmanager
def swapped(holder):
    old, holder.f = holder.f, 0.125
    try:
        yield
    finally:
        holder.f = old

F, N, T, ON, ACT = 1.5, 3, tt.tensor([2.0, 3.0]), True, half
BOX, given = box(KIND[0], 1, box(KIND[1], 2)), box(KIND[2], 3, box(KIND[3], 4))
boxes, table = [box(KIND[4], 5), box(KIND[5], 6)], {"a": box(KIND[6], 7), "b": box(KIND[7], 8)}
space, module = types.SimpleNamespace(box=box(KIND[0], 9), f=0.5), types.ModuleType("settings")
module.f, module.box = 2.5, box(KIND[1], 10)
log, names, array = [], {"a"}, np.array([1.0, 2.0], np.float32)
counts, ticks, stream = collections.defaultdict(int), itertools.count(), np.random.default_rng(0)
dice = random.Random(0)

def make():
    cf, cn, ct, cbox = 0.5, 2, tt.tensor([1.0, -1.0]), box(KIND[2], 11)
    def cells(): return cf, cn, ct, cbox
"""

HEAD = """
    def {}(x, arg, rate, count, batch):
        global F, N, T, ON, ACT, BOX
        nonlocal cf, cn, ct, cbox
        h, near, far = x, {}, arg
"""

ROOTS = ["F", "N", "T", "ON", "BOX", "given", "boxes", "table", "space", "log", "names", "array"]
ROOTS += ["counts"]

# Each hole is filled from the list of its name. The first choices of a list end the recursion.
# fmt: off
GRAMMAR = {
    "box": [
        "BOX", "arg", "cbox", "near", "far", "boxes[0]", "boxes[-1]", "table['a']", "space.box",
        "module.box", "get_box()", "table.get('b')", "next(each())", "batch['box']",
        "{box}.child", "{box}.child", "boxes[{int} % 2]", "same({box})", "getattr({box}, 'child')",
        "({box} if {flag} else {box})", "[*table.values()][1]",
        "operator.attrgetter('child')({box})", "table['ab'[{int} % 2]]", "first(boxes)",
        "entry(table, key='a')", "boxes[1]", "getattr({box}, FIELDS[-1])",
    ],
    "float place": [
        "F", "cf", "space.f", "module.f", "Methods.shared", "batch['f']", "{box}.f", "{box}.f",
        "{box}.twice", "{box}.d['f']", "get_f.__defaults__[0][0]", "globals()['F']",
    ],
    "float": [
        "rate", "0.5", "0.0", "get_f()", "{float place}", "{float place}", "{float place}",
        "{box}.shared", "{box}.pair.f", "{box}.pair[0]", "{box}.q[-1]", "{box}.d.get('g', 0.25)",
        "math.tanh({float})", "({float} * 0.5 + {float} / 4)", "max({float}, {float})",
        "({int} % 5 / 4)", "getattr({box}, FIELDS[0])", "getattr(space, 'extra', 0.5)",
        "sum(b.f for b in boxes) / 8", "round({float}, 1)", "float(array[0])",
        "copy.copy({box}.pair).f", "float(np.tanh({float}))", "entry({box}.d)", "entry(batch)",
        "packed({box}.d)", "math.cos({int})",
    ],
    "int place": ["N", "cn", "counts['k']", "{box}.n", "{box}.n"],
    "int": [
        "count", "1", "len(log)", "len(names)", "{int place}", "{int place}", "len({box}.ts)",
        "len({box}.d)", "({int} + 1)", "({int} // 2)", "int({float})", "len(str({int}))",
    ],
    "flag": [
        "ON", "'b' in names", "hasattr(space, 'extra')", "ACT is half", "{box}.on", "{box}.on",
        "({int} % 2 == 0)", "({float} > 0.6)", "({box} is {box})", "('g' in {box}.d)",
        "({tensor place} is {tensor place})", "isinstance({box}, Plain)", "(not {flag})",
        "(type({float}) is float)", "({box} in boxes)",
    ],
    "tensor place": [
        "T", "ct", "batch['t']", "{box}.t", "{box}.t", "{box}.ts[0]", "{box}.ts[-1]",
        "{box}.d['t']",
    ],
    "tensor": [
        "x", "h", "h", "(h * array)", "{tensor place}", "{tensor place}", "{box}.pair.t",
        "({tensor} * {float}).tanh()", "({tensor} + {tensor}).tanh()", "({tensor} + {int}).sin()",
        "first({box}.ts)", "{box}.scaled({tensor})", "ACT({tensor})",
        "tt.stack({box}.ts).mean(axis=0)",
        "functools.reduce(lambda a, b: a + b.t, boxes, {tensor}).tanh()", "tt.rand(2)",
        "functools.partial(Methods.scaled, {box})({tensor})", "tt.full(2, value={float})",
        "(lambda b: b(h) if callable(b) else b.t)({box})",
    ],
    "statement": [
        "h = (h + {tensor}).tanh()", "h = (h + {tensor}).tanh()", "h = h * {float}",
        "{float place} = {float}", "{float place} *= 0.5", "{int place} += 1",
        "{int place} = {int}",
        "{tensor place} = {tensor}", "{tensor place} = {tensor}", "{box}.keep({tensor})",
        "{tensor place}[{int} % 2] = {float}", "{tensor place}[:1] = {tensor}[1:]",
        "{tensor place}.assign({tensor})", "{box}.bump()", "{box}.on = {flag}", "ON = {flag}",
        "{box}.ts.append({tensor})", "{box}.ts.reverse()", "{box}.ts = [{tensor}, {tensor}]",
        "b = {box}\nif len(b.ts) > 1:\n    h = h + b.ts.pop(0)", "{box}.q.append({float})",
        "{box}.d['g'] = {float}", "{box}.d.pop('g', None)", "{box}.d.update(t={tensor})",
        "{box}.d.setdefault('g', {float})", "{box}.pair = Pair({float}, {tensor})",
        "{box}.child = {box}", "BOX = {box}", "cbox = {box}", "far = {box}", "boxes[0] = {box}",
        "boxes.reverse()", "table['a'] = {box}", "table['b'] = table.pop('b')",
        "space.box = box({int} % 4, 2)", "setattr({box}, 'f', {float})", "space.extra = {float}",
        "vars(space).pop('extra', None)", "log.append({tensor})", "log.append(({int}, {float}))",
        "log.clear()", "names.add('b')", "names.discard('b')", "array[0] = {float}",
        "ACT = shifted if {flag} else half", "a, b = {box}, {box}\na.t, b.t = b.t, a.t",
        "push({box}.ts, {tensor})", "push(log, {float})", "put({box}.d, {tensor})",
        "{box}.ts += [{tensor}]", "log.extend([{int}])", "setattr({box}, FIELDS[1], {int})",
        "batch.setdefault('log', []).append({tensor})", "one, _ = boxes\nh = h * one.f",
        "_, two = boxes\ntwo.t = {tensor}", "{box}.ts[0] += x",
        "if {flag}:\n    {statement}", "if {flag}:\n    {statement}\nelse:\n    {statement}",
        "for far in boxes[:]:\n    {statement}", "for _ in range({int} % 3):\n    {statement}",
        "with swapped({box}):\n    {statement}", "try:\n    {statement}\nfinally:\n    {statement}",
        "try:\n    h = h * space.extra\nexcept AttributeError:\n    {statement}",
        "def inner(far):\n    global F, N, T, ON, ACT, BOX\n    nonlocal h, cf, cn, ct, cbox\n"
        "    {statement}\ninner({box})",
    ],
    "unrepeatable": [
        "h = h * next(ticks)", "h = h * dice.random()", "h = h * stream.random()",
        "ACT = lambda y: y * h",
    ],
    "result": ["h", "(h, {float}, {int})", "dict(h=h, t={tensor}, on={flag})", "Pair({float}, h)"],
}
# fmt: on
ENDINGS = {"box": 14, "float place": 6, "float": 4, "int place": 3, "int": 4, "flag": 4}
ENDINGS |= {"tensor place": 3, "tensor": 4, "statement": 52}


def write(rng, kind, depth=0):
    choices = GRAMMAR[kind]
    text = rng.choice(choices[: ENDINGS.get(kind)] if depth > 3 else choices)
    while "{" in text:
        start, end = text.index("{"), text.index("}")
        line = text[:start].rpartition("\n")[2]
        indent = "\n" + " " * (len(line) - len(line.lstrip()))
        filling = write(rng, text[start + 1 : end], depth + 1).replace("\n", indent)
        text = text[:start] + filling + text[end + 1 :]
    return text


def function(rng, name, statements):
    lines = [write(rng, kind) for kind in statements] + [f"return {write(rng, 'result')}"]
    body = "\n".join(lines).replace("\n", "\n        ")
    return HEAD.format(name, rng.choice(GRAMMAR["box"][:3])) + f"        {body}\n"


def program(seed):
    """The source of `call`, which is to be compiled, and of the `changes` from outside."""
    rng = random.Random(seed)
    kinds = ["statement"] * rng.randint(1, 6) + ["unrepeatable"] * (rng.random() < 0.04)
    changes = [f"change{at}" for at in range(4)]
    return "".join(
        [
            f"KIND = {[rng.randrange(4) for _ in range(8)]}",
            WORLD,
            function(rng, "call", kinds),
            *(function(rng, name, ["statement"] * rng.randint(1, 8)) for name in changes),
            f"    return cells, call, [{', '.join(changes)}]\ncells, call, changes = make()\n",
        ]
    )


class World:
    def __init__(self, code, wrap):
        self.names = {"__name__": __name__}
        exec(code, self.names)
        self.call, self.batch = wrap(self.names["call"]), None

    def run(self, function, seed):
        """Each call has new arguments, which are now and then ones that it reaches otherwise."""
        rng, names = random.Random(seed), self.names
        x = names["T"] if rng.random() < 0.04 else tt.tensor([rng.random(), rng.random()])
        twin = names["box"](names["KIND"][2], 3, names["given"].child)
        arg = rng.choice([names["given"]] * 20 + [twin] * 3 + [names["BOX"]])
        self.batch = {"box": names["given"].child, "f": rng.random(), "t": tt.tensor([0.5, 0.25])}
        self.arg = arg
        tt.seed(seed)
        return function(x, arg, rng.random(), 1 + (rng.random() < 0.05), self.batch)

    def state(self):
        names = self.names
        others = names["module"].f, names["module"].box, names["Methods"].shared, names["get_f"]()
        roots = [names[name] for name in ROOTS], names["cells"](), self.batch, self.arg
        return flattened([roots, others, names["ACT"].__name__, tt.rand().item()], {})


def flattened(value, seen):
    """Its atoms and arrays in order. With `seen`, it also tells which objects are the same."""
    if isinstance(value, bool | int | float | str | None):
        return [(type(value), value)]
    if seen is not None and not isinstance(value, tuple):
        if id(value) in seen:
            return [("again", seen[id(value)][0])]
        seen[id(value)] = len(seen), value
    if isinstance(value, tt.Tensor | np.ndarray):
        return [np.array(value.tolist())]
    if isinstance(value, dict | types.SimpleNamespace):
        parts = list((value if isinstance(value, dict) else vars(value)).items())
    elif isinstance(value, list | tuple | deque | set):
        parts = sorted(value) if isinstance(value, set) else value
    else:
        fields = ("f", "n", "t", "on", "ts", "d", "q", "pair", "child")
        parts = [getattr(value, name) for name in fields]
    return [(type(value).__name__, len(parts)), *(x for p in parts for x in flattened(p, seen))]


def assert_same(found, expected, what):
    for at, (a, b) in enumerate(zip(found, expected, strict=False)):
        both = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
        equal = abs(a - b).max() <= 1e-3 * (1 + abs(b).max()) if both else repr(a) == repr(b)
        assert equal, f"{what}, part {at}: {a} is not {b}"
    assert len(found) == len(expected), what


def is_followed(seed, calls=8):
    """Whether the program ran without a refusal. Any third outcome is an AssertionError."""
    code = compile(program(seed), f"<program {seed}>", "exec")
    plain, compiled = World(code, lambda call: call), World(code, tt.compile)
    rng = random.Random(seed)
    for at in range(calls):
        if at and rng.random() < 0.35:
            change = rng.randrange(4)
            for world in (plain, compiled):
                world.run(world.names["changes"][change], seed + at)
        try:
            found = flattened(compiled.run(compiled.call, seed + at), None), compiled.state()
        except tt.GraphError:
            plain.run(lambda *arguments: None, seed + at)
            expected = plain.state()
            tt.seed(seed + at)
            assert_same(compiled.state(), expected, f"seed {seed}: the refused call {at}")
            return False
        expected = flattened(plain.run(plain.call, seed + at), None), plain.state()
        assert_same(found[0], expected[0], f"seed {seed}: the result of call {at}")
        assert_same(found[1], expected[1], f"seed {seed}: the state after call {at}")
    return True
