"""Random Python over integers, lists, dicts and tensors, whose state is then shown as shapes.

Every op fits whatever the state is, so the checker has nothing to refuse.
"""

from textwrap import indent

START = """\
n, m, z = cfg.dim, 2, tt.ones(2, cfg.size)
ns, zs, d = [cfg.hidden, 3], [tt.ones(2, 1)], {'a': 1, 'b': cfg.limit}
other = {}"""
END = """\
tt.ones(n, m), tt.ones(len(ns), sum(ns), ns[0], ns[-1]), tt.ones(len(other), other[-1])
tt.ones(len(d), d['a'], d.get('c', 5)), z, zs[0], zs[-1], tt.concat(zs, 1)"""


class Scribbler:
    def __init__(self, random, condition):
        self.random, self.outer_condition = random, condition

    def pick(self, *options):
        return self.random.choice(options)

    def start(self):
        return START.replace("= {}", f"= {self.pick('ns', 'ns[:]', '[4]')}")

    def program(self):
        return "\n".join([self.start(), self.block(2, False), END])

    def number(self):
        plain = "n", "m", "1", "3", "cfg.heads", "ns[0]", "ns[-1]", "len(ns)", "len(zs)", "d['a']"
        a, b = self.pick(*plain, "z.shape[1]", "d[cfg.mode]"), self.pick(*plain)
        worked_out = f"{a} // 2 + 1", f"{a} % 3 + 1", f"min({a}, {b})", f"max({a}, 2)"
        return self.pick(a, a, a, f"({a} if {self.condition()} else {b})", *worked_out)

    def condition(self):
        own = (
            "n > m",
            "n == 3",
            "n % 2 == 0",
            "len(ns) > 2",
            "m in ns",
            "'c' in d",
            "z.shape[1] < n",
        )
        a, b = self.pick(self.outer_condition(), self.pick(*own)), self.outer_condition()
        return self.pick(a, a, a, f"({a} and {b})", f"({a} or {b})")

    def tensor(self):
        made = f"tt.ones(2, {self.number()})", f"z[:, : {self.number()}]", "z.pad((0, 1))"
        return self.pick("z", "zs[0]", "zs[-1]", "z[:, ::2]", *made)

    def simple(self):
        number, key = self.number(), self.pick("'a'", "'c'", "cfg.mode")
        items, item = self.pick(("ns", number), ("other", number), ("zs", self.tensor()))
        return self.pick(
            f"{self.pick('n', 'm')} = {number}",
            f"{self.pick('n', 'm')} += {self.pick(1, 'cfg.heads')}",
            "n, m = m, n",
            f"z = {self.tensor()}",
            f"z = {self.tensor()}",
            f"{items}.append({item})",
            f"{items}.append({item})",
            f"{items}.insert({self.pick(0, 1)}, {item})",
            f"{items} {self.pick('+=', f'= {items} +')} [{item}]",
            f"{items}[{self.pick(0, -1, f'n % len({items})')}] = {item}",
            f"{items} = {items}[{self.pick('::-1', ':2', '-1:', '::2')}]",
            f"{items}.reverse()",
            f"if len({items}) > 1:\n    {items}.pop({self.pick('', 0)})",
            f"ns = [k + 1 for k in ns if {self.condition()}] + [1]",
            f"d[{key}] = {number}",
            "d.pop('c', None)",
        )

    def block(self, depth, in_loop):
        count = self.random.randint(1, 1 + depth)
        return "\n".join(self.statement(depth, in_loop) for _ in range(count))

    def statement(self, depth, in_loop):
        kind = self.pick("simple", "if", "else", "for", "while", "jump") if depth else "simple"

        def body(in_loop):
            return indent(self.block(depth - 1, in_loop), "    ")

        if kind in ("if", "else"):
            first = f"if {self.condition()}:\n{body(in_loop)}"
            return first if kind == "if" else f"{first}\nelse:\n{body(in_loop)}"
        if kind == "for":
            counts = "2", "cfg.depth", "x.shape[1]", "random.randint(0, 3)", "1, cfg.heads"
            over = self.pick(*(f"_ in range({count})" for count in counts), "m in cfg.widths")
            return f"for {self.pick(over, over, 'm in ns[:3]', 'z in zs[:3]')}:\n{body(True)}"
        if kind == "while":
            i, stop = f"i{depth}", self.pick("2", "cfg.depth", "random.randint(0, 3)")
            return f"{i} = {stop}\nwhile {i} > 0:\n    {i} -= 1\n{body(True)}"
        if kind == "jump" and in_loop:
            return f"if {self.condition()}:\n    {self.pick('break', 'continue')}"
        return self.simple()
