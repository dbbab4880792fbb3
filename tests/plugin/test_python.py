"""Python as people write it is followed: each shape is known, and is that of the run."""

import re
from pathlib import Path

import pytest

from benchmarks.mutation.observing import check, contradictions, is_known, run, tensor_expressions

TEXT = Path(__file__).with_name("python.txt").read_text()
HEADER, *PARTS = re.split(r"^=== (.+)\n", TEXT, flags=re.MULTILINE)
PROGRAMS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
UNFOLLOWED = {
    "a view of a dict that changes": "table = {}\nnames = table.keys()\n"
    "table.update(a=1, b=2, c=3, d=4)\nn = len(names)",
    "settings from a file": "n = 3\nglobals().update(json.loads('{\"n\": 4}'))",
    "a private attribute in two classes": "class A:\n    def __init__(self):\n"
    "        self.__n = 4\n    def size(self):\n        return self.__n\n"
    "class B(A):\n    def __init__(self):\n        super().__init__()\n        self.__n = 3\n"
    "n = B().size()",
    "a generator that reads what its loop sets": "class Sizes:\n    def __init__(self):\n"
    "        self.n = 2\n    def __iter__(self):\n        yield self.n\n        yield self.n\n"
    "sizes = Sizes()\nfor n in sizes:\n    sizes.n *= 2",
    "a pop at a random place": "sizes = [4, 4]\nn = sizes.pop(random.randrange(2))",
    "a metaclass": "class Twice(type):\n    def __call__(cls, n):\n"
    "        return super().__call__(2 * n)\n"
    "class Size(metaclass=Twice):\n    def __init__(self, n):\n        self.n = n\nn = Size(2).n",
    "an alias of a variable that is not known": "from typing_extensions import TypeAliasType\n"
    "from typing import AnyStr\n"
    "Rows = TypeAliasType('Rows', list[AnyStr], type_params=(AnyStr,))[str]\nn = 4",
    "a heap": "import heapq\nsizes = [1, 2, 3]\nheapq.heappush(sizes, 2)\nn = len(sizes)",
    "a list that its loop adds to": "sizes = [1]\nfor k in sizes:\n"
    "    sizes += [k + 1] * (k < 4)\nn = len(sizes)",
    "an error's handler": "def size(x):\n    try:\n        a, b = x.shape\n    except ValueError:\n"
    "        a, b = x[None].shape\n    return b\nn = size(tt.ones(2, 4))",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_shape_is_known_and_right(name):
    source = HEADER + PROGRAMS[name]
    ran, survey = run(source), check(source)
    assert ran.error is None
    assert [problem.message for problem in survey.problems] == []
    assert [x.lineno for x in tensor_expressions(survey, ran) if not is_known(survey, x)] == []
    assert contradictions(survey, ran) == []


@pytest.mark.parametrize("name", UNFOLLOWED)
def test_what_is_not_followed_is_no_error(name):
    source = f"{HEADER}{UNFOLLOWED[name]}\ntt.ones(n) + tt.ones(4)"
    assert run(source).error is None
    assert [problem.message for problem in check(source).problems] == []
