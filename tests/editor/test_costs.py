"""What keeps an edit cheap: work that is not done again, and memory that is given back."""

import ast
import cProfile
import gc
import random
import subprocess
import sys
import weakref
from functools import partial

import pytest

from typedtensor._analysis import Project, Source
from typedtensor._analysis.library import ops, rules
from typedtensor._analysis.room import with_room
from typedtensor._editor.engine.answers import Answers
from typedtensor._editor.engine.parsing import Parser
from typedtensor._editor.records import Question
from typedtensor._editor.text import parse

MODEL = """\
import typedtensor as tt
from typedtensor import nn

class Block(nn.Module):
    def __init__(self, dim, hidden):
        self.up, self.down = nn.Linear(dim, hidden), nn.Linear(hidden, dim)

    def forward(self, x):
        {added}
        return x + self.down(self.up(x).gelu())

class Model(nn.Module):
    def __init__(self, dim, classes):
        self.block, self.head = Block(dim, 4 * dim), nn.Linear(dim, classes)

    def forward(self, x):
        return self.head(self.block(x))
"""


@pytest.fixture
def question(tmp_path):
    path = str(tmp_path / "model.py")
    return lambda added: Question(path, {path: MODEL.format(added=added)})


def test_a_new_symbol_asks_no_rule_about_the_others_again(question):
    answers = Answers()
    before = answers.report(question("pass"))
    asked = rules._outcome.cache_info().misses
    after = answers.report(question("width = int(input())"))
    assert before.hints and after.hints == before.hints
    assert rules._outcome.cache_info().misses == asked


def test_a_collection_comes_when_all_that_an_edit_has_outdated_is_garbage(question):
    old, alive = [], []

    def collect(is_due):
        if is_due:
            gc.collect()
            alive.append([survey() is not None for survey in old])

    def surveys(added):
        path, buffers, _ = question(added)
        buffers |= {path.replace("model.py", "train.py"): "from model import Model\nModel(2, 3)"}
        return [weakref.ref(answers._result(Question(x, buffers)).survey) for x in buffers]

    answers = Answers(collect)
    old += surveys("pass")
    surveys("y = x")
    assert alive == [[False, False]]


def test_cycles_that_the_collector_has_passed_over_are_freed_in_the_end():
    """Each large check comes after a small one, so it is taken for a first check."""
    script = """
import sys
from typedtensor._editor.engine.collector import Collector
collect, most = Collector(), 0
for size in [0, 20_000] * 300:
    for _ in range(size):
        cycle = []
        cycle.append(cycle)
    collect(True)
    most = max(most, sys.getallocatedblocks())
print(most)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert int(done.stdout) < 3_000_000  # With none freed, there would be 12 million.


def test_what_was_frozen_is_freed_when_the_engine_is_idle():
    script = """
import sys
from typedtensor._editor.engine.collector import Collector
collect, cycles = Collector(), [[] for _ in range(1_000_000)]
for cycle in cycles:
    cycle.append(cycle)
collect(True)
del cycles
print(sys.getallocatedblocks())
collect.tidy()
print(sys.getallocatedblocks())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    before, after = map(int, done.stdout.split())
    assert before - after > 1_000_000


def test_an_edit_keeps_the_nodes_of_the_other_definitions():
    parser = Parser()
    *_, block, model = parser.tree(MODEL.format(added="pass")).body
    after = parser.tree(MODEL.format(added="y = (\n    x)")).body
    assert after[-2] is not block and after[-1] is model


def test_a_tree_with_kept_nodes_is_that_of_a_fresh_parse():
    rng, parser = random.Random(0), Parser()
    text = MODEL.format(added="y = f'''{x}\n{x:{x}}'''")
    pieces = ["", "\n", "\n\n@property\n", "\n\ndef f():\n    pass\n", '"""', "\\", "(", "    x\n"]
    in_full = partial(ast.dump, include_attributes=True)
    tree, count = parser.tree(text), 0
    for _ in range(300):
        lines = text.splitlines(keepends=True)
        for piece in [rng.choice(pieces)] * rng.choice([1, 2]):
            at = rng.randrange(len(lines))
            lines[at] = piece and piece + lines[at]
        try:
            parse("".join(lines))
        except SyntaxError:
            with pytest.raises(SyntaxError):
                parser.tree("".join(lines))
        else:
            text, count = "".join(lines), count + 1
            tree = parser.tree(text)
        assert in_full(tree) == in_full(parse(text))
    assert count > 50


@pytest.mark.parametrize("collects", [True, False])
def test_a_run_leaves_the_collector_as_it_was_even_if_it_fails(collects):
    (gc.enable if collects else gc.disable)()
    try:
        assert with_room(gc.isenabled) is False
        with pytest.raises(ZeroDivisionError):
            with_room(lambda: 1 / 0)
        assert gc.isenabled() is collects
    finally:
        gc.enable()


def test_telling_a_mistake_costs_no_more_for_each_caller_when_there_are_many():
    def calls(heads):
        text = MODEL.format(added="x = x + tt.zeros(2, 3).sum(axis=2)")
        for at in range(heads):
            text += f"\ndef head{at}(x):\n    return Model(8, {at + 1})(x)\n"
        survey = Project(lambda _: None).survey(Source("model", "model.py", text))
        profile = cProfile.Profile()
        [problem] = profile.runcall(lambda: survey.problems)
        assert problem.node.lineno == 9 and len(survey.records.faults) > heads
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(80) < 5 * calls(20)


def test_models_on_one_base_ask_the_rules_about_it_once():
    def asked(heads):
        text = MODEL.format(added="pass")
        for at in range(heads):
            text += f"\ndef head{at}(x, dim: int):\n    return Model(dim, 3)(x)\n"
        rules._outcome.cache_clear()
        ops._entry.cache_clear()
        Project(lambda _: None).survey(Source("model", "model.py", text))
        return rules._outcome.cache_info().misses

    assert asked(10) == asked(1) > 0


def test_a_closed_file_is_forgotten_unless_an_open_one_imports_it(tmp_path):
    texts = {"a.py": "import b", "b.py": MODEL.format(added="pass"), "c.py": "x = 1"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    answers, buffers = Answers(), {str(tmp_path / name): text for name, text in texts.items()}
    trees = [weakref.ref(answers._result(Question(x, buffers)).source.tree) for x in buffers]
    answers.report(Question(first := next(iter(buffers)), {first: buffers[first]}))
    gc.collect()
    assert [tree() is not None for tree in trees] == [True, True, False]
