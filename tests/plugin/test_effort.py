"""Code that would take the checker too long is given up, and what follows it is still checked."""

import pytest

from benchmarks.mutation.observing import check
from typedtensor._analysis.values import conditions, effort

NODE = """\
import random
import typedtensor as tt

class Node:
    def __init__(self, parent=None):
        self.parent, self.children, self.path = parent, {}, [self, *getattr(parent, "path", [])]
        self.visits = 0
"""
WORK = {
    "a search tree": """
    root = Node()
    for _ in range(50):
        node = root
        while node.children and random.random() < 0.9:
            node = max(node.children.values(), key=lambda x: x.visits + random.random())
        for move in range(random.randint(1, 7)):
            node.children[move] = Node(node)
        while node is not None:
            node.visits, node = node.visits + 1, node.parent
    """,
    "a trie": """
    root = {}
    for word in input().split():
        node = root
        for letter in word:
            node = node.setdefault(letter, {"up": node, "root": root})
    """,
    "sets that are united": """
    nodes = [Node() for _ in range(40)]
    for _ in range(200):
        a, b = nodes[random.randrange(40)], nodes[random.randrange(40)]
        while a.parent is not None:
            a = a.parent
        a.parent, b.children[len(b.children)] = b, a
    """,
    "a beam": """
    beam = [Node()]
    for _ in range(30):
        beam = [Node(x) for x in beam for _ in range(3) if random.random() < 0.5][:5]
    """,
    "loops in loops": """
    n, sizes = 0, [1]
    for a in range(9):
      for b in range(9):
        for c in range(9):
          for d in range(9):
            for e in range(9):
              while random.random() < 0.5:
                while random.random() < 0.5:
                  n, sizes = n + a + b + c + d + e, [n, *sizes]
    """,
    "calls that branch": """
    def count(n):
        return [n] if n < 2 else count(n - 1) + count(n - 2) + [Node(root)]
    root = Node()
    root.path = count(25)
    """,
}


@pytest.mark.parametrize("name", WORK)
@pytest.mark.parametrize("start", ["if True:", "def work():"])
def test_the_work_is_limited(name, start, monkeypatch):
    spent, spend = [], type(effort.EFFORT).spend
    monkeypatch.setattr(type(effort.EFFORT), "spend", lambda *x: (spent.append(x[1]), spend(*x)))
    call = "work()" if start.startswith("def") else "pass"
    source = f"{NODE}{start}{WORK[name]}\nif True:\n    {call}\n    tt.ones(2) + tt.ones(3)"
    assert [problem.node.lineno for problem in check(source).problems] == [source.count("\n") + 1]
    assert sum(spent) < 6 * effort.MOST_IDLE_WORK


def test_what_was_broken_off_is_unknown():
    work = WORK["a beam"] + WORK["sets that are united"] + WORK["a search tree"]
    source = f"{NODE}size = 2\nif True:{work}\n    size = 3\ntt.ones(size) + tt.ones(3)"
    assert not check(source).problems


def test_a_function_that_was_given_up_may_have_changed_what_it_sees():
    source = f"{NODE}def work():{WORK['loops in loops']}\n    seen.append(3)\n"
    source += "seen = [2]\nwork()\ntt.ones(seen[-1]) + tt.ones(3)"
    assert not check(source).problems


def test_a_condition_that_is_made_of_earlier_ones_stays_small(monkeypatch):
    """Each line doubles it."""
    decided, decide = [], conditions.Facts.decide

    def counted(facts, truth):
        decided.append(truth)
        assert len(decided) < 100_000
        return decide(facts, truth)

    monkeypatch.setattr(conditions.Facts, "decide", counted)
    steps = "".join(
        f"    on = not (on and n > {at}) and not (m > {at} and not on)\n" for at in range(40)
    )
    source = f"{NODE}def f(on: bool, n: int, m: int):\n{steps}"
    source += "    if on:\n        tt.ones(2) + tt.ones(3)"
    assert [problem.node.lineno for problem in check(source).problems] == [source.count("\n") + 1]


@pytest.mark.parametrize("use", ["root = Link(4)", "def walk(link: Link):"])
def test_an_object_may_hold_another_of_its_class(use):
    source = f"""{NODE}
class Link:
    def __init__(self, size: int):
        self.size = size
        self.next: "Link | None" = None

    def grow(self):
        self.next = Link(self.size)

{use}
{"    " * use.endswith(":")}tt.ones(2) + tt.ones(3)"""
    assert [problem.node.lineno for problem in check(source).problems] == [source.count("\n") + 1]


@pytest.mark.parametrize(
    ("cut", "piece"),
    [
        ("split(100)", "[100, 3]"),
        ("split(99)", "[?, 3]"),
        ("chunk(10**9)", "[10, 3]"),
        ("unbind(0)", "[3]"),
    ],
)
def test_the_pieces_of_a_whole_dataset_are_not_listed(cut, piece):
    survey = check(f"{NODE}for x in tt.zeros(10**10, 3).{cut}:\n    x + tt.zeros(4)")
    [problem] = survey.problems
    assert piece in problem.message
