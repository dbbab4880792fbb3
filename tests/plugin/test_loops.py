"""What the checker says of a function with loops holds for every call of it."""

from textwrap import dedent, indent

import pytest
from support import flow_programs

from benchmarks.mutation.observing import check, contradictions, run

TEMPLATE = """\
import typedtensor as tt

def size(k: int, flag: bool):
{}

def show(k: int, flag: bool):
    tt.ones(size(k, flag))
"""
CALLS = "for k in range(12):\n    show(k, True), show(k, False)\n"
BODIES = {
    "a loop that always breaks may make no trip": """
        n = 2
        for _ in range(k):
            for n in [5, 3]:
                pass
            break
        return n
    """,
    "a loop that always returns may make no trip": """
        for _ in range(k):
            return 2
        return 3
    """,
    "a break after a continue": """
        for n in [5, 3]:
            if flag:
                continue
            break
        return n
    """,
    "a return after a break": """
        for n in [5, 3]:
            if flag:
                break
        else:
            return 2
        return 4
    """,
    "a return does not happen on all that its own condition covers": """
        for n in [5]:
            if flag:
                continue
            if k > 3:
                return 2
        return 4
    """,
    "the second trip may not be made": """
        for n in [2] + [3] * k:
            pass
        return n
    """,
    "a list is read by its other name": """
        ns = other = [3]
        for _ in range(300):
            other.append(len(ns) % 7 + 1)
        return other[-1]
    """,
    "a name comes to share its list": """
        ns, other = [3], [3]
        for _ in range(k):
            other[0] = 3
            ns[0] = 4
            ns[0], ns = 3, other
            if flag:
                ns.append(2)
        return len(other)
    """,
    "a list in a list": """
        rows = [[1], [1]]
        rows[k % 2].append(2)
        return len(rows[0]) * 10 + len(rows[1])
    """,
    "each trip makes its own list": """
        rows = []
        for _ in range(12):
            rows.append([1])
        rows[5].append(2)
        return len(rows[6])
    """,
    "a change passes along a chain of names": """
        a = b = c = d = e = f = g = 1
        for _ in range(k):
            a, b, c, d, e, f, g = b, c, d, e, f, g, 2
        return a
    """,
}


@pytest.mark.parametrize("name", BODIES)
def test_no_call_contradicts_the_checker(name):
    source = TEMPLATE.format(indent(dedent(BODIES[name]), "    "))
    survey, ran = check(source), run(source + CALLS)
    assert ran.error is None and not survey.problems
    assert contradictions(survey, ran) == []


def test_random_loops_and_jumps():
    assert flow_programs.compare([11, 32, 36, 45, 56, 144, 179, 198]) == []


@pytest.mark.parametrize(
    ("loop", "batch"),
    [
        ("i in range(0, {}, 32)", "data[i : i + 32]"),
        ("i in range(-(-{} // 32))", "data[i * 32 : (i + 1) * 32]"),
    ],
)
@pytest.mark.parametrize("rows", [3200, 32000])
def test_the_last_batch_of_a_long_loop_may_be_short(loop, batch, rows):
    source = "import typedtensor as tt\ndata = tt.ones({0}, 3)\n"
    source += f"for {loop.replace('{}', '{0}')}:\n    y = {batch}\n"
    source += "    for _ in range(8):\n        y = y + tt.ones(32, 3)\n"
    assert not check(source.format(rows)).problems
    [problem] = check(source.format(rows + 5)).problems
    assert "5 is not 32" in problem.message
