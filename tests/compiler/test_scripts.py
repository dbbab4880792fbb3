"""Small scripts, each run plainly and with its function `f` compiled.

A script may say what `args(i)` the calls get, what to `change(i)` after each, and what `state()`
to compare. Its heading ends with the most recordings that it may need, or with its refusal.
"""

import builtins
import re
import sys
from collections import deque
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from support.compiler import no_compiler

import typedtensor as tt

START = """
import collections, copy, enum, functools, io, itertools, logging, math, re, sys, time, typing
from dataclasses import dataclass
from types import SimpleNamespace
import numpy as np, typedtensor as tt
from typedtensor import nn, optim
class Stop(Exception): pass
def args(i): return (tt.tensor([1.0 + i, 2.0]),)
def change(i): pass
def state(): pass
"""


def scripts(*names):
    text = "".join((Path(__file__).parent / f"scripts/{name}.txt").read_text() for name in names)
    found = re.findall(r"^## ([^\n]*) => ([^\n]*)\n(.*?)(?=^## |\Z)", text, re.S | re.M)
    return [pytest.param(source, expected, id=title) for title, expected, source in found]


def shown(value):
    if isinstance(value, tt.Tensor | np.ndarray):
        return np.round(np.array(value.tolist(), float), 4).tolist()
    if isinstance(value, list | tuple | deque | dict):
        return [shown(item) for item in (value.items() if isinstance(value, dict) else value)]
    return type(value), value


@pytest.fixture
def run(monkeypatch):
    def run(source, wrap):
        script = ModuleType("script")
        monkeypatch.setitem(sys.modules, "script", script)
        monkeypatch.setattr(builtins, "ADDED_FOR_A_TEST", 1, raising=False)
        tt.seed(0)
        exec(compile(START + source, "script.py", "exec"), vars(script))
        function, seen = wrap(script.f), []
        for i in range(6):
            try:
                result = function(*script.args(i))
            except script.Stop:
                result = "stopped"
            seen.append(shown([result, script.state()]))
            script.change(i)
        return function, seen

    with no_compiler():
        yield run


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("source", "recordings"), scripts("training", "python"))
def test_it_does_what_the_plain_call_does(run, source, recordings):
    _, expected = run(source, lambda function: function)
    compiled, seen = run(source, tt.compile)
    assert seen == expected
    assert compiled._recordings <= int(recordings)


@pytest.mark.parametrize(("source", "message"), scripts("refused"))
def test_it_is_refused_with_a_line(run, source, message):
    with pytest.raises(tt.GraphError, match=rf"{re.escape(message)}.*\(script.py, line \d+\)"):
        run(source, tt.compile)
